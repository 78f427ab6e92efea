"""Multiplies two terms on the cube, with their zero points multiplied out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilegate.ir import Op, Shape
from tilegate.ir.dtypes import Array, limits
from tilegate.ir.sizes import Interval, bounds, evaluate, product
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Matmul, Pad
from tilegate.ops.reductions import matmul_groups, product_type
from tilegate.passes.quantised.forms import Term, compact, require
from tilegate.passes.writer import GraphWriter
from tilegate.targets import Target

HALF_RANGE = 128  # between a uint8 and the int8 that stands for it


def multiplies_integers(target: Target, a: str, b: str) -> bool:
    """Tell whether integers are the way to multiply there: on a cube, or on a vector unit of a chip without floats."""
    if target.cube_for(a, b) is not None:
        return True
    has_floats = any(target.cube_takes(each) or target.vector_for("matmul", each) for each in ("float16", "float32"))
    return not has_floats and target.vector_for("matmul", a, b, "int32") is not None


class Products:
    """`ranges` bound the dynamic dimensions."""

    def __init__(self, graph: GraphWriter, target: Target, ranges: Mapping[str, Interval]) -> None:
        self.graph, self.target, self.ranges = graph, target, ranges

    def multiply(self, op: Op, a: Term, b: Term, may_wrap: bool = False) -> Term:
        """Give `(a − its zero) × (b − its zero)`. What is constant in that goes to the result's zero point."""
        graph = self.graph
        require(not a.is_rounded and not b.is_rounded)
        a, b = self._for_the_cube(a, b)
        shapes = graph.types[a.value].shape, graph.types[b.value].shape
        left, right = _Side(op, *shapes, is_left=True), _Side(op, *shapes, is_left=False)
        dtype = product_type(graph.types[a.value].dtype, graph.types[b.value].dtype)
        depth = bounds(product(left.depth), self.ranges)[1]
        largest = depth * max(a.reach, -a.low, a.high) * max(b.reach, -b.low, b.high)
        require(may_wrap or largest <= limits(dtype)[1])
        value, zero = graph.again(op, a.value, b.value), np.zeros(())
        # (a − za)(b − zb) = ab − za Σb − zb Σ(a − za)
        corrections = (left.lifted(a.zero), replace(b, zero=zero), right), (right.lifted(b.zero), a, left)
        for factor, summed, side in corrections:
            if factor.any():
                sums = self._sums(summed, side, dtype)
                if (known := graph.constant(sums)) is not None:
                    zero = zero + factor * known
                else:
                    value = graph.add("sub", value, graph.add("mul", sums, graph.literal(factor, dtype)))
        reach = int(min(largest, limits(dtype)[1]))
        return Term(value, -reach, reach, compact(left.lifted(a.scale) * right.lifted(b.scale)), compact(zero))

    def _sums(self, term: Term, side: "_Side", dtype: str) -> str:
        graph = self.graph
        wide = graph.cast(term.value, dtype)
        if term.zero.any():
            wide = graph.add("sub", wide, graph.literal(term.zero, dtype))
        sums = graph.add("reduce", wide, axes=side.contracted, combine="add")
        return graph.add("reshape", sums, shape=side.in_the_result(graph.types[sums].shape))

    def _for_the_cube(self, a: Term, b: Term) -> tuple[Term, Term]:
        if not self.takes(a.value, b.value):
            a, b = self._signed(a), self._signed(b)
        require(self.takes(a.value, b.value))
        return a, b

    def takes(self, a: str, b: str) -> bool:
        """Tell whether the target multiplies two values into a type that is wider than either."""
        dtypes = self.graph.types[a].dtype, self.graph.types[b].dtype
        is_widened = set(dtypes) <= {"int8", "uint8"} or set(dtypes) == {"int8", "int16"}
        return is_widened and multiplies_integers(self.target, *dtypes)

    def _signed(self, term: Term) -> Term:
        if self.graph.types[term.value].dtype != "uint8":
            return term
        low, high, zero = term.low - HALF_RANGE, term.high - HALF_RANGE, term.zero - HALF_RANGE
        return replace(term, value=self._recentred(term.value), low=low, high=high, zero=zero)

    def _recentred(self, name: str) -> str:
        """Subtract before any movement, which then stays part of the matmul's own copies."""
        graph, op = self.graph, self.graph.definitions.get(name)
        if op is not None and has(op, Trait.MOVEMENT):
            changes = {"value": Pad(op).value - HALF_RANGE} if op.kind == "pad" else {}
            return graph.again(op, self._recentred(op.operands[0]), **changes)
        if (known := graph.constant(name)) is not None and known.size > 1:
            return graph.literal(known.astype(np.int16) - HALF_RANGE, "int8")
        return graph.add("bitcast", graph.add("xor", name, graph.literal(HALF_RANGE, "uint8")), dtype="int8")


class _Side:
    """How the axes of one of a matmul's operands become those of its result."""

    def __init__(self, op: Op, a: Shape, b: Shape, is_left: bool) -> None:
        self.is_left = is_left
        self.batch, contract = Matmul(op).batch, Matmul(op).contract
        _, self.rows, self.depth, self.columns = matmul_groups(op.attrs, a, b)
        first = len(a) - contract if is_left else self.batch
        self.rank, self.contracted = len(a if is_left else b), tuple(range(first, first + contract))

    def in_the_result(self, shape: Shape) -> Shape:
        kept = [size for axis, size in enumerate(shape) if axis not in self.contracted]
        if self.is_left:
            return *kept, *[1] * len(self.columns)
        return *kept[: self.batch], *[1] * len(self.rows), *kept[self.batch :]

    def lifted(self, values: Array) -> Array:
        """Shape a scale or a zero point to broadcast against the result. It may not change along the depth."""
        shape = (1,) * (self.rank - values.ndim) + values.shape
        require(all(shape[axis] == 1 for axis in self.contracted))
        return values.reshape(evaluate(self.in_the_result(shape), {}))
