"""Shape arithmetic that passes through floats, as in `int(floor(height * 1.5))`. Only what is exact is followed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tilegate.frontends.builder.assumptions import Assumptions
from tilegate.frontends.builder.folding import sizes_array
from tilegate.ir import Expr, Op, Size
from tilegate.ir.dtypes import Array, is_float
from tilegate.ir.sizes import names_in
from tilegate.ops import PRIMITIVES

_EXACT_BELOW = 2**23  # in float32
_MOVING = ("reshape", "transpose", "broadcast", "slice", "concat")


class _Inexact(Exception):
    """A float would round here, in a way that could change the integer made from it."""


@dataclass(frozen=True)
class Ratio:
    """A size over a positive integer."""

    top: Size
    bottom: int = 1

    @staticmethod
    def of(value: Any) -> Ratio:
        if isinstance(value, Ratio | Expr):
            return value if isinstance(value, Ratio) else Ratio(value)
        if not abs(value) < _EXACT_BELOW or (fraction := Fraction(value)).denominator > 256:
            raise _Inexact
        return Ratio(fraction.numerator, fraction.denominator)

    def exact(self) -> Ratio:
        """Require a ratio that a float holds exactly.

        A third, say, has been rounded. That cannot move its floor, but could move that of anything made from it.
        """
        if self.bottom.bit_count() != 1:
            raise _Inexact
        return self

    def negated(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    def plus(self, other: Ratio) -> Ratio:
        return Ratio(self.exact().top * other.bottom + other.exact().top * self.bottom, self.bottom * other.bottom)

    def times(self, other: Ratio) -> Ratio:
        return Ratio(self.exact().top * other.exact().top, self.bottom * other.bottom)

    def over(self, other: Ratio) -> Ratio:
        if not isinstance(other.top, int) or other.top <= 0:
            raise _Inexact
        return Ratio(self.exact().top * other.exact().bottom, self.bottom * other.top)


_ARITHMETIC: dict[str, Callable[..., Ratio]] = {
    "add": Ratio.plus,
    "sub": lambda a, b: a.plus(b.negated()),
    "mul": Ratio.times,
    "div": Ratio.over,
    "neg": Ratio.negated,
    "floor": lambda a: Ratio(a.top // a.bottom),
    "cast": lambda a: a,
}


def fold_ratios(op: Op, dtype: str, operands: Sequence[Array], assumptions: Assumptions) -> Array | None:
    """Compute an array of `Ratio` for a float result, and of sizes for a cast back to integers.

    None if it is not exact.
    """

    def small(ratio: Ratio) -> Ratio:
        if not (assumptions.at_most(ratio.top, _EXACT_BELOW) and assumptions.at_most(-_EXACT_BELOW, ratio.top)):
            raise _Inexact
        return ratio

    def truncated(ratio: Ratio) -> Size:
        return ratio.top // ratio.bottom if assumptions.at_most(0, ratio.top) else -(-ratio.top // ratio.bottom)

    if dtype not in ("float32", "float64", "int32", "int64") or any(map(names_in, op.attrs.values())):
        return None
    try:
        ratios = [_each(Ratio.of, operand) for operand in operands]
        if not is_float(dtype):
            return sizes_array(_each(truncated, ratios[0]), dtype) if op.kind == "cast" else None
        if op.kind in _ARITHMETIC:
            return _each(small, _each(_ARITHMETIC[op.kind], *ratios))
        move = PRIMITIVES[op.kind].evaluate
        return np.asarray(move(op.attrs, *ratios)) if move and op.kind in _MOVING else None
    except _Inexact:
        return None


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
