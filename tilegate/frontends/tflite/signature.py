"""A model's inputs and outputs."""

from collections.abc import Collection

from tilegate.errors import Rejected
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.tflite.model import OPEN, Graph, TensorInfo
from tilegate.ir import Dim, Size, symbol
from tilegate.ir.dtypes import DTYPES


def signature_of(graph: Graph, closed: Collection[str] = ()) -> Signature:
    """Read a graph's interface. Each open size is a dimension of its own, named after its place, unless `closed`."""
    if not graph.outputs:
        raise Rejected("The graph has no outputs.")
    if len(set(graph.inputs)) < len(graph.inputs):
        raise Rejected("The graph lists one tensor as two inputs.")
    dims: list[Dim] = []
    inputs: list[Port] = []
    for info in (graph.tensors[index] for index in graph.inputs):
        shape: list[Size] = list(info.shape)
        for axis in (axis for axis, size in enumerate(info.signature or ()) if size == OPEN):
            if (name := f"in{len(inputs)}_{axis}") not in closed:
                dims.append(Dim(name, f"{info.name}[{axis}]", _usual_size(info, axis)))
                shape[axis] = symbol(name)
        inputs.append(Port(info.name, _dtype(info, "input"), tuple(shape)))
    outputs = [graph.tensors[index] for index in dict.fromkeys(graph.outputs)]
    return Signature(inputs, [Port(info.name, _dtype(info, "output"), None) for info in outputs], dims)


def _usual_size(info: TensorInfo, axis: int) -> int | None:
    """Get the size that the file states. Converters write 1 where they know none, which suits only a batch."""
    return info.shape[axis] if info.shape[axis] > 1 or (axis == 0 and len(info.shape) > 1) else None


def _dtype(info: TensorInfo, role: str) -> str:
    if info.dtype not in DTYPES:
        raise Rejected(f"The {role} {info.name!r} is {info.dtype}, which tilegate does not support in a TFLite model.")
    return info.dtype
