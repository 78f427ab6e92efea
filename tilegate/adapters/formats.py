"""A format turns the files of a trace into passes that have already run. Packages add formats by entry point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path

from tilegate.checks.pass_faults import PASS_GARBAGE, PassFault
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.options import Precision
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target
from tilegate.util.identity import FORMAT_GROUP


@dataclass(frozen=True)
class SnapshotFile:
    path: Path
    name: str  # its pass's
    format: "Format"
    # As on `Pass`. Only a reproducer knows these.
    exact: bool = False
    replaces: str | None = None
    precision: Precision | None = None


class Recorded(Pass):
    """A pass that ran elsewhere. All that is left of it is a snapshot to read."""

    foreign = True

    def __init__(self, file: SnapshotFile, read: Callable[[], Snapshot], is_input: bool = False) -> None:
        self.name = file.name
        self.exact = file.exact
        self.replaces = file.replaces
        self.precision = file.precision
        self._read, self.is_input = read, is_input

    def snapshot(self) -> Snapshot:
        """Read the snapshot. If that cannot be done, it is the pass's fault, or else the input is `Rejected`."""
        try:
            return self._read()
        except Rejected as reason:
            if self.is_input:
                raise
            raise PassFault(PASS_GARBAGE, str(reason)) from None

    def run(self, module: Module, context: Context) -> Module:
        after = self.snapshot().module
        assert after is not None
        return after


class Format(ABC):
    target: str = "default"  # for a trace that names none
    is_code: bool = False  # checking its snapshots runs them as programs, so the service never does
    caveat: str | None = None  # what "passed" takes on trust, as a clause of the summary

    def claims(self, path: Path) -> bool:
        """Tell whether a file of a trace is a snapshot in this format, damaged or not."""
        return False

    @abstractmethod
    def read(self, path: Path, target: Target) -> Snapshot:
        """Read one snapshot. Raises `Rejected`, with the cause."""

    def examples(self) -> Sequence[Arrays]:
        """Return the input sets that came with the snapshots. They serve if the caller gives none."""
        return []

    def close(self) -> None:  # noqa: B027  (most hold nothing open)
        """End whatever was started to read or run the snapshots."""

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        """Put the files in the order of their passes. They come in that of their names, and the first is the input."""
        if len(files) < 2:
            raise Rejected(f"A trace needs two snapshots or more, and there is only {files[0].path.name}. Use `check`.")
        return [Recorded(file, partial(self.read, file.path, target), file is files[0]) for file in files]


@cache
def installed_formats() -> list[Format]:
    found = []
    for entry in sorted(entry_points(group=FORMAT_GROUP), key=lambda entry: entry.name):
        try:
            found.append(format_ := entry.load()())
        except Exception as problem:
            raise Rejected(f"The format {entry.name} cannot be loaded: {type(problem).__name__}: {problem}") from None
        if not isinstance(format_, Format):
            raise Rejected(f"The entry point {entry.name} names {entry.value}, which is not a tilegate Format.")
    return found
