"""Hands a node to the host, as a model of that one node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.onnx.node import Item, Node
from tilegate.frontends.onnx.registry import schema_of, standard
from tilegate.frontends.onnx.tensors import dtype_of, type_proto
from tilegate.ir import Size, Type
from tilegate.ir.dtypes import OBJECT, dtype_name
from tilegate.ops import IllTyped, Trap

_OPSET = 21  # of the nodes that tilegate itself adds


def on_host(
    node: Node, inputs: Sequence[Item], reason: str, types: Sequence[Type] | None = None, **changes: Any
) -> tuple[Tensor, ...]:
    """The node itself, with `changes` to its attributes."""
    attributes = {**node.attributes, **changes}
    domain, name = standard(node.proto.domain), node.proto.op_type
    operands = [pack(node.builder, each) if isinstance(each, list) else each for each in inputs]
    proto = _node(name, domain, operands, node.outputs, attributes, node.opset)
    return _emit(node.builder, proto, node.opset, operands, types, reason)


def host_op(
    builder: Builder, name: str, operands: Sequence[Tensor], result: Type, reason: str, **attributes: Any
) -> Tensor:
    """A standard op that the graph does not spell out."""
    return _emit(builder, _node(name, "", operands, 1, attributes, _OPSET), _OPSET, operands, [result], reason)[0]


def pack(builder: Builder, item: Item) -> Tensor:
    """A sequence or an optional as one host value."""
    if isinstance(item, Tensor):
        return item
    if item is None:  # no op of the host's can give None, but the empty name stands for it
        model = helper.make_model(helper.make_graph([], "host", [], [onnx.ValueInfoProto(name="")]))
        return builder.host(model.SerializeToString(), [], [Type(OBJECT)], "an empty optional leaves the graph")[0]
    name = "SequenceConstruct" if item else "SequenceEmpty"
    return host_op(builder, name, item, Type(OBJECT), "a sequence leaves the graph")


def unpack(item: Item) -> Item:
    """What a host value holds. Its length and shapes are data, so the program is specialised on it."""
    if not isinstance(item, Tensor) or item.dtype != OBJECT:
        return item
    builder, reason = item.builder, "a sequence or an optional enters the graph"
    value = builder.constants.value(item)
    if isinstance(value, list):
        return [
            host_op(builder, "SequenceAt", [item, builder.sizes(index)], _type_of(element), reason)
            for index, element in enumerate(value)
        ]
    return None if value is None else host_op(builder, "Identity", [item], _type_of(value), reason)


def _node(
    name: str, domain: str, operands: Sequence[Tensor | None], outputs: int, attributes: Mapping[str, Any], opset: int
) -> onnx.NodeProto:
    inputs = [f"x{index}" if each is not None else "" for index, each in enumerate(operands)]
    proto = helper.make_node(name, inputs, [f"y{index}" for index in range(outputs)], domain=domain)
    schema = schema_of(domain, name, opset)
    for key, value in attributes.items():
        kind: Any = schema.attributes[key].type if schema else None  # an empty list does not tell its own
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        proto.attribute.append(helper.make_attribute(key, value, attr_type=kind and int(kind)))
    return proto


def _emit(
    builder: Builder,
    proto: onnx.NodeProto,
    opset: int,
    operands: Sequence[Tensor | None],
    types: Sequence[Type] | None,
    reason: str,
) -> tuple[Tensor, ...]:
    given = {name: each for name, each in zip(proto.input, operands, strict=True) if each is not None}
    inputs = [
        onnx.ValueInfoProto(name=name, type=None if each.dtype == OBJECT else type_proto(each.type))
        for name, each in given.items()
    ]
    graph = helper.make_graph([proto], "host", inputs, [onnx.ValueInfoProto(name=name) for name in proto.output])
    opsets = {"": _OPSET, proto.domain: opset}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()])
    content, tensors = model.SerializeToString(), list(given.values())
    types = types or _inferred(model, tensors) or _observed(builder, content, tensors)
    return tuple(builder.host(content, tensors, types, reason))


def _inferred(model: onnx.ModelProto, operands: Sequence[Tensor]) -> list[Type] | None:
    """The results' types, if they follow from the operands' types alone."""
    spelled: dict[str, Size] = {str(size): size for operand in operands for size in operand.shape}
    types = []
    for output in onnx.shape_inference.infer_shapes(model).graph.output:
        tensor = output.type.tensor_type
        if output.type.HasField("sequence_type"):
            types.append(Type(OBJECT))
            continue
        shape = [dim.dim_value if dim.HasField("dim_value") else spelled.get(dim.dim_param) for dim in tensor.shape.dim]
        if not tensor.elem_type or not tensor.HasField("shape") or None in shape:
            return None
        types.append(Type(dtype_of(tensor.elem_type), tuple(size for size in shape if size is not None)))
    return types


def _observed(builder: Builder, model: bytes, operands: Sequence[Tensor]) -> list[Type]:
    """The results' types on the lead input set, which specialises the program on it."""
    values = [builder.constants.value(operand) for operand in operands]
    try:
        return [_type_of(result) for result in builder.constants.host(model, values)]
    except Trap as problem:
        raise IllTyped(str(problem)) from None


def _type_of(value: Any) -> Type:
    return Type(dtype_name(value.dtype), value.shape) if isinstance(value, np.ndarray) else Type(OBJECT)
