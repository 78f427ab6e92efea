"""Reductions, scans and searches along axes."""

from collections.abc import Sequence

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import integer, ints
from tilegate.frontends.onnx.ops.maths import arg_extreme
from tilegate.frontends.onnx.ops.reductions import top_k as sorted_top
from tilegate.frontends.tflite.fixed_point import decomposed, requantize, rescale
from tilegate.frontends.tflite.fractions import bit_length
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.ir.dtypes import is_float
from tilegate.ir.sizes import product


def _axes(x: Tensor, axes: Tensor) -> list[int]:
    return sorted({x.axis(axis) for axis in ints(axes)}) if x.rank else []


def _kept(reduced: Tensor, axes: Sequence[int], keep_dims: bool) -> Tensor:
    return reduced.reshape([size for axis, size in enumerate(reduced.shape) if keep_dims or axis not in axes])


def _define_reduction(name: str, combine: str, any_grid: bool = False) -> None:
    @op(name, any_grid=any_grid)
    def plain(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return x.reduce(combine, _axes(x, axes), keep_dims)


_define_reduction("SUM", "add")
_define_reduction("REDUCE_PROD", "mul")
_define_reduction("REDUCE_MAX", "max", any_grid=True)
_define_reduction("REDUCE_MIN", "min", any_grid=True)
_define_reduction("REDUCE_ANY", "max")
_define_reduction("REDUCE_ALL", "min")


@quantised("SUM")
def sum_quantised(x: Quantised, axes: Quantised, *, out: Grid, keep_dims: bool = False) -> Tensor:
    chosen = _axes(x.values, axes.values)
    return _kept(rescale(x.centred().reduce("add", chosen), x.scale / out.scale, out), chosen, keep_dims)


@op("MEAN")
def mean(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
    chosen = _axes(x, axes)
    total = (x if is_float(x.dtype) else x.cast("int64")).reduce("add", chosen)
    return _kept((total / product(x.shape[axis] for axis in chosen)).cast(x.dtype), chosen, keep_dims)


@quantised("MEAN")
def mean_quantised(x: Quantised, axes: Quantised, *, out: Grid, keep_dims: bool = False) -> Tensor:
    """Rescale the sum, by a multiplier into which the count has been divided."""
    chosen, builder = _axes(x.values, axes.values), x.values.builder
    count = product(x.values.shape[axis] for axis in chosen)
    multiplier, exponent = map(int, decomposed(x.scale / out.scale))
    counted = builder.full((), count, "int32").max(1)
    shift = folded((bit_length(counted) - 1).min(31 + exponent))
    divided = builder.full((), multiplier, "int64").apply("shl", shift.cast("int64")) / counted.cast("int64")
    total = x.centred().reduce("add", chosen)
    result = requantize(total, folded(divided.cast("int32")), shift + (31 - exponent), "twice", out)
    return _kept(result, chosen, keep_dims)


@op("ARG_MAX", any_grid=True)
def arg_max(x: Tensor, axis: Tensor, *, out: Grid) -> Tensor:
    return arg_extreme(x, "max", integer(axis)).cast(out.dtype).squeeze(integer(axis))


@op("ARG_MIN", any_grid=True)
def arg_min(x: Tensor, axis: Tensor, *, out: Grid) -> Tensor:
    return arg_extreme(x, "min", integer(axis)).cast(out.dtype).squeeze(integer(axis))


@op("TOPK_V2", any_grid=True)
def top_k(x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    values, indices = sorted_top(x, k)
    return values, indices.cast("int32")


@op("CUMSUM")
def cumsum(x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along = x.axis(integer(axis))
    ordered = x.flip(along) if reverse else x
    if exclusive:
        low = [int(each == along) for each in range(x.rank)]
        ordered = ordered.pad(low, [0] * x.rank).slice(along, 0, x.shape[along])
    sums = ordered.scan("add", along)
    return sums.flip(along) if reverse else sums
