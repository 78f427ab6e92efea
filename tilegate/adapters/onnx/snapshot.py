"""One ONNX file of a trace: whether it is well formed, what it offers its callers, and what can run it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import onnx

from tilegate.checks.interface import End, Ports
from tilegate.checks.numerics.baseline import Case, run_whole
from tilegate.errors import Rejected
from tilegate.frontends.onnx.files import ExternalData, ModelFile, external_files, is_external
from tilegate.frontends.onnx.signature import signature_of
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.frontends.onnx.structure import arrange, subgraphs
from tilegate.frontends.onnx.witnesses import witnesses
from tilegate.frontends.source import Arrays, NoAnswer, Witness
from tilegate.ir import Shape, symbol
from tilegate.ops.host import tensors_in
from tilegate.simulator import Stopped, bind
from tilegate.targets import builtin

FUNCTION = "main"
_KEPT_ELEMENTS = 1024  # shape inference may read a smaller tensor


class OnnxSnapshot:
    """Raises `Rejected` if the file is no ONNX model. It holds no weights: whatever runs it reads the file again."""

    def __init__(self, given: Path | bytes) -> None:
        self.file = ModelFile(given)
        model = self.file.load()
        ExternalData(self.file, model)  # refuses locations outside the folder, before any runtime sees them
        self._graph_digest = hashlib.sha256(model.graph.SerializeToString()).digest()
        self.complaint = _complaint(model)
        for tensor in tensors_in(model):
            if len(tensor.raw_data) > 8 * _KEPT_ELEMENTS:
                tensor.doc_string = hashlib.sha256(tensor.raw_data).hexdigest()[:8]
                tensor.ClearField("raw_data")
        self.model = onnx.ModelProto.FromString(model.SerializeToString())

    def arrange(self) -> bool:
        """Name and sort the nodes, and say whether they were in order. Raises `Rejected` if they have none."""
        order = [tuple(node.output) for node in self.model.graph.node]
        arrange(self.model)
        self.signature = signature_of(self.model.graph)
        return order == [tuple(node.output) for node in self.model.graph.node]

    @cached_property
    def digest(self) -> list[bytes]:
        """With its external data, which may be all that a pass changed."""
        digests, path = [self._graph_digest], self.file.given
        if isinstance(path, Path) and any(map(is_external, tensors_in(self.model))):
            for file in filter(Path.is_file, (path.parent / name for name in external_files(path))):
                with file.open("rb") as content:
                    digests.append(hashlib.file_digest(content, "sha256").digest())
        return digests

    @property
    def ports(self) -> Ports:
        inputs = {
            port.name: End(f"{port.container} {port.dtype}".strip(), port.shape) for port in self.signature.required
        }
        shapes = {info.name: _declared(info) for info in self.model.graph.output}
        return Ports(
            inputs, {p.name: End(f"{p.container} {p.dtype}".strip(), shapes[p.name]) for p in self.signature.outputs}
        )

    @cached_property
    def makers(self) -> dict[str, int]:
        """Each tensor that a node makes, in order, with that node's number."""
        return {name: index for index, node in enumerate(self.model.graph.node) for name in node.output if name}

    def where(self, tensor: str) -> dict[str, object]:
        """The fields by which a finding points at a tensor's node."""
        if tensor not in self.makers:
            return {}
        node = self.model.graph.node[self.makers[tensor]]
        return {"function": FUNCTION, "op": f"{node.op_type}#{self.makers[tensor]}", "origin": [node.name]}

    @property
    def runners(self) -> list[Witness]:
        return [*witnesses(self.file, self.signature.outputs), Witness("tilegate's importer", self._interpret)]

    def source(self) -> OnnxSource:
        return OnnxSource(self.file, self.file.load())

    def _interpret(self, input_sets: Sequence[Arrays], inner: Sequence[str]) -> list[Arrays]:
        try:
            source, answers = self.source(), []
            for index, inputs in enumerate(input_sets):
                imported = source.to_module([inputs])
                ran = run_whole(imported.module, Case(index, inputs, bind(imported.module, inputs)), builtin("default"))
                kept = {name: ran.values[imported.tensors[name]] for name in inner if name in imported.tensors}
                answers.append(kept | dict(zip(imported.module.output_names, ran.outputs, strict=True)))
        except (Rejected, Stopped) as problem:
            raise NoAnswer(str(problem)) from None
        return answers

    def text(self) -> str:
        graph = self.model.graph
        lines = [f"func @{FUNCTION}({', '.join(map(onnx.helper.printable_value_info, graph.input))}) {{"]
        lines += (f"  %{tensor.name} = {_tensor(tensor)}" for tensor in graph.initializer)
        for index, node in enumerate(graph.node):
            lines += _node(node, "  ", f"  #{index} from {json.dumps(node.name, ensure_ascii=False)}")
        lines += [f"  return {', '.join(map(onnx.helper.printable_value_info, graph.output))}", "}"]
        return "".join(line.replace("\n", "\\n") + "\n" for line in lines)


def _complaint(model: onnx.ModelProto) -> str | None:
    """What ONNX's own checker has against the model. It looks for external data in the wrong folder, so skip those."""
    if any(map(is_external, tensors_in(model))):
        return None
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as problem:
        return " ".join(str(problem).split())[:400]
    return None


def _declared(info: onnx.ValueInfoProto) -> Shape | None:
    tensor = info.type.tensor_type
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbol("any") for dim in tensor.shape.dim
    )
    return tuple(sizes) if tensor.HasField("shape") else None


def _node(node: onnx.NodeProto, indent: str, comment: str) -> Iterator[str]:
    attrs = ", ".join(f"{each.name}={_attribute(each)}" for each in node.attribute if not each.HasField("g"))
    results, operands = (", ".join(f"%{name}" for name in names) for names in (node.output, node.input))
    yield f"{indent}{results} = {node.op_type}({operands}){f' [{attrs}]' if attrs else ''}{comment}"
    for name, graph in subgraphs(node):
        yield f"{indent}  {name}:"
        for inner in graph.node:
            yield from _node(inner, indent + "    ", "")


def _attribute(attribute: onnx.AttributeProto) -> str:
    if attribute.HasField("t"):
        return _tensor(attribute.t)
    try:
        return repr(onnx.helper.get_attribute_value(attribute))[:200]
    except ValueError:
        return "?"


def _tensor(tensor: onnx.TensorProto) -> str:
    """Small ones by their values, and large ones by a digest, so that a diff shows a changed weight."""
    try:
        array = None if is_external(tensor) or tensor.doc_string else onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        array = None
    if array is not None and array.size <= 16:
        return f"{array.dtype}{list(tensor.dims)}({', '.join(map(str, array.flat))})"
    return f"weight{list(tensor.dims)}({hashlib.sha256(tensor.SerializeToString()).hexdigest()[:8]})"
