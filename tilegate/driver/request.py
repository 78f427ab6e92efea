"""What a caller asks for: a graph or a trace, with its inputs."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tilegate.adapters.formats import SnapshotFile
from tilegate.driver.config import Config
from tilegate.ir import Module


class Scratch:
    """A folder that is made when it is first needed, and lasts as long as this object."""

    @cached_property
    def folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="tilegate-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def fresh(self, name: str) -> Path:
        """Return a path of this name, in a new subfolder."""
        return Path(tempfile.mkdtemp(dir=self.folder), name)


@dataclass(frozen=True)
class Request:
    config: Config
    graph: Path | bytes | Module | None = None  # of a check
    snapshots: Sequence[SnapshotFile] = ()  # of a trace
    inputs: Sequence[object] = ()
    expected: Sequence[object] = ()
    probes: Sequence[tuple[str, object]] = ()  # to try before any other: a description, and an input set
    devices: Sequence[object] = ()
    notes: Sequence[str] = ()
    if_sound: str | None = None  # why the request is rejected if nothing fails, where "passed" would mislead
    scratch: Scratch = field(default_factory=Scratch)
