"""A recorded TVM module: whether it is well formed, what it offers its callers, and what can run it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError

from tilegate.adapters.formats import Recorded, SnapshotFile
from tilegate.adapters.recordings.format import Recording
from tilegate.adapters.recordings.reading import ObjectName
from tilegate.adapters.recordings.snapshot import RecordedSnapshot, WorkerRuntime
from tilegate.adapters.tvm.relax_ops import RELAX
from tilegate.checks.registry import Place
from tilegate.checks.snapshot import SNAPSHOT_VALID, Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import UNTYPED, Dim, Function, Op, symbol
from tilegate.ir.dtypes import DTYPES
from tilegate.report import Finding
from tilegate.runtimes import NoAnswer, Runtime
from tilegate.targets import Target

# These give a module other inputs on purpose, so nothing after one can be held to what came before it.
_REBINDING = ("BindParams", "BindSymbolicVars", "BundleModelParams", "LiftTransformParams", "LazyTransformParams")
_TRUSTED = (
    "TVM {} ran the snapshots. That trusts LLVM, TVM's virtual machine, and the passes that lower Relax and TIR "
    "without optimising, which docs/tvm.md lists. What the last pass left was not followed into the compiled library."
)


class _Files(BaseModel):
    module: ObjectName
    host: ObjectName | None  # the Relax module that calls its kernels, if it has only those


class _Examination(BaseModel):
    texts: dict[str, str]  # by function
    kernels: dict[str, str]  # their names, by their symbols
    complaint: tuple[str | None, str] | None
    lost: list[str]


class TvmSnapshot(RecordedSnapshot):
    """Has the first snapshot's signature, since lowering erases a module's own. A run shows any change of it."""

    table = RELAX
    recording: "TvmRecording"

    def __init__(self, recording: "TvmRecording", path: Path) -> None:
        super().__init__(recording, path)
        self.files = recording.files_of(path)
        self.examination = recording.examined(self)
        self._is_first = path.name == recording.steps[0].snapshot

    def subject(self) -> tuple[object, ...]:
        objects, host = self.recording.objects, self.files.host
        return str(objects / self.files.module), host and str(objects / host), self.recording.entries

    @property
    def signature(self) -> Signature:
        return self.recording.signature

    def text(self, functions: Iterable[str] | None = None) -> str:
        texts, named = self.examination.texts, list(functions or ())
        return "\n".join(texts[name] for name in (named if named and texts.keys() >= set(named) else texts))

    def verify(self, earlier: Snapshot | None) -> list[Finding]:
        if (complaint := self.examination.complaint) is not None:
            return [SNAPSHOT_VALID.in_place(Place(complaint[0]), f"fails TVM's own check. {complaint[1]}")]
        return [SNAPSHOT_VALID.finding(f"The function {name} is gone.") for name in self.examination.lost]

    def runtimes(self) -> Sequence[Runtime]:
        return [WorkerRuntime(self, "tvm", is_under_test=True)]

    def imported(self, inputs: Arrays) -> Imported | None:
        return None if self.files.host else super().imported(inputs)

    def inner_values(self) -> Mapping[str, Place]:
        return {symbol: Place(name) for symbol, name in self.examination.kernels.items()}

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        """Name the Relax variable that the op makes, which is how TVMScript shows it."""
        entries, node = self.recording.entries, next(iter(op.origin if op else ()), None)
        return Place(None if entries[1:] else entries[0][0], None if node is None else str(node), origin)

    def notes(self) -> Sequence[str]:
        notes = [f"A module could not be run: {self.why_not_run}."] if self.why_not_run else []
        if self._is_first and self.why_not_imported:
            notes.append(
                f"The first module has no form in our IR, since {self.why_not_imported}. So nothing but TVM says what "
                "it computes, and only the outputs were compared."
            )
        return [_TRUSTED.format(self.recording.release), *notes]


class TvmRecording(Recording):
    package = "tvm"
    runner = "tilegate.adapters.tvm.runner"
    caveat = "the snapshots were run through TVM's plainest lowering, which was trusted"
    # glibc then fills new memory with garbage, so that an element which is never written cannot be right by luck.
    variables: ClassVar = {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
    hidden = ("torch",)  # TVM imports it if it can, which doubles the time that it takes to start

    def read(self, path: Path, target: Target) -> TvmSnapshot:
        return TvmSnapshot(self, path)

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        for before, step in zip(self.steps, self.steps[1:], strict=False):
            if step.name in _REBINDING and step.snapshot != before.snapshot:
                raise Rejected(f"{step.name} changes what the module takes. Run it before the recorder is in use.")
        return super().passes(files, target)

    def files_of(self, path: Path) -> _Files:
        try:
            return _Files.model_validate_json(self.content(path.name))
        except ValidationError:
            raise Rejected(f"{path.name} is no recorded module.") from None

    def examined(self, snapshot: TvmSnapshot) -> _Examination:
        """Have TVM read and check a module, once however many passes leave it as it is. Raises `Rejected`."""
        if snapshot.digest not in self._examined:
            try:
                self._examined[snapshot.digest] = _Examination.model_validate(snapshot.ask("examine"))
            except NoAnswer as reason:
                raise Rejected(f"TVM {self.release} cannot read the module: {reason}") from None
        return self._examined[snapshot.digest]

    @property
    def entries(self) -> Sequence[tuple[str, Any, str]]:
        return list(self._ports[0])

    @cached_property
    def signature(self) -> Signature:
        _, inputs, outputs = self._ports
        if stray := next((dtype for _, dtype, _ in inputs if dtype not in DTYPES), None):
            raise Rejected(f"The module takes a tensor of {stray}, which tilegate cannot make.")
        names = dict.fromkeys(size for _, _, shape in inputs for size in shape if isinstance(size, str))

        def port(name: str, dtype: str | None, shape: Sequence[int | str] | None) -> Port:
            sizes = (
                each if isinstance(each, int) else symbol(each if each in names else "any") for each in shape or ()
            )
            return Port(name, dtype or UNTYPED.dtype, None if shape is None else tuple(sizes))

        dims = [Dim(name, name) for name in names]
        return Signature([port(*each) for each in inputs], [port(*each) for each in outputs], dims)

    @cached_property
    def _examined(self) -> dict[str, _Examination]:
        return {}

    @cached_property
    def _ports(self) -> Any:
        first = self.files_of(self.files[0].path)
        try:
            return self.worker.ask("signature", str(self.objects / (first.host or first.module)))
        except NoAnswer as reason:
            raise Rejected(f"The first module cannot be checked: {reason}.") from None
