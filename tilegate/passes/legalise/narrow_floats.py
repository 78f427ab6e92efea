"""The `narrow-floats` pass."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tilegate.errors import Rejected
from tilegate.ir import Constant, Expr, Function, Module, Op
from tilegate.ir.dtypes import Array, limits
from tilegate.ir.rewrite import map_graphs
from tilegate.ir.sizes import minimum
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Const, Fill, Reduce
from tilegate.passes.legalise.coordinates import coordinates_in
from tilegate.passes.writer import GraphWriter
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target

WIDE, NARROW = "float32", "float16"
LARGEST, NORMAL, SMALLEST = limits(NARROW)[1], 2.0**-14, 2.0**-24
MASK = 1e8  # a constant this large only stands for infinity


class NarrowFloats(Pass):
    """Computes float32 ops in float16, on a target that has only that. Sums and matmuls still gather in float32.

    Inputs and outputs keep their types. Mask constants such as -3.4e38 saturate, and any other that float16 cannot
    hold is refused by name. A resize's coordinates stay in float32: as constants, or on the host if sizes are open.
    """

    name = "narrow-floats"
    requires = ("normalized",)
    precision = "float16"

    def suits(self, target: Target) -> bool:
        return target.vector_for("mul", WIDE) is None and target.vector_for("mul", NARROW) is not None

    def run(self, module: Module, context: Context) -> Module:
        return map_graphs(module, lambda function: _Narrowing(function).run())


class _Narrowing:
    """Gives each float32 value a float16 twin, and defines it anew as a cast of that, for what still needs it wide."""

    def __init__(self, function: Function) -> None:
        self.graph, self.given = GraphWriter(function), GraphWriter(function)
        for op in function.ops:
            self.given.keep(op)
        self.coordinates = coordinates_in(function)
        self.twins: dict[str, str] = {}
        self.sums: dict[str, Op] = {}

    def run(self) -> Function:
        return self.graph.rewritten(self._visit)

    def _visit(self, op: Op) -> None:
        graph = self.graph
        dtypes = [*(graph.types[name].dtype for name in op.operands), *(value.type.dtype for value in op.results)]
        is_primitive = op.kind in ("const", "reshape") or not has(op, Trait.SEQUENCED)
        if WIDE not in dtypes or not is_primitive or op.kind == "bitcast" or "float64" in dtypes:
            graph.keep(op)
            return
        if op.result.name in self.coordinates:  # float16 has no fractions past 1,024
            known = self.given.constant(op.result.name) if op.operands else None
            graph.keep(op if known is None else _as_a_constant(op, known))
            return
        result = self._narrowed(op)
        if op.result.type.dtype == WIDE:
            self.twins[op.result.name] = result
            graph.keep(Op("cast", (result,), op.results, {"dtype": WIDE}, origin=op.origin))
        else:
            graph.give(op, result)

    def _twin(self, name: str) -> str:
        if self.graph.types[name].dtype != WIDE:
            return name
        if name in self.coordinates and (known := self.given.constant(name)) is not None:
            return self.graph.add("const", value=Constant(_held(known, self.graph.definitions[name])))
        return self.twins.get(name) or self.graph.cast(name, NARROW)

    def _narrowed(self, op: Op) -> str:
        graph, operands = self.graph, [self._twin(name) for name in op.operands]
        if op.kind == "const":
            return graph.add("const", value=Constant(_held(Const(op).value.array, op)))
        if op.kind in ("reduce", "scan") and op.attrs["combine"] in ("add", "mul"):
            if op.kind == "reduce" and Reduce(op).combine == "add":
                self.sums[op.result.name] = op
            return graph.cast(graph.again(op, graph.cast(operands[0], WIDE)), NARROW)
        if op.kind == "matmul":
            addend = [graph.cast(name, WIDE) for name in operands[2:]]
            return graph.cast(graph.again(op, *operands[:2], *addend), NARROW)
        if op.kind == "mul" and (bias := self._scaled_constant(op)) is not None:
            return graph.add("const", value=Constant(_held(bias, op)))
        if op.kind == "div" and (mean := self._mean(op)):
            return mean
        changes: dict[str, Any] = {"dtype": NARROW} if op.attrs.get("dtype") == WIDE else {}
        if isinstance(value := op.attrs.get("value"), int | float):
            changes["value"] = float(_held(np.array(value, np.float32), op))
        return graph.again(op, *operands, **changes)

    def _scaled_constant(self, op: Op) -> Array | None:
        """Work out a constant vector that float16 holds. It may hold neither a quantised bias nor its scale."""
        is_vector = sum(size != 1 for size in op.result.type.shape) <= 1
        values = self.given.constant(op.result.name) if is_vector else None
        return values if values is not None and NORMAL <= np.abs(values).max(initial=0) <= LARGEST else None

    def _mean(self, op: Op) -> str | None:
        """Do part of a mean's division before its sum, which float16 might not hold. All of it could underflow."""
        graph, (total, count) = self.graph, op.operands
        if (source := self.sums.get(total)) is None:
            return None
        known = graph.constant(self._twin(count))
        if (size := _size_given_by(graph.definitions.get(self._twin(count)))) is not None:
            terms, rest = self._shared_by_a_size(self._twin(source.operands[0]), size)
        elif known is not None and known.size == 1 and 1 < known.item() < math.inf:
            share = 2.0 ** math.floor(math.log2(float(known.item())) / 2)
            terms = graph.add("mul", self._twin(source.operands[0]), graph.literal(1 / share, NARROW))
            rest = graph.add("mul", self._twin(count), graph.literal(1 / share, NARROW))
        else:
            return None
        return graph.again(op, graph.cast(graph.again(source, graph.cast(terms, WIDE)), NARROW), rest)

    def _shared_by_a_size(self, terms: str, count: Expr) -> tuple[str, str]:
        """Divide terms by a share of their count, and return them with what is left of that, which float16 holds."""
        graph, share = self.graph, minimum(count // 32, count // 1024 + 32) + 1  # a size's nearest thing to a root
        sizes = share, count // share, count % share
        by, whole, over = (graph.add("fill", dtype=NARROW, shape=(), value=size) for size in sizes)
        return graph.add("div", terms, by), graph.add("add", whole, graph.add("div", over, by))


def _as_a_constant(op: Op, values: Array) -> Op:
    return replace(op, kind="const", operands=(), attrs={"value": Constant(np.array(values, order="C"))})


def _size_given_by(op: Op | None) -> Expr | None:
    if op is None or op.kind != "fill" or op.result.type.rank:
        return None
    return value if isinstance(value := Fill(op).value, Expr) else None


def _held(values: Array, op: Op) -> Array:
    """Round to float16. Raises `Rejected` for a number that is too large and no mask."""
    sizes = np.abs(values)
    too_large = values[(sizes > LARGEST) & (sizes < MASK)]
    if too_large.size:
        nodes = ", ".join(map(str, op.origin)) or "the graph"
        raise Rejected(
            f"The constant %{op.result.name} of {nodes} holds {too_large.flat[0]:g}, and {NARROW} ends at {LARGEST:g}. "
            "Rescale it, or choose a target that has float32."
        )
    saturated = np.where(np.isfinite(values), np.clip(values, -LARGEST, LARGEST), values)
    if values.size == 1:  # an epsilon must not vanish
        saturated = np.where((sizes > 0) & (sizes < SMALLEST), np.copysign(SMALLEST, values), saturated)
    return np.array(saturated, np.float16, order="C")
