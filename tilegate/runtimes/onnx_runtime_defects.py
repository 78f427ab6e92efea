"""Refuses the models that ONNX Runtime gets wrong. No answer is better than one that would be blamed on the import."""

from collections.abc import Iterator
from typing import Any

import onnx

from tilegate.frontends.onnx.files import parts_of
from tilegate.frontends.onnx.structure import subgraphs
from tilegate.frontends.onnx.support import all_nodes
from tilegate.runtimes.runtime import Unimplemented

_DTYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "precision", "softmax_precision", "stash_type"}


class OnlyInFloat32(Unimplemented):
    """It would compute a wider float in float32, and not say so."""


def decline_known_defects(model: onnx.ModelProto) -> None:
    if _uses_an_old_mask(model):
        raise Unimplemented("its Dropout from before opset 12 gives a mask of zeros")
    shrinks = any(node.op_type == "Shrink" for node, _ in all_nodes(model))
    if shrinks and any(getattr(*place) == onnx.TensorProto.DOUBLE for place in typed_parts(model)):
        raise OnlyInFloat32("its Shrink rounds a float64 to float32")


def _uses_an_old_mask(model: onnx.ModelProto) -> bool:
    nodes = list(all_nodes(model))
    old = (node for node, opsets in nodes if node.op_type == "Dropout" and opsets.get("", 1) < 12)
    if not (masks := {name for node in old for name in node.output[1:] if name}):
        return False
    graphs = [model.graph, *(graph for node, _ in nodes for _, graph in subgraphs(node))]
    read = {name for node, _ in nodes for name in node.input}
    return not masks.isdisjoint(read | {output.name for graph in graphs for output in graph.output})


def typed_parts(model: onnx.ModelProto) -> Iterator[tuple[Any, str]]:
    """Yield each part of a model that names an element type, with the field that does."""
    for part in parts_of(model):
        if isinstance(part, onnx.TensorProto):
            yield part, "data_type"
        elif isinstance(part, onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor):
            yield part, "elem_type"
        elif isinstance(part, onnx.AttributeProto) and part.name in _DTYPE_ATTRIBUTES:
            yield part, "i"
