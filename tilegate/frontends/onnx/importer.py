"""Walks a model's nodes and writes their IR. Subgraphs and functions are imported where they are used."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from tilegate.errors import PastLimit
from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.onnx.draws import Draws, Place
from tilegate.frontends.onnx.host import HostCall, on_host
from tilegate.frontends.onnx.limits import MAX_SUBGRAPH_IMPORTS, require_few_nodes
from tilegate.frontends.onnx.node import Item, Node, Subgraph
from tilegate.frontends.onnx.registry import OPS, Entry, schema_of, standard
from tilegate.frontends.onnx.structure import outer_reads, with_attributes
from tilegate.frontends.onnx.support import Opsets, lack_of, opsets_of, require_conforming
from tilegate.frontends.onnx.tensors import Weights, type_proto
from tilegate.ir.dtypes import OBJECT, STRING
from tilegate.ops.primitive import IllTyped, require

# How Python says that attributes and operands do not fit together, where no op has a better message.
_MISFITS = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError)


class BadNode(IllTyped):
    """An `IllTyped` whose message names its node already."""


@dataclass(frozen=True)
class Scope:
    values: ChainMap[str, Item]
    opsets: Opsets
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the function that it is in
    callers: tuple[str, ...] = ()  # the submitted nodes whose functions it is in
    place: Place = ()  # of the node that holds or calls it
    submitted: bool = True  # False in a body from the spec, whose nodes the user has never seen


class Importer:
    def __init__(self, model: onnx.ModelProto, weights: Weights, draws: Draws, builder: Builder, lenient: bool) -> None:
        self.model, self.weights, self.draws, self.builder, self.lenient = model, weights, draws, builder, lenient
        self.maps: dict[str | None, onnx.TypeProto] = {
            info.name: info.type for info in model.graph.input if info.type.HasField("map_type")
        }
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.count = 0  # of the nodes imported, and of the pieces that they cut a tensor into
        self.subgraph_imports = Counter[Place]()
        self.loop_results: list[Tensor] = []  # of each `Loop` that is in no branch or loop of ours

    def run(self) -> Mapping[str, Item]:
        """Import the main graph, and return its values by name."""
        scope = Scope(ChainMap(), opsets_of(self.model.opset_import))
        self._graph(self.model.graph, self.builder.inputs, scope)
        return scope.values

    def _graph(self, graph: onnx.GraphProto, arguments: Mapping[str, Item], scope: Scope) -> list[Item]:
        for tensor in graph.initializer:
            scope.values[tensor.name] = self.builder.constant(self.weights.array(tensor))
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self.builder.constant(self.weights.array(sparse))
        scope.values.update(arguments)
        self._nodes(graph.node, scope)
        return [scope.values[output.name] for output in graph.output]

    def _nodes(self, nodes: Iterable[onnx.NodeProto], scope: Scope) -> None:
        for proto in nodes:
            self.count += 1
            require_few_nodes(self.count)
            inputs = [scope.values[name] if name else None for name in proto.input]
            with self.builder.node(*scope.callers, proto.name) if scope.submitted else nullcontext():
                try:
                    results = self._node(with_attributes(proto, scope.attributes), inputs, scope)
                    _require_outputs(proto, results)
                except (IllTyped, *_MISFITS) as problem:
                    if isinstance(problem, BadNode) or not scope.submitted:
                        raise
                    raise BadNode(_blame(proto, inputs, problem)) from problem
            scope.values.update((name, result) for name, result in zip(proto.output, results, strict=False) if name)
            self._take_note(proto, results)

    def _take_note(self, proto: onnx.NodeProto, results: Sequence[Item]) -> None:
        if proto.op_type == "SplitToSequence" and isinstance(results[0], list):
            self.count += len(results[0])
        if proto.op_type == "Loop" and len(self.builder.scopes) == 1:
            self.loop_results += [each for each in results if isinstance(each, Tensor)]

    def _node(self, proto: onnx.NodeProto, inputs: list[Item], scope: Scope) -> Sequence[Item]:
        if scope.submitted and (function := self.functions.get((proto.domain, proto.op_type, proto.overload))):
            inner = Scope(ChainMap(), scope.opsets, callers=(*scope.callers, proto.name), place=_place(proto, scope))
            with self.builder.function(function.name):
                return self._call(function, proto, function.attribute_proto, inputs, inner)
        if self.lenient and scope.submitted:
            return self._op_or_host(proto, inputs, scope)
        return self._op(proto, inputs, scope)

    def _op_or_host(self, proto: onnx.NodeProto, inputs: list[Item], scope: Scope) -> Sequence[Item]:
        """Import a node if that can be done, and otherwise let ONNX Runtime decide whether it is sound."""
        if (lack := lack_of(proto, scope.opsets)) is not None:
            node = self._described(proto, scope)
            known = HostCall.of(node, inputs).loads()
            require(known, f"tilegate lacks the op {proto.op_type}{lack}, and ONNX Runtime cannot load this node")
            return on_host(node, inputs, "only ONNX Runtime has this op")
        try:
            with self.builder.attempt():
                return _require_outputs(proto, self._op(proto, inputs, scope))
        except BadNode:
            raise
        except (IllTyped, *_MISFITS):
            node = self._described(proto, scope)
            call = HostCall.of(node, inputs)
            if not call.loads():
                raise
            if plain := _without_stray_attributes(proto, node.opset):
                return self._op_or_host(plain, inputs, scope)
            if self.draws.draws(proto) or not call.runs():  # a draw that was handed over as it is would have no seed
                raise
        return on_host(node, inputs, "only ONNX Runtime has this form of the op")

    def _described(self, proto: onnx.NodeProto, scope: Scope) -> Node:
        place = _place(proto, scope)
        attributes = {each.name: self._attribute(each, scope, place) for each in proto.attribute}
        return Node(self.builder, proto, scope.opsets, attributes, self.draws.seeds.get(place, 0), self.maps)

    def _op(self, proto: onnx.NodeProto, inputs: list[Item], scope: Scope) -> Sequence[Item]:
        domain = standard(proto.domain)
        opset = scope.opsets.get(domain, 1)
        schema, entry = schema_of(domain, proto.op_type, opset), OPS.get((domain, proto.op_type))
        if schema and scope.submitted:
            require_conforming(proto, schema)
        if entry:
            return _apply(entry, self._described(proto, scope), inputs)
        if schema is None:
            raise IllTyped(f"it needs the unknown op {proto.op_type}")
        defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
        inner = replace(scope, values=scope.values.new_child(), submitted=False)
        return self._call(_spec_body(schema, opset, proto, inputs), proto, defaults, inputs, inner)

    def _call(
        self,
        function: onnx.FunctionProto,
        call: onnx.NodeProto,
        defaults: Iterable[onnx.AttributeProto],
        inputs: list[Item],
        scope: Scope,
    ) -> list[Item]:
        require(len(inputs) <= len(function.input), f"{function.name} takes only {len(function.input)} inputs")
        scope.values.update(dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)))
        attributes = {each.name: each for each in (*defaults, *call.attribute)}
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        self._nodes(function.node, replace(scope, opsets=opsets, attributes=attributes))
        return [scope.values.get(name) for name in function.output]

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope, place: Place) -> Any:
        def decoded(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(decoded, value))
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return self.weights.array(value)
            if isinstance(value, onnx.GraphProto):
                return self._subgraph(value, replace(scope, place=(*place, attribute.name)))
            return value.decode() if isinstance(value, bytes) else value

        return decoded(helper.get_attribute_value(attribute))

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> Subgraph:
        def run(arguments: Sequence[Item]) -> list[Item]:
            self._count_import(graph, scope.place)
            named = {info.name: argument for info, argument in zip(graph.input, arguments, strict=True)}
            return self._graph(graph, named, replace(scope, values=scope.values.new_child()))

        def detached() -> tuple[onnx.GraphProto, dict[str, Item]]:
            return self.weights.restored(graph), {name: scope.values[name] for name in outer_reads(graph)}

        return Subgraph(graph, run, detached)

    def _count_import(self, graph: onnx.GraphProto, place: Place) -> None:
        self.subgraph_imports[place] += 1
        if self.subgraph_imports[place] > MAX_SUBGRAPH_IMPORTS:
            raise PastLimit(
                f"The subgraph {graph.name!r} is past the limit of {MAX_SUBGRAPH_IMPORTS:,} copies. Each loop or "
                "branch around it whose shapes vary multiplies them."
            )


def _place(proto: onnx.NodeProto, scope: Scope) -> Place:
    return (*scope.place, *proto.output)


def _require_outputs(proto: onnx.NodeProto, results: Sequence[Item]) -> Sequence[Item]:
    require(not any(proto.output[len(results) :]), f"it has more than the op's {len(results)} outputs")
    return results


def _without_stray_attributes(proto: onnx.NodeProto, opset: int) -> onnx.NodeProto | None:
    """Copy a node without the attributes that its op's schema lacks, or return None if it has none such."""
    schema = schema_of(standard(proto.domain), proto.op_type, opset)
    if schema is None or all(each.name in schema.attributes for each in proto.attribute):
        return None
    plain = onnx.NodeProto()
    plain.CopyFrom(proto)
    del plain.attribute[:]
    plain.attribute.extend(each for each in proto.attribute if each.name in schema.attributes)
    return plain


