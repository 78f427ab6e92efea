"""Writes ops of our IR on tiles of float64, for the translation of dumps."""

import math
from collections.abc import Sequence
from typing import Any

from tilegate.ir import Op, Value
from tilegate.ir.rewrite import Names
from tilegate.ops import PRIMITIVES, IllTyped

DTYPE = "float64"
UNDEFINED = math.nan  # stands for whatever lies outside a tile's valid part, so that it shows if an output gets any

Shape = tuple[int, ...]


def shape_of(value: Value) -> Shape:
    return tuple(size for size in value.type.shape if isinstance(size, int))


class Writer:
    """Collects ops, each with the `origin` that is set at the time."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.ops: list[Op] = []
        self.origin: tuple[str, ...] = ()

    def emit(self, kind: str, *operands: Value, name: str | None = None, **attrs: Any) -> Value:
        """Add an op, and return its result. Raises `IllTyped`."""
        op = Op(kind, tuple(operand.name for operand in operands), (), attrs, origin=self.origin)
        infer = PRIMITIVES[kind].infer
        assert infer is not None
        fewest, most = PRIMITIVES[kind].operands
        if not fewest <= len(operands) <= most:
            raise IllTyped("it has too many or too few operands")
        result = Value(name or self.names.fresh(kind), infer(op, *(operand.type for operand in operands)))
        self.ops.append(Op(kind, op.operands, (result,), attrs, origin=self.origin))
        return result

    def filled(self, shape: Shape, value: float) -> Value:
        return self.emit("fill", dtype=DTYPE, shape=shape, value=value)

    def box(self, whole: Value, start: Sequence[int], shape: Shape, outside: float = UNDEFINED) -> Value:
        """Take a box of a value. It may reach past that value's ends."""
        axes = list(zip(start, shape, shape_of(whole), strict=True))
        inside = tuple(min(first + size, limit) - max(first, 0) for first, size, limit in axes)
        if min(inside, default=1) <= 0:
            return self.filled(shape, outside)
        if inside != shape_of(whole):
            begins = tuple(max(first, 0) for first in start)
            whole = self.emit("slice", whole, start=begins, step=(1,) * len(shape), shape=inside)
        if inside == shape:
            return whole
        low = tuple(max(-first, 0) for first in start)
        high = tuple(size - before - taken for size, before, taken in zip(shape, low, inside, strict=True))
        return self.emit("pad", whole, low=low, high=high, value=outside)

    def resized(self, value: Value, shape: Shape, outside: float = UNDEFINED) -> Value:
        """Cut or pad a value at its far ends."""
        return self.box(value, (0,) * len(shape), shape, outside)

    def spread(self, value: Value, shape: Shape, axes: Sequence[int]) -> Value:
        """Repeat a value's first element along these axes, and resize it along the others."""
        one = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        value = self.resized(value, one)
        return value if one == shape else self.emit("broadcast", value, shape=shape)

    def swapped(self, value: Value, first: int = -2, second: int = -1) -> Value:
        perm = list(range(value.type.rank))
        perm[first], perm[second] = perm[second], perm[first]
        return self.emit("transpose", value, perm=tuple(perm))
