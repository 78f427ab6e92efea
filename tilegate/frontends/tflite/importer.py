"""Walks a model's operators and writes their IR. A subgraph is imported where it is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tilegate.frontends.tflite.ops  # noqa: F401  (it fills the tables of ops)
from tilegate.errors import PastLimit
from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.onnx.limits import MAX_SUBGRAPH_IMPORTS
from tilegate.frontends.tflite.model import ABSENT, Graph, Model, Operator, TensorInfo
from tilegate.frontends.tflite.ops.activations import activated
from tilegate.frontends.tflite.quantised import ACTIVATION_RANGES, Grid, Quantised
from tilegate.frontends.tflite.registry import PLAIN, QUANTISED, Entry, Node
from tilegate.frontends.tflite.schema import ACTIVATIONS
from tilegate.frontends.tflite.variables import VARIABLE_OPS, Variables
from tilegate.ir.dtypes import DTYPES, numpy_dtype
from tilegate.ops.primitive import IllTyped, require

MAX_DEPTH = 40  # of subgraphs that run subgraphs
# How Python says that options and operands do not fit together, where no op has a better message.
_MISFITS = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError)

Values = dict[int, Tensor]  # by position in a graph's list of tensors


class BadNode(IllTyped):
    """An `IllTyped` whose message names its node already."""


class Importer:
    def __init__(self, model: Model, builder: Builder) -> None:
        self.model, self.builder = model, builder
        self.variables = Variables(builder)
        self.depth = self.calls = 0

    def graph(self, number: int, arguments: Sequence[Tensor]) -> Values:
        """Import a graph on these arguments, and return its values."""
        graph = self.model.graphs[number]
        require(len(arguments) == len(graph.inputs), f"subgraph {number} takes {len(graph.inputs)} inputs")
        values = dict(zip(graph.inputs, arguments, strict=True))
        for position, operator in enumerate(graph.operators):
            name = self.model.node_name(number, position)
            try:
                with self.builder.node(name), np.errstate(all="ignore"):
                    values.update(self._node(operator, graph, values))
            except BadNode:
                raise
            except (IllTyped, *_MISFITS) as problem:
                raise BadNode(_blame(name, operator, graph, problem)) from problem
        for index in graph.outputs:
            self._value(graph, values, index)
        return values

    def _call(self, number: int, arguments: Sequence[Tensor]) -> list[Tensor]:
        require(self.depth < MAX_DEPTH, f"its subgraphs run themselves, or nest past the limit of {MAX_DEPTH}")
        self.calls += 1
        if self.calls > MAX_SUBGRAPH_IMPORTS * len(self.model.graphs):
            raise PastLimit(f"The model's subgraphs are past the limit of {MAX_SUBGRAPH_IMPORTS:,} copies each.")
        self.depth += 1
        try:
            values = self.graph(number, arguments)
        finally:
            self.depth -= 1
        return [values[index] for index in self.model.graphs[number].outputs]

    def _unchanged_by(self, number: int) -> set[int]:
        graph = self.model.graphs[number]
        return {place for place, index in enumerate(graph.inputs) if graph.outputs[place] == index}

    def _value(self, graph: Graph, values: Values, index: int) -> Tensor:
        if index not in values:
            values[index] = self._initial(graph.tensors[index])
        return values[index]

    def _initial(self, info: TensorInfo) -> Tensor:
        """Make a tensor that no node has written: a weight, or a layer's state at rest."""
        require(info.dtype in DTYPES, f"{info.name!r} is {info.dtype}, which tilegate does not support")
        if info.data is not None:
            return self.builder.constant(info.data)
        if 0 in info.shape:
            return self.builder.constant(np.empty(info.shape, numpy_dtype(info.dtype)))
        require(info.is_variable, f"{info.name!r} is read before anything has written it")
        return self.builder.full(info.shape, Grid.of(info).zero if info.dtype == "int8" else 0, info.dtype)

    def _node(self, operator: Operator, graph: Graph, values: Values) -> Values:
        if operator.kind in VARIABLE_OPS:
            return self.variables.apply(operator, graph, lambda index: self._value(graph, values, index))
        operands = [
            None if index == ABSENT else Quantised(self._value(graph, values, index), Grid.of(graph.tensors[index]))
            for index in operator.inputs
        ]
        grids = [Grid.of(graph.tensors[index]) for index in operator.outputs]
        intermediates = [Grid.of(graph.tensors[index]) for index in operator.intermediates]
        node = Node(self.builder, len(grids), intermediates, self._call, self._unchanged_by)
        results = _apply(operator, operands, grids, node)
        require(len(results) == len(grids), f"it has {len(grids)} results, where the op gives {len(results)}")
        for result, grid in zip(results, grids, strict=True):
            require(result.dtype == grid.dtype, f"its result is declared as {grid.dtype}, but is {result.dtype}")
        return dict(zip(operator.outputs, results, strict=True))


def _apply(operator: Operator, operands: list[Quantised | None], results: list[Grid], node: Node) -> Sequence[Tensor]:
    while operands and operands[-1] is None:
        operands = operands[:-1]
    entry = _form(operator.kind, [*(each.grid for each in operands if each), *results])
    arguments = operands if entry.dtypes else [each and each.values for each in operands]
    activation = ACTIVATIONS[operator.options.get("fused_activation_function", 0)]
    is_left_to_us = "activation" not in entry.keywords
    require(activation in ACTIVATION_RANGES or not is_left_to_us, f"its fused activation is {activation}")
    offered: dict[str, Any] = {**operator.options, "options": operator.options, "node": node, "activation": activation}
    if results:
        offered["out"] = results[0].after(activation) if is_left_to_us else results[0]
    keywords = {name: value for name, value in offered.items() if name in entry.keywords}
    try:
        entry.signature.bind(*arguments, **keywords)
    except TypeError as problem:
        raise IllTyped(f"it does not fit the op ({problem})") from None
    made = entry.function(*arguments, **keywords)
    if not isinstance(made, Tensor):
        return list(made)
    return [activated(made, activation) if is_left_to_us and not results[0].is_quantised else made]


def _form(kind: str, grids: Sequence[Grid]) -> Entry:
    """Choose between an op's plain and quantised forms."""
    dtype = next((grid.dtype for grid in grids if grid.is_quantised), None)
    plain, special = PLAIN.get(kind), QUANTISED.get(kind)
    if special is not None and (dtype or "float32") in special.dtypes:
        return special
    if plain is None or (dtype is not None and not plain.any_grid):
        raise IllTyped(f"tilegate lacks the op for {f'quantised {dtype}' if dtype else 'unquantised tensors'}")
    return plain


def _blame(name: str, operator: Operator, graph: Graph, problem: Exception) -> str:
    tensors = [graph.tensors[index] for index in operator.inputs if index != ABSENT]
    operands = ", ".join(f"{each.dtype}{list(each.shape)}" for each in tensors[:6])
    result = f", which makes {graph.tensors[operator.outputs[0]].name!r}" if operator.outputs else ""
    why = problem if isinstance(problem, IllTyped) else "its options and operands do not fit together"
    return f"The node {name} (of {operands or 'nothing'}{result}) cannot be imported: {why}."
