"""A graph's declared inputs and outputs."""

import keyword
import re

import onnx

from tilegate.errors import Rejected
from tilegate.frontends.inputs.signature import Container, Port, Signature
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import UNTYPED, Dim, Size, symbol
from tilegate.ops import IllTyped

_CONTAINERS: dict[str | None, Container] = {"sequence_type": "sequence", "optional_type": "optional", "map_type": "map"}
_RESERVED = {*keyword.kwlist, "min", "max", "float", "inf", "nan", "true", "false"}  # in the IR's text form


def signature_of(graph: onnx.GraphProto, lenient: bool = False) -> Signature:
    """Read a graph's interface. If `lenient`, an output whose type cannot be used counts as having none."""
    weights = {tensor.name for tensor in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    dims = _Dims()
    inputs: dict[str, Port] = {}
    for info in graph.input:
        container, dtype, tensor = _unwrap(info, "input")
        if info.name in inputs:
            raise Rejected(f"The graph has two inputs named {info.name!r}.")
        if dtype == UNTYPED.dtype and not container:
            raise Rejected(f"The input {info.name!r} has no element type.")
        sizes = (dims.size(dim, f"{info.name}[{axis}]") for axis, dim in enumerate(tensor.shape.dim))
        shape = tuple(sizes) if tensor.HasField("shape") else None
        inputs[info.name] = Port(info.name, dtype, shape, container, has_default=info.name in weights)
    if not graph.output:
        raise Rejected("The graph has no outputs.")
    outputs = {}
    for info in graph.output:
        container, dtype, _ = _unwrap(info, "output", lenient)
        outputs[info.name] = Port(info.name, dtype, None, container)
    return Signature(list(inputs.values()), list(outputs.values()), list(dims.by_label.values()), has_loose_labels=True)


def _unwrap(
    info: onnx.ValueInfoProto, role: str, lenient: bool = False
) -> tuple[Container, str, onnx.TypeProto.Tensor]:
    if isinstance(info.name, bytes):
        raise Rejected(f"The name of the {role} {info.name!r} is not UTF-8.")
    type_ = info.type
    container = _CONTAINERS.get(type_.WhichOneof("value"), "")
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    tensor = type_.tensor_type
    try:
        return container, dtype_of(tensor.elem_type) if tensor.elem_type else UNTYPED.dtype, tensor
    except IllTyped as problem:
        if lenient:
            return container, UNTYPED.dtype, tensor
        raise Rejected(f"The {role} {info.name!r} has a type that cannot be used: {problem}.") from None


class _Dims:
    def __init__(self) -> None:
        self.by_label: dict[str, Dim] = {}
        self.taken = set(_RESERVED)

    def size(self, dim: onnx.TensorShapeProto.Dimension, place: str) -> Size:
        """Get a dimension's size. Those with one label are one size, and one without is named after its place."""
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        label = place if dim.dim_param in ("", "?", "*", "-1", "None") else str(dim.dim_param)
        if label not in self.by_label:
            self.by_label[label] = Dim(self._identifier(label), label)
        return symbol(self.by_label[label].name)

    def _identifier(self, label: str) -> str:
        stem = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")[:40]
        name = stem = stem if stem.isidentifier() else f"dim{stem}"
        while name in self.taken:
            name = f"{stem}_{len(self.taken)}" if name == stem else f"{name}_"
        self.taken.add(name)
        return name
