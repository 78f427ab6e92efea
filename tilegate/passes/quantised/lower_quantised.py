"""The `lower-quantised` pass."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilegate.ir import Function, Module, Op
from tilegate.ir.dims import ranges_of
from tilegate.ir.dtypes import DTYPES, is_float
from tilegate.ir.rewrite import map_graphs
from tilegate.ir.sizes import Interval, product
from tilegate.ops import Trait, has
from tilegate.passes.quantised.forms import Affine, NotInteger, Rounded, Table, require
from tilegate.passes.quantised.products import multiplies_integers
from tilegate.passes.quantised.requantising import centred, requantised
from tilegate.passes.quantised.tracing import Tracer
from tilegate.passes.writer import GraphWriter
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target

GRIDS = ("int8", "uint8", "int16", "uint16")


class LowerQuantised(Pass):
    """Computes in integers what stands between a dequantise and a quantise, on a target that multiplies integers.

    Zero points fold into the bias, requantisation is a multiplier and a shift, and activations and softmax are tables.
    It declares no loss of precision: a result may differ only where float32 leaves its rounding in doubt.
    """

    name = "lower-quantised"
    requires = ("normalized",)

    def suits(self, target: Target) -> bool:
        return any(multiplies_integers(target, dtype, dtype) for dtype in ("int8", "uint8"))

    def run(self, module: Module, context: Context) -> Module:
        ranges = {name: each.interval for name, each in ranges_of(module).items()}

        def lowered(function: Function) -> Function:
            return _Lowering(function, context.target, ranges).run() if _is_quantised(function) else function

        return map_graphs(module, lowered)


def _is_quantised(function: Function) -> bool:
    """Tell whether there may be work to do. Weights that only meet floats leave none, and are large to trace."""
    weights: set[str] = set()
    for op in function.ops:
        if not op.regions and op.kind != "matmul" and weights.issuperset(op.operands):
            weights.update(value.name for value in op.results)
    on_a_grid = {name for name, type_ in function.types.items() if type_.dtype in GRIDS}
    multiplies_weights = any(op.kind == "matmul" and weights.issuperset(op.operands[:2]) for op in function.ops)
    return bool(on_a_grid - weights or (on_a_grid and multiplies_weights))


class _Lowering:
    """Keeps every float op, and replaces only those that end a traced stretch. The others are then dead."""

    def __init__(self, function: Function, target: Target, ranges: Mapping[str, Interval]) -> None:
        self.graph = GraphWriter(function)
        self.tracer = Tracer(self.graph, target, ranges)
        self.can_requantize = target.vector_for("requantize", "int8", "uint8", "int32", "int64") is not None

    def run(self) -> Function:
        return self.graph.rewritten(self._visit)

    def _visit(self, op: Op) -> None:
        if len(op.results) != 1 or op.regions or op.result.type.dtype not in DTYPES:
            self.graph.keep(op)
            return
        self.tracer.follow(op)
        try:
            self.graph.give(op, self._replacement(op))
        except NotInteger:
            self.graph.keep(op)

    def _replacement(self, op: Op) -> str:
        if op.kind == "matmul":
            return self._float_product(op) if is_float(op.result.type.dtype) else self._signed_product(op)
        require(op.kind == "cast" and op.result.type.dtype in GRIDS)
        require(is_float(self.graph.types[op.operands[0]].dtype) and self.graph.constant(op.operands[0]) is None)
        with suppress(NotInteger):
            return self._quantised(op)
        return self._quantised_in_parts(op)

    def _quantised(self, cast: Op) -> str:
        dtype, rounded = cast.result.type.dtype, self.tracer.forms.get(cast.operands[0])
        if table := self.tracer.tables.get(cast.result.name):
            return self._looked_up(table, dtype)
        if not isinstance(rounded, Rounded) or not self.can_requantize:
            raise NotInteger
        return requantised(self.graph, rounded, dtype, self.tracer.has_tables)

    def _looked_up(self, table: Table, dtype: str) -> str:
        indices = np.arange(table.start, table.start + len(table.entries))
        if self.graph.types[table.index].dtype == dtype and np.array_equal(table.entries, indices):
            return table.index
        return self.graph.add(
            "lookup", table.index, dtype=dtype, start=table.start, table=tuple(table.entries.tolist())
        )

    def _quantised_in_parts(self, cast: Op) -> str:
        """Quantise each part of a concat by itself, since they may have different scales."""
        graph, chain = self.graph, [cast]
        while (op := graph.definitions.get(chain[-1].operands[0])) is not None and op.kind != "concat":
            require(has(op, Trait.ELEMENTWISE) and all(product(graph.types[x].shape) == 1 for x in op.operands[1:]))
            chain.append(op)
        if op is None:
            raise NotInteger
        parts = []
        for part in op.operands:
            for step in reversed(chain):
                part = graph.again(step, part, *step.operands[1:])
                self.tracer.follow(graph.definitions[part])
            parts.append(self._quantised(graph.definitions[part]))
        return graph.again(op, *parts)

    def _float_product(self, op: Op) -> str:
        """Multiply on the integer cube even where the result is wanted as floats."""
        form = self.tracer.forms.get(op.result.name)
        if not isinstance(form, Affine):
            raise NotInteger
        steps = self.graph.cast(centred(self.graph, form.term), "float32")
        return self.graph.add("mul", steps, self.graph.literal(form.term.scale, "float32"))

    def _signed_product(self, op: Op) -> str:
        """Give a cube that lacks uint8 the same product in int8."""
        tracer, graph = self.tracer, self.graph
        require(not tracer.products.takes(*op.operands[:2]))
        require("uint8" in (graph.types[name].dtype for name in op.operands[:2]))
        a, b = map(tracer.whole, op.operands[:2])
        term = tracer.products.multiply(replace(op, operands=op.operands[:2]), a, b, may_wrap=True)
        zero = term.zero.astype(np.int64).astype(np.int32)
        result = graph.add("sub", term.value, graph.literal(zero, "int32")) if zero.any() else term.value
        return graph.add("add", result, op.operands[2]) if op.operands[2:] else result
