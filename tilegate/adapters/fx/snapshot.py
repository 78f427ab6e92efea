"""A recorded fx graph: whether it is well formed, where its nodes came from, and what can run it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tilegate.adapters.formats import Recorded, SnapshotFile
from tilegate.adapters.fx.aten import ATEN
from tilegate.adapters.recordings.format import Recording
from tilegate.adapters.recordings.reading import ObjectName
from tilegate.adapters.recordings.snapshot import RecordedSnapshot, WorkerRuntime
from tilegate.adapters.recordings.wire import Packed
from tilegate.adapters.recordings.worker import unpacked
from tilegate.checks.interface import INTERFACE_KEPT
from tilegate.checks.registry import Place
from tilegate.checks.snapshot import SNAPSHOT_VALID, Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Dim, Function, Op, Size, symbol
from tilegate.ir.dtypes import DTYPES
from tilegate.report import Finding
from tilegate.runtimes import Runtime
from tilegate.targets import Target

FUNCTION = "forward"


class _Tensor(BaseModel):
    file: ObjectName
    dtype: str
    shape: tuple[int, ...]


class _Failure(BaseModel):
    node: str
    error: str


class _Run(BaseModel):
    inputs: dict[str, _Tensor]
    outputs: dict[str, _Tensor] | None = None
    failure: _Failure | None = None
    why_not_run: str | None = None
    why_not_traced: str | None = None


class _Node(BaseModel):
    name: str
    kind: str
    source: str | None


class _Document(BaseModel):
    text: str
    nodes: list[_Node]
    arity: int
    complaint: str | None
    runs: list[_Run]


class FxSnapshot(RecordedSnapshot):
    table = ATEN

    def __init__(self, recording: "FxRecording", path: Path) -> None:
        super().__init__(recording, path)
        self.document = recording.checked_document(path)
        self._earlier: FxSnapshot | None = None

    def subject(self) -> tuple[object, ...]:
        return (str(self.path),)

    @property
    def has_run(self) -> bool:
        return bool(self.document.runs) and all(run.outputs is not None for run in self.document.runs)

    @cached_property
    def signature(self) -> Signature:
        """Has a dimension for each way in which the input sets' sizes differ. What cannot run keeps its outputs."""
        if not self.has_run and self._earlier is not None:
            return self._earlier.signature
        dims: dict[tuple[int, ...], Dim] = {}

        def port(name: str, tensors: Sequence[_Tensor], is_input: bool) -> Port:
            shape: list[Size] = []
            for axis, sizes in enumerate(zip(*(each.shape for each in tensors), strict=False)):
                if is_input and len(set(sizes)) > 1:
                    dims.setdefault(sizes, Dim(f"s{len(dims)}", f"{name}[{axis}]"))
                shape.append(sizes[0] if len(set(sizes)) == 1 else symbol(dims[sizes].name if sizes in dims else "any"))
            return Port(name, tensors[0].dtype, tuple(shape))

        runs = self.document.runs
        inputs = [port(name, [run.inputs[name] for run in runs], True) for name in runs[0].inputs]
        given = [run.outputs or {} for run in runs]
        outputs = [port(name, [each[name] for each in given if name in each], False) for name in given[0]]
        return Signature(inputs, outputs, list(dims.values()))

    @property
    def op_count(self) -> int:
        return sum(node.kind not in ("placeholder", "get_attr", "output") for node in self.document.nodes)

    def text(self, functions: Iterable[str] | None = None) -> str:
        return self.document.text

    def predecessor(self, latest: Snapshot | None) -> Snapshot | None:
        self._earlier = latest if isinstance(latest, FxSnapshot) else None
        return latest

    def verify(self, earlier: Snapshot | None) -> list[Finding]:
        document = self.document
        if document.complaint is not None:
            return [SNAPSHOT_VALID.finding(f"fx's own check refuses the graph. {document.complaint}")]
        if not isinstance(earlier, FxSnapshot):
            return []
        if document.arity != earlier.document.arity:
            return [INTERFACE_KEPT.finding(f"It took {earlier.document.arity} inputs, and now {document.arity}.")]
        for index, run in enumerate(document.runs):
            if run.failure is not None and earlier.has_run:
                message = f"cannot be run: {run.failure.error}"
                return [SNAPSHOT_VALID.in_place(self._place(run.failure.node), message, input_set=index)]
        return []

    def runtimes(self) -> Sequence[Runtime]:
        return [WorkerRuntime(self, "torch")]

    def imported(self, inputs: Arrays) -> Imported | None:
        recorded = [tuple(each.shape for each in run.inputs.values()) for run in self.document.runs]
        if self.sizes_of(inputs) not in recorded:
            raise Rejected("The graph was not recorded at these sizes.")
        return super().imported(inputs)

    def inner_values(self) -> Mapping[str, Place]:
        return {node.name: self._place(node.name) for node in self.document.nodes}

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        """Point at the node at fault or, if the pass has removed that, at the one that the op comes from."""
        names = [str(name) for name in (*origin[:1], *(op.origin[:1] if op else ()))]
        places = [self._place(name) for name in names]
        origins = dict.fromkeys(each for place in places for each in place.origin)
        return Place(FUNCTION, next((place.op for place in places if place.op), None), list(origins))

    def notes(self) -> Sequence[str]:
        runs = self.document.runs
        unrun = (run.failure.error if run.failure else run.why_not_run for run in runs if run.outputs is None)
        if why := next(unrun, None):
            return [f"A graph could not be run: {why}."]
        if why := next(filter(None, (run.why_not_traced for run in runs)), None):
            return [f"A graph was compared on the example inputs only, with no probes, since {why}."]
        if self.why_not_imported:
            return [f"A graph was judged by torch's runs of it alone, since {self.why_not_imported}."]
        return []

    def _place(self, name: str) -> Place:
        """Give a node's origin as its name and its line of source, which an earlier graph may know if this does not."""
        graph: FxSnapshot | None = self
        source = None
        while graph is not None and source is None:
            source = next((node.source for node in graph.document.nodes if node.name == name), None)
            graph = graph._earlier
        labels = (f"{node.kind}#{index}" for index, node in enumerate(self.document.nodes) if node.name == name)
        return Place(FUNCTION, next(labels, None), [name, *filter(None, [source])])


class FxRecording(Recording):
    package = "torch"
    runner = "tilegate.adapters.fx.runner"
    caveat = "torch's CPU kernels were trusted, and only the recorded sizes were run"

    def read(self, path: Path, target: Target) -> FxSnapshot:
        return FxSnapshot(self, path)

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        if any(run.outputs == {} for run in self.checked_document(files[0].path).runs):
            raise Rejected("The graph returns nothing and changes no input or buffer, so there is nothing to compare.")
        return super().passes(files, target)

    def examples(self) -> Sequence[Arrays]:
        runs = self.checked_document(self.files[0].path).runs
        for tensor in (each for run in runs for each in (*run.inputs.values(), *(run.outputs or {}).values())):
            if tensor.dtype not in DTYPES:
                raise Rejected(f"The graph takes or gives a tensor of {tensor.dtype}, which tilegate cannot compare.")
        return [{name: unpacked(self._packed(each)) for name, each in run.inputs.items()} for run in runs]

    def checked_document(self, path: Path) -> _Document:
        try:
            return _Document.model_validate_json(self.content(path.name))
        except ValidationError:
            raise Rejected(f"{path.name} is no recorded graph.") from None

    def _packed(self, tensor: _Tensor) -> Packed:
        return Packed(tensor.dtype, tensor.shape, self.content(tensor.file))
