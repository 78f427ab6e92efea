"""Rewrites a model so that ONNX Runtime multiplies its integers exactly.

On a processor with AVX2 and no VNNI, its uint8 × int8 kernels saturate their partial sums. Its uint8 × uint8 kernels
do not, and adding 128 to a weight and to its zero point changes no result. Its own setting for this does nothing
while its rewrites are off.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tilegate.frontends.onnx.files import parts_of
from tilegate.frontends.onnx.structure import nodes_in

_CAST_OPSET = 13


@dataclass(frozen=True)
class _Product:
    """The positions of an op's inputs."""

    activation: tuple[int, ...]  # with its zero point; none if the op quantises it itself
    weights: dict[int, int]  # each with its zero point


_PRODUCTS = {
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), _Product((0, 2), {1: 3})),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "QGemm"), _Product((0, 2), {3: 5})),
    "MatMulIntegerToFloat": _Product((0, 4), {1: 5}),
    "QAttention": _Product((0, 6), {1: 7}),
    "DynamicQuantizeMatMul": _Product((), {1: 3}),
    "DynamicQuantizeLSTM": _Product((), {1: 9, 2: 11}),
}


def make_weights_unsigned(model: onnx.ModelProto) -> bool:
    """Rewrite a model in place, and tell whether anything changed."""
    if not any(node.op_type in _PRODUCTS for node in nodes_in(model.graph)):
        return False
    graphs = [part for part in parts_of(model.graph) if isinstance(part, onnx.GraphProto)]
    signed, changed = _int8_tensors(model), False
    for graph in graphs:
        nodes = [each for node in graph.node for each in (*_conversions(node, signed), node)]
        if len(nodes) > len(graph.node):
            del graph.node[:]
            graph.node.extend(nodes)
            changed = True
    if changed and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", _CAST_OPSET))
    return changed


def _int8_tensors(model: onnx.ModelProto) -> set[str]:
    parts = list(parts_of(onnx.shape_inference.infer_shapes(model).graph))
    types = {part.name: part.data_type for part in parts if isinstance(part, TensorProto)}
    types |= {part.name: part.type.tensor_type.elem_type for part in parts if isinstance(part, onnx.ValueInfoProto)}
    return {name for name, code in types.items() if name and code == TensorProto.INT8}


def _conversions(node: onnx.NodeProto, signed: set[str]) -> Iterator[onnx.NodeProto]:
    """Point a node at unsigned weights, and yield the nodes that make them."""
    product, inputs = _PRODUCTS.get(node.op_type), dict(enumerate(node.input))
    if product is None or any(inputs.get(index) in signed for index in product.activation):
        return
    for weight, zero_point in product.weights.items():
        if inputs.get(weight) in signed:
            node.input.extend([""] * (zero_point + 1 - len(node.input)))
            for index in (weight, zero_point):
                name = f"{next(filter(None, node.output))}/unsigned_{index}"
                yield from _plus_128(node.input[index], name)
                node.input[index] = name


def _plus_128(signed: str, name: str) -> Iterator[onnx.NodeProto]:
    """Yield the nodes that give a tensor, or 0 if there is none, in uint8."""
    offset = numpy_helper.from_array(np.array(128, np.int32))
    yield helper.make_node("Constant", [], [f"{name}/offset"], value=offset)
    if signed:
        yield helper.make_node("Cast", [signed], [f"{name}/wide"], to=TensorProto.INT32)
        yield helper.make_node("Add", [f"{name}/wide", f"{name}/offset"], [f"{name}/sum"])
    yield helper.make_node("Cast", [f"{name}/sum" if signed else f"{name}/offset"], [name], to=TensorProto.UINT8)
