"""Pieces that several families are made of."""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import constant_scalar
from tilegate.ir import Size
from tilegate.ir.dtypes import DTYPES, is_float
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require

P = ParamSpec("P")
R = TypeVar("R")


def widened(x: Tensor) -> Tensor:
    return x.cast("float32") if is_float(x.dtype) and DTYPES[x.dtype].bits < 32 else x


def in_float32(function: Callable[P, R]) -> Callable[P, R]:
    """Compute on narrow floats in float32, and round once, to the type of the first operand."""

    def wide(value: Any) -> Any:
        return widened(value) if isinstance(value, Tensor) else value

    @wraps(function)
    def wrapper(*operands: Any, **attributes: Any) -> Any:
        def narrow(value: Any) -> Any:
            floating = isinstance(value, Tensor) and is_float(value.dtype) and is_float(operands[0].dtype)
            return value.cast(operands[0].dtype) if floating else value

        result = function(*map(wide, operands), **attributes)
        return tuple(map(narrow, result)) if isinstance(result, tuple) else narrow(result)

    return wrapper


def require_one_of(value: object, name: str, *allowed: object) -> None:
    require(value in allowed, f"its {name} is {value!r}, not one of {', '.join(map(repr, allowed))}")


def like(x: Tensor, value: float | Size) -> Tensor:
    """Make a number a scalar of the tensor's dtype."""
    return x.builder.full((), value, x.dtype)


def positions(x: Tensor, axis: int, dtype: str = "int64") -> Tensor:
    """Make the indices of one axis, shaped to broadcast against the tensor."""
    axis = x.axis(axis)
    return x.builder.iota([size if k == axis else 1 for k, size in enumerate(x.shape)], axis, dtype)


def is_nan(x: Tensor) -> Tensor:
    return ~x.eq(x)


def clamp(x: Tensor, low: Tensor | float | Size, high: Tensor | float | Size) -> Tensor:
    return x.max(low).min(high)


def modulo(a: Tensor, b: Tensor | Size) -> Tensor:
    """Take the remainder that has the divisor's sign."""
    b = b if isinstance(b, Tensor) else like(a, b)
    rest = a.apply("rem", b)
    return (~rest.eq(0) & (rest < 0).apply("xor", b < 0)).select(rest + b, rest)


def plus(x: Tensor, *optional: Tensor | None) -> Tensor:
    """Add those that are given, in the first one's dtype."""
    for other in optional:
        x = x if other is None else x + other.cast(x.dtype)
    return x


def mean(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = {x.axis(axis) for axis in axes}
    return x.reduce("add", axes) / product(x.shape[axis] for axis in axes)


def log1p(x: Tensor) -> Tensor:
    """Compute `log(1 + x)`, with a quotient that makes up for what rounding `1 + x` lost."""
    rounded = x + 1
    is_x = rounded.eq(1) | x.eq(math.inf)
    rounded = is_x.select(2, rounded)  # so that the result which is not taken is not 0 / 0
    return is_x.select(x, rounded.apply("log") * (x / (rounded - 1)))


def expm1(x: Tensor) -> Tensor:
    """Compute `exp(x) - 1`, through `tanh` where the difference would cancel."""
    near = x.apply("abs") < 1
    half = (near.select(x, 0) * 0.5).apply("tanh")
    return near.select(2 * half / (1 - half), x.apply("exp") - 1)


def nonzero(divisor: Tensor) -> Tensor:
    """Put 1 in place of each 0, for a quotient that is not taken there."""
    return divisor.eq(0).select(1, divisor)


def power(x: Tensor, exponent: float) -> Tensor:
    """Raise to a power. Small whole ones become products, which are faster and round better."""
    if exponent == 0.5 and is_float(x.dtype):
        return x.apply("sqrt")
    if exponent in (1, 2, 3, 4):
        return x if exponent == 1 else power(x, exponent - 1) * x
    return x.apply("pow", exponent)


def pad_with(x: Tensor, low: Iterable[Size], high: Iterable[Size], value: Tensor | float) -> Tensor:
    """Pad with a value that may be known only at run time. Negative amounts crop."""
    assumptions, low, high = x.builder.assumptions, list(low), list(high)
    before, after = ([assumptions.maximum(amount, 0) for amount in end] for end in (low, high))
    known = constant_scalar(value) if isinstance(value, Tensor) else value
    padded = x.pad(before, after, 0 if known is None else known)
    if isinstance(value, Tensor) and known is None and padded is not x:
        padded = x.builder.full(x.shape, True, "bool").pad(before, after, False).select(padded, value.reshape(()))
    for axis, size in enumerate(x.shape):
        kept = low[axis] + size + high[axis]
        require(assumptions.at_most(0, kept), f"it crops more than all of axis {axis}")
        padded = padded.slice(axis, before[axis] - low[axis], kept)
    return padded


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Index one axis as numpy's `take` does: the axes of the indices replace `axis`."""
    axis = x.axis(axis)
    if not indices.rank:
        return take(x, indices.reshape([1]), axis).squeeze(axis)
    table = x.unflatten(axis, [*[1] * (indices.rank - 1), x.shape[axis]])
    return table.gather(indices.along(axis, table.rank), axis + indices.rank - 1)


def first_where(chosen: Tensor, axis: int, last: bool = False) -> Tensor:
    """Find the index of the first true element along an axis, which is kept."""
    index = positions(chosen, axis)
    if last:
        return chosen.select(index, -1).reduce("max", [axis])
    return chosen.select(index, chosen.shape[axis]).reduce("min", [axis])


def arg_extreme(x: Tensor, combine: str, axis: int, last: bool = False) -> Tensor:
    """Find the index of the greatest or least element. A NaN is the extreme, as in numpy."""
    chosen = x.eq(x.reduce(combine, [axis]))
    return first_where(chosen | is_nan(x) if is_float(x.dtype) else chosen, axis, last)
