"""Hands a node to the host, as a model of that one node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.builder.folding import is_small
from tilegate.frontends.onnx.files import parts_of
from tilegate.frontends.onnx.inference import HOST_OPSET, inferred_types, onnx_runtime_loads
from tilegate.frontends.onnx.node import Item, Node, Subgraph
from tilegate.frontends.onnx.registry import standard
from tilegate.frontends.onnx.tensors import type_proto
from tilegate.ir import Size, Type, symbol
from tilegate.ir.dtypes import OBJECT, dtype_name, numpy_dtype
from tilegate.ir.rewrite import Names
from tilegate.ir.sizes import names_in, substitute
from tilegate.ops import IllTyped, Trap


def on_host(node: Node, inputs: Sequence[Item], reason: str, **changes: Any) -> tuple[Tensor | None, ...]:
    """Run the node itself on the host, with `changes` to its attributes. An output that it leaves out is None."""
    results = iter(HostCall.of(node, inputs, **changes).emit(reason))
    return tuple(next(results) if name else None for name in node.proto.output)


def host_op(
    builder: Builder, name: str, operands: Sequence[Tensor], result: Type, reason: str, **attributes: Any
) -> Tensor:
    """Run on the host a standard op that the graph does not spell out."""
    named = {f"x{index}": operand for index, operand in enumerate(operands)}
    call = HostCall(builder, helper.make_node(name, list(named), ["y0"], domain="", **attributes), named, {})
    return call.emit(reason, [result])[0]


def pack(builder: Builder, item: Item) -> Tensor:
    """Make one host value of a sequence or an optional."""
    if isinstance(item, Tensor):
        return item
    if item is None:  # no op of the host's can give None, but the empty name stands for it
        model = helper.make_model(helper.make_graph([], "host", [], [onnx.ValueInfoProto(name="")]))
        return builder.host(model.SerializeToString(), [], [Type(OBJECT)], "an empty optional leaves the graph")[0]
    name = "SequenceConstruct" if item else "SequenceEmpty"
    return host_op(builder, name, item, Type(OBJECT), "a sequence leaves the graph")


def unpack(item: Item) -> Item:
    """Take out what a host value holds. Its length and shapes are data, so the program is specialised on it."""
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


class HostCall:
    """One node and the values that it reads, by their names in the host's model."""

    def __init__(
        self,
        builder: Builder,
        proto: onnx.NodeProto,
        operands: Mapping[str, Tensor],
        opsets: Mapping[str, int],
        declared: Mapping[str | None, onnx.TypeProto] = {},
    ) -> None:
        self.builder, self.proto, self.operands, self.declared = builder, proto, operands, declared
        self.opsets = {"": HOST_OPSET, **opsets}

    @classmethod
    def of(cls, node: Node, inputs: Sequence[Item], **changes: Any) -> "HostCall":
        """Copy a node of the graph. What its subgraphs read from outside themselves becomes further operands."""
        domain, attributes = standard(node.proto.domain), {**node.attributes, **changes}
        proto = helper.make_node(node.proto.op_type, [], [], domain=domain)
        kinds: dict[str, Any] = {each.name: each.type for each in node.proto.attribute}  # an empty list tells none
        items: dict[str, Item] = {}
        for name, value in attributes.items():
            if isinstance(value, Subgraph):
                graph, captured = value.detached()
                items.update(captured)
                proto.attribute.append(helper.make_attribute(name, graph))
            elif isinstance(value, np.ndarray):
                proto.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value)))
            else:
                proto.attribute.append(helper.make_attribute(name, value, attr_type=kinds.get(name)))
        inner = (part for part in parts_of(proto) if isinstance(part, onnx.NodeProto | onnx.GraphProto))
        names = Names([*items, *(name for part in inner for name in _defined_by(part))])
        proto.input.extend("" if item is None else names.fresh("x") for item in inputs)
        proto.output.extend(name and names.fresh("y") for name in node.proto.output)
        items.update((name, item) for name, item in zip(proto.input, inputs, strict=True) if name)
        has_subgraphs = any(isinstance(value, Subgraph) for value in attributes.values())
        opsets = {**(node.opsets if has_subgraphs else {}), domain: node.opset}
        operands = {name: pack(node.builder, item) for name, item in items.items()}
        return cls(node.builder, proto, operands, opsets, node.maps)

    def emit(self, reason: str, types: Sequence[Type] | None = None) -> list[Tensor]:
        """Add the host op. Its results' types are those given, or else inferred, or else observed."""
        types = types or self._inferred() or self._observed()
        return self.builder.host(self._model().SerializeToString(), list(self.operands.values()), types, reason)

    def loads(self) -> bool:
        """Tell whether ONNX Runtime has this op, for these attributes and types."""
        return onnx_runtime_loads(self._model())

    def runs(self) -> bool:
        """Tell whether the host can run it on the lead input set. Asking specialises nothing."""
        with self.builder.aside():
            try:
                self._observed()
            except IllTyped:
                return False
        return True

    def _inferred(self) -> list[Type] | None:
        """Infer the results' types, specialising on as few dims as that takes: none, all but the batch, or all."""
        shapes, assumptions = [each.shape for each in self.operands.values()], self.builder.assumptions
        choices = [frozenset[str](), names_in(tuple(shape[1:] for shape in shapes)), names_in(tuple(shapes))]
        for dims in dict.fromkeys(choices):
            fixed = {name: size for name, size in assumptions.lead.sizes.items() if name in dims}
            sizes = [substitute(size, fixed) for shape in shapes for size in shape]
            if types := inferred_types(self._with_constants(self._model(fixed)), {str(size): size for size in sizes}):
                for name in fixed:
                    assumptions.static(symbol(name))
                return types
        return None

    def _observed(self) -> list[Type]:
        """Run it on the lead input set for the results' types, which specialises the program on that set."""
        constants = self.builder.constants
        values = [constants.value(operand) for operand in self.operands.values()]
        try:
            return [_type_of(result) for result in constants.host(self._model().SerializeToString(), values)]
        except Trap as problem:
            raise IllTyped(str(problem)) from None

    def _model(self, fixed: Mapping[str, Size] = {}) -> onnx.ModelProto:
        inputs = [
            onnx.ValueInfoProto(name=name, type=self._input_type(each, fixed)) for name, each in self.operands.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.proto.output if name]
        opsets = [helper.make_opsetid(*each) for each in self.opsets.items()]
        return helper.make_model(helper.make_graph([self.proto], "host", inputs, outputs), opset_imports=opsets)

    def _input_type(self, operand: Tensor, fixed: Mapping[str, Size]) -> onnx.TypeProto | None:
        if operand.dtype == OBJECT:
            return self.declared.get(operand.name)
        return type_proto(Type(operand.dtype, tuple(substitute(size, fixed) for size in operand.shape)))

    def _with_constants(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Make weights of a model's small constant operands, since they may be shapes or axes."""
        for index, (name, operand) in reversed(list(enumerate(self.operands.items()))):
            if operand.known is not None and self.builder.constants.is_constant(operand) and is_small(operand.type):
                del model.graph.input[index]
                model.graph.initializer.append(numpy_helper.from_array(_constant_array(operand), name))
        return model


def _constant_array(tensor: Tensor) -> Any:
    return np.asarray(tensor.known, numpy_dtype(tensor.dtype))


def _defined_by(part: onnx.NodeProto | onnx.GraphProto) -> list[str]:
    if isinstance(part, onnx.NodeProto):
        return list(part.output)
    return [each.name for each in (*part.input, *part.initializer)]


def _type_of(value: Any) -> Type:
    return Type(dtype_name(value.dtype), value.shape) if isinstance(value, np.ndarray) else Type(OBJECT)
