"""Reductions, running totals and selection by rank."""

import math
from collections.abc import Callable

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Ints, integer, ints, size
from tilegate.frontends.onnx.ops.maths import arg_extreme, first_where, in_float32, is_nan, mean, pad_with, positions
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.dtypes import is_float
from tilegate.ops.primitive import require
from tilegate.ops.reductions import neutral

Reducer = Callable[[Tensor, list[int]], Tensor]


def _reduction(name: str, reducer: Reducer, fractional: bool = False) -> None:
    """Register a reduction. `reducer` keeps the axes, and a `fractional` one works on integers as floats."""

    @op(name)
    def reduce(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = sorted({x.axis(axis) for axis in ([] if axes is None else ints(axes))})
        chosen = chosen or ([] if noop_with_empty_axes else list(range(x.rank)))
        result = reducer(x.cast("float64") if fractional and not is_float(x.dtype) else x, chosen).cast(x.dtype)
        return result.reshape([each for axis, each in enumerate(result.shape) if keepdims or axis not in chosen])


def _log_sum_exp(x: Tensor, axes: list[int]) -> Tensor:
    peak = x.reduce("max", axes)
    shift = (peak.apply("abs") < math.inf).select(peak, 0)  # infinity less infinity would be NaN
    return (x - shift).apply("exp").reduce("add", axes).apply("log") + shift


_reduction("ReduceSum", lambda x, axes: x.reduce("add", axes))
_reduction("ReduceProd", lambda x, axes: x.reduce("mul", axes))
_reduction("ReduceMin", lambda x, axes: x.reduce("min", axes))
_reduction("ReduceMax", lambda x, axes: x.reduce("max", axes))
_reduction("ReduceMean", in_float32(lambda x, axes: mean(x.cast("int64") if x.dtype == "int32" else x, axes)))
_reduction("ReduceL1", lambda x, axes: x.apply("abs").reduce("add", axes))
_reduction("ReduceSumSquare", in_float32(lambda x, axes: (x * x).reduce("add", axes)))
_reduction("ReduceL2", in_float32(lambda x, axes: (x * x).reduce("add", axes).apply("sqrt")), fractional=True)
_reduction("ReduceLogSum", in_float32(lambda x, axes: x.reduce("add", axes).apply("log")), fractional=True)
_reduction("ReduceLogSumExp", in_float32(_log_sum_exp), fractional=True)


def _arg(name: str, combine: str) -> None:
    @op(name)
    def arg(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        require(x.shape[x.axis(axis)] != 0, "its axis is empty")
        index = arg_extreme(x, combine, axis, bool(select_last_index))
        return index if keepdims else index.squeeze(axis)


_arg("ArgMax", "max")
_arg("ArgMin", "min")


def _cumulative(name: str, combine: str) -> None:
    @op(name)
    def cumulative(x: Tensor, along: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = x.axis(integer(along))
        x = x.flip(axis) if reverse else x
        if exclusive and x.shape[axis] != 0:
            shift = [int(each == axis) for each in range(x.rank)]
            x = pad_with(x, shift, [0] * x.rank, neutral(combine, x.dtype)).slice(axis, 0, x.shape[axis])
        return x.scan(combine, axis).flip(axis) if reverse else x.scan(combine, axis)


_cumulative("CumSum", "add")
_cumulative("CumProd", "mul")


@op("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """Pick the best `k` elements, one a trip. Of equal ones, the first ranks first."""
    builder, axis, count = x.builder, x.axis(axis), size(k)
    fits = builder.assumptions.at_most(0, count) and builder.assumptions.at_most(count, x.shape[axis])
    require(fits, f"it asks for {count} of {x.shape[axis]} elements")
    keys = _ordered_keys(x) if largest else ~_ordered_keys(x)

    def pick(trip: Size, last: list[Tensor]) -> list[Tensor]:
        left = (keys < last[0]) | (keys.eq(last[0]) & (positions(x, axis) > last[1]))
        key = left.select(keys, neutral("max", keys.dtype)).reduce("max", [axis])
        index = first_where(left & keys.eq(key), axis)
        return [key, index, index.squeeze(axis)]

    shape = [1 if other == axis else each for other, each in enumerate(x.shape)]
    start = [builder.full(shape, neutral("min", keys.dtype), keys.dtype), builder.full(shape, -1, "int64")]
    indices = builder.loop(start, pick, count)[2].move(0, axis)
    return x.gather(indices, axis), indices


def _ordered_keys(x: Tensor) -> Tensor:
    """Map the elements to integers in the same order, with NaN the greatest, so that each has a rank."""
    if not is_float(x.dtype):
        return x
    wide, integers = ("float64", "int64") if x.dtype == "float64" else ("float32", "int32")
    size = x.cast(wide).apply("abs").bitcast(integers)
    return is_nan(x).select(neutral("min", integers), (x < 0).select(-size, size))