def _apply(entry: Entry, node: Node, inputs: list[Item]) -> Sequence[Item]:
    if not entry.any_value:
        for each in inputs:
            container = isinstance(each, list) or (each is not None and each.dtype == OBJECT)
            require(not container, "it takes tensors, and is given a sequence, an optional or a map")
        if any(isinstance(each, Tensor) and each.dtype == STRING for each in inputs):
            return on_host(node, inputs, "it works on strings")
    while inputs and inputs[-1] is None and not entry.any_value:
        inputs = inputs[:-1]
    attributes = node.attributes
    if entry.gaps:
        entry.gaps.require_unused(node.proto, attributes)
        attributes = {name: value for name, value in attributes.items() if name not in entry.gaps.attributes}
    keywords = {**entry.float_defaults, **attributes} | ({"node": node} if entry.takes_node else {})
    try:
        entry.signature.bind(*inputs, **keywords)
    except TypeError:
        raise IllTyped(f"tilegate does not support the op {_unsupported_form(entry, keywords, len(inputs))}") from None
    with np.errstate(all="ignore"):
        results = entry.function(*inputs, **keywords)
    return results if isinstance(results, tuple) else (results,)


def _unsupported_form(entry: Entry, attributes: Mapping[str, Any], inputs: int) -> str:
    """Say what keeps a node from fitting its op's function."""
    parameters = entry.signature.parameters
    takes_any = any(each.kind == Parameter.VAR_KEYWORD for each in parameters.values())
    if not takes_any and (unknown := [name for name in attributes if name not in parameters]):
        return f"with the attribute {unknown[0]!r}"
    needed = (
        each for each in parameters.values() if each.kind == Parameter.KEYWORD_ONLY and each.default is each.empty
    )
    if missing := [each.name for each in needed if each.name not in attributes]:
        return f"without the attribute {missing[0]!r}"
    return f"with {inputs} inputs"


