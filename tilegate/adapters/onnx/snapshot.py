"""One ONNX file: whether it is well formed, what it offers its callers, and what can run it."""

import hashlib
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import onnx

from tilegate.adapters.formats import Format
from tilegate.adapters.onnx.text import FUNCTION, to_text
from tilegate.checks.interface import End, Interface, interface_of
from tilegate.checks.registry import RULES, Place, reported
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends.inputs import Signature
from tilegate.frontends.onnx.files import ExternalData, ModelFile, external_files, external_tensors, tensors_in
from tilegate.frontends.onnx.signature import signature_of
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.frontends.onnx.structure import TopologyError, arrange, misplaced_nodes, nodes_in, subgraphs
from tilegate.frontends.onnx.support import has_loops
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import UNTYPED, Function, Op, symbol
from tilegate.ir.dtypes import Array
from tilegate.ops import IllTyped
from tilegate.report import Finding
from tilegate.runtimes import NoAnswer, Runtime, Unimplemented
from tilegate.runtimes.host import run_on_host
from tilegate.runtimes.onnx_models import brief
from tilegate.runtimes.witnesses import onnx_witnesses
from tilegate.simulator import bind
from tilegate.targets import Target

_KEPT_ELEMENTS = 1024  # shape inference may read a smaller tensor
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every weight had to be listed as an input too

ONNX_VALID = reported(
    "onnx-is-valid",
    "ONNX_INVALID",
    """A pass left an ONNX model that breaks the spec, or that no longer runs.

    The message is that of ONNX's checker or of the runtime. It is a warning if the model still runs.""",
)


