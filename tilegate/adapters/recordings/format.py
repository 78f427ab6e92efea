"""A recorder's folder as a format. Listing it runs nothing: only its passes start the compiler's Python."""

import os
import re
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from tilegate.adapters.formats import Format, Recorded, SnapshotFile
from tilegate.adapters.recordings.journal import OBJECT_NAME, OBJECTS, name_of
from tilegate.adapters.recordings.reading import OUTSIDE, Crash, Header, Step
from tilegate.adapters.recordings.worker import Worker
from tilegate.checks.pass_faults import PASS_RAISED, PassFault
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.runtimes import NoAnswer
from tilegate.targets import Target

_NAMED = re.compile(f'"({OBJECT_NAME.pattern})"')  # a file that another names


class Recording(Format):
    """One folder. A subclass reads the snapshots of one compiler."""

    is_code = True
    package: ClassVar[str]  # the compiler's, and our extra that installs it
    runner: ClassVar[str]  # the module that serves the worker
    variables: ClassVar[Mapping[str, str]] = {}  # for its process
    hidden: ClassVar[Sequence[str]] = ()  # packages that it is not to import

    def __init__(self, folder: Path, header: Header, steps: Sequence[Step]) -> None:
        self.objects, self.header, self.steps = folder.absolute() / OBJECTS, header, steps
        self._variable = f"TILEGATE_{self.package.upper()}_PYTHON"
        recorded = header.python if Path(header.python).is_file() else sys.executable
        self._python = os.environ.get(self._variable) or recorded
        self.worker = Worker(self._python, self.runner, self.variables, self.hidden)
        self.release = header.release  # of the compiler that runs the snapshots

    @property
    def files(self) -> list[SnapshotFile]:
        return [SnapshotFile(self.objects / step.snapshot, step.name, self) for step in self.steps]

    @abstractmethod
    def read(self, path: Path, target: Target) -> Snapshot: ...

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        self._require_intact()
        self._start()
        return [
            Recorded(file, partial(self._left_by, step, target), file is files[0])
            for file, step in zip(files, self.steps, strict=True)
        ]

    def _require_intact(self) -> None:
        """Refuse a folder that was damaged on its way here, which would look like a fault of some pass."""
        waiting, seen = [step.snapshot for step in self.steps], set()
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                content = self.content(name)
                waiting += _NAMED.findall(content.decode(errors="replace")) if name.endswith(".json") else ()

    def content(self, name: str) -> bytes:
        """Read a file of the recording. Raises `Rejected`."""
        with suppress(OSError):
            if name_of(content := (self.objects / name).read_bytes(), name.partition(".")[2]) == name:
                return content
        raise Rejected(f"The recording's {OBJECTS}/{name} is missing or damaged. Copy the whole folder.")

    def close(self) -> None:
        self.worker.stop()

    def _start(self) -> None:
        try:
            self.release = self.worker.ask("release")
        except NoAnswer as reason:
            raise Rejected(
                f"The snapshots need {self.package}, and {self._python} cannot give it: {reason}. "
                f"Install tilegate[{self.package}], or name a Python that has it in {self._variable}."
            ) from None

    def _left_by(self, step: Step, target: Target) -> Snapshot:
        if step.crash is not None:
            raise _fault(step.crash, is_in_a_pass=step.name != OUTSIDE)
        return self.read(self.objects / step.snapshot, target)


def _fault(crash: Crash, is_in_a_pass: bool) -> PassFault:
    if crash.error is None:
        where = "inside the pass" if is_in_a_pass else "after the last pass that ended"
        return PassFault(PASS_RAISED, f"The recording stops {where}: the compiler crashed, or was stopped.")
    return PassFault(PASS_RAISED, f"The {'pass' if is_in_a_pass else 'compiler'} raised {crash.error}", crash.log)