def _spec_body(schema: defs.OpSchema, opset: int, proto: onnx.NodeProto, inputs: list[Item]) -> onnx.FunctionProto:
    spec: Any = schema  # its stubs lack these methods
    versions = spec.context_dependent_function_opset_versions or spec.function_opset_versions
    require(bool(versions), f"it needs the unknown op {proto.op_type}")
    version = max((each for each in versions if each <= opset), default=min(versions))
    function = onnx.FunctionProto()
    if not spec.has_context_dependent_function:
        function.ParseFromString(spec.get_function_with_opset_version(version))
        return function
    types = [type_proto(each.type) if isinstance(each, Tensor) else onnx.TypeProto() for each in inputs]
    try:
        body = spec.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), [each.SerializeToString() for each in types]
        )
    except Exception:  # the C++ behind it raises several kinds
        body = b""
    function.ParseFromString(body)
    require(bool(function.node), "the spec does not define the op for these attributes and operands")
    return function


def _blame(proto: onnx.NodeProto, inputs: list[Item], problem: Exception) -> str:
    types = [str(each.type) if isinstance(each, Tensor) else "a sequence" for each in inputs if each is not None]
    operands = f" of {', '.join(types[:6])}" if types else ""
    why = problem if isinstance(problem, IllTyped) else "its attributes and operands do not fit together"
    return f"The node {proto.name!r} ({proto.op_type}{operands}) cannot be imported: {why}."