class OnnxSnapshot(Snapshot):
    """An ONNX file, whose weights are held only while it is imported. Raises `Rejected` if it is no model."""

    validity = ONNX_VALID

    def __init__(self, given: Path | bytes) -> None:
        self.file = ModelFile(given)
        model = self.file.load()
        ExternalData(self.file, model)  # refuses locations outside the folder, before any runtime sees them
        self._graph_digest = hashlib.sha256(model.SerializeToString()).digest()
        self.complaint = _complaint(model)
        for tensor in tensors_in(model):
            tensor.ClearField("doc_string")  # from here on, it marks a tensor whose data was left out
            if len(tensor.raw_data) > 8 * _KEPT_ELEMENTS:
                tensor.doc_string = hashlib.sha256(tensor.raw_data).hexdigest()[:8]
                tensor.ClearField("raw_data")
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        self.has_loops = has_loops(self.model)
        self.misplaced = misplaced_nodes(self.model)
        self.topology_error = _arranged(self.model)
        self._source: OnnxSource | None = None
        self._imports: list[Imported] = []

    @cached_property
    def digest(self) -> tuple[bytes, ...]:
        """Includes the external data, which may be all that a pass changed."""
        digests, path = [self._graph_digest], self.file.given
        if isinstance(path, Path) and external_tensors(self.model):
            for file in filter(Path.is_file, (path.parent / name for name in external_files(path))):
                with file.open("rb") as content:
                    digests.append(hashlib.file_digest(content, "sha256").digest())
        return tuple(digests)

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.model.graph)

    @property
    def op_count(self) -> int:
        return len(self.model.graph.node)

    @cached_property
    def interface(self) -> Interface:
        """Has the outputs as inference finds them. What is declared of one may be missing, or simply wrong."""
        declared = interface_of(self.signature)
        bare = onnx.ModelProto.FromString(self.model.SerializeToString())
        for output in bare.graph.output:
            output.ClearField("type")
        del bare.graph.value_info[:]
        with suppress(onnx.shape_inference.InferenceError, ValueError, RuntimeError):
            bare = onnx.shape_inference.infer_shapes(bare)
        return declared._replace(outputs={output.name: _end_of(output) for output in bare.graph.output})

    def text(self, functions: Iterable[str] | None = None) -> str:
        return to_text(self.model.graph)

    def verify(self, earlier: Snapshot | None) -> list[Finding]:
        if self.topology_error is not None:
            return [RULES[self.topology_error.rule].finding(str(self.topology_error), origin=self.topology_error.nodes)]
        if not isinstance(earlier, OnnxSnapshot):
            return []
        if self.misplaced and not earlier.misplaced:
            reader, maker = self.misplaced[0]
            message = f"The node {reader!r} stands before {maker!r}, whose output it reads."
            return [RULES["defined-before-use"].finding(message, origin=[reader, maker])]
        try:
            self.signature  # noqa: B018  (reading it refuses what no caller could use)
        except Rejected as reason:
            return [ONNX_VALID.finding(str(reason))]
        if self.complaint is None or earlier.complaint is not None:
            return []
        severity = "warning" if _still_loads(self.runtimes(), earlier.runtimes()) else "error"
        return [ONNX_VALID.finding(self.complaint).model_copy(update={"severity": severity})]

    def runtimes(self) -> Sequence[Runtime]:
        return onnx_witnesses(self.file, self.signature.outputs)

    def content_digest(self) -> object:
        return self.digest

    def imported(self, inputs: Arrays) -> Imported:
        for imported in self._imports:
            with suppress(Rejected):
                bind(imported.module, inputs)
                return imported
        self._source = self._source or OnnxSource(self.file, self.file.load(), run_on_host, lenient=True)
        self._imports.append(self._source.to_module([inputs]))
        return self._imports[-1]

    def release(self) -> None:
        self._source, self._imports = None, []

    def defaults(self) -> Mapping[str, Array]:
        names = {port.name for port in self.signature.inputs if port.has_default}
        small = (
            tensor for tensor in self.model.graph.initializer if not tensor.doc_string and not tensor.external_data
        )
        is_meant = self.model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        return {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in small if is_meant and tensor.name in names
        }

    def inner_values(self) -> Mapping[str, Place]:
        return {
            name: Place(FUNCTION, f"{node.op_type}#{index}", [node.name])
            for index, node in enumerate(self.model.graph.node)
            for name in filter(None, node.output)
        }

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        """Point at the node at fault or, if the pass has removed that, at the one that the op comes from."""
        for name in map(str, (*origin[:1], *(op.origin[:1] if op else ()))):
            for index, node in enumerate(self.model.graph.node):
                inner = (each.name for _, graph in subgraphs(node) for each in nodes_in(graph))
                if name == node.name or name in inner:
                    return Place(FUNCTION, f"{node.op_type}#{index}", origin)
        return Place(FUNCTION, None, origin)

    def save(self, folder: Path, stem: str) -> Path:
        (folder := folder / stem).mkdir()
        plain = self.file.as_plain_file(folder / "model.onnx")
        for name in () if plain.parent == folder else (plain.name, *external_files(plain)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(plain.parent / name, folder / name)
        return folder / plain.name


class OnnxFormat(Format):
    def read(self, path: Path, target: Target) -> OnnxSnapshot:
        return OnnxSnapshot(path)


ONNX = OnnxFormat()


def _arranged(model: onnx.ModelProto) -> TopologyError | None:
    """Name and sort the nodes, and return why that cannot be done, if it cannot."""
    try:
        arrange(model)
    except TopologyError as fault:
        return fault.with_traceback(None)
    return None


def _still_loads(runtimes: Sequence[Runtime], earlier: Sequence[Runtime]) -> bool:
    """Ask the first runtime that loaded the earlier model and has this one's ops. A laxer one cannot overrule it."""
    accepting = (runtime.name for runtime in earlier if _refusal(runtime) is None)
    by_name = {runtime.name: runtime for runtime in runtimes}
    for name in (name for name in accepting if name in by_name):
        if not isinstance(refusal := _refusal(by_name[name]), Unimplemented):
            return refusal is None
    return False


def _refusal(runtime: Runtime) -> NoAnswer | None:
    try:
        with runtime.load():
            return None
    except NoAnswer as refusal:
        return refusal


def _complaint(model: onnx.ModelProto) -> str | None:
    """Return what ONNX's own checker has against a model. It looks for external data in the wrong folder."""
    if external_tensors(model):
        return None
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as problem:
        return brief(problem)
    return None


def _end_of(info: onnx.ValueInfoProto) -> End:
    tensor = info.type.tensor_type
    try:
        dtype = dtype_of(tensor.elem_type) if tensor.elem_type else UNTYPED.dtype
    except IllTyped:
        dtype = UNTYPED.dtype
    sizes = (dim.dim_value if dim.HasField("dim_value") else symbol("any") for dim in tensor.shape.dim)
    return End(dtype, tuple(sizes) if tensor.HasField("shape") else None)
