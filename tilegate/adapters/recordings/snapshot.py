"""What the snapshots of live compilers share: a form in our IR where their ops allow one, and a worker to run them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from tilegate.adapters.recordings.format import Recording
from tilegate.adapters.recordings.translation import Table, translate
from tilegate.adapters.recordings.worker import packed, unpacked
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir.dtypes import DTYPES, Array
from tilegate.runtimes import NoAnswer, Runtime, Unimplemented
from tilegate.runtimes.runtime import Run

Sizes = tuple[tuple[int, ...], ...]  # of the inputs, in order


class RecordedSnapshot(Snapshot):
    """One file of a recording. Its worker has the functions `listing`, `run` and `steps`."""

    shows_steps = True
    table: ClassVar[Table]

    def __init__(self, recording: Recording, path: Path) -> None:
        self.recording, self.path = recording, path
        self.why_not_imported: str | None = None
        self.why_not_run: str | None = None
        self._imports: dict[Sizes, Imported | None] = {}

    @property
    def digest(self) -> str:
        return self.path.name

    @abstractmethod
    def subject(self) -> tuple[object, ...]:
        """Return the arguments that name this snapshot to its worker."""

    def ask(self, function: str, *arguments: object) -> Any:
        return self.recording.worker.ask(function, *self.subject(), *arguments)

    def sizes_of(self, inputs: Arrays) -> Sizes:
        return tuple(inputs[port.name].shape for port in self.signature.inputs)

    def imported(self, inputs: Arrays) -> Imported | None:
        if (sizes := self.sizes_of(inputs)) not in self._imports:
            try:
                listing = self.ask("listing", packed(inputs), frozenset(self.table))
                self._imports[sizes] = translate(listing, self.table, inputs)
            except (NoAnswer, Rejected) as reason:
                self._imports[sizes], self.why_not_imported = None, str(reason)
        return self._imports[sizes]

    def release(self) -> None:
        self._imports = {}


class WorkerRuntime(Runtime):
    def __init__(self, snapshot: RecordedSnapshot, name: str, is_under_test: bool = False) -> None:
        self.snapshot, self.name, self.is_under_test = snapshot, name, is_under_test

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        yield lambda inputs: dict(self._tensors("run", packed(inputs), list(inner)))

    def steps(self, inputs: Arrays) -> list[tuple[str, Array]]:
        return self._tensors("steps", packed(inputs))

    def _tensors(self, function: str, *arguments: object) -> list[tuple[str, Array]]:
        try:
            answer = self.snapshot.ask(function, *arguments)
        except Unimplemented as reason:
            self.snapshot.why_not_run = self.snapshot.why_not_run or str(reason)
            raise
        return [(name, unpacked(tensor)) for name, tensor in answer if tensor.dtype in DTYPES]
