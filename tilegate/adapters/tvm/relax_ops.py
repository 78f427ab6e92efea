"""What Relax's ops compute, in our IR. This shares nothing with TVM, and so can convict its lowering.

A function takes an op's operands by position and its attributes by name. It refuses an attribute that it lacks.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from tilegate.adapters.recordings.translation import Result, Table
from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops import activations, arithmetic, convolutions, indexing, linear, maths, pools, shapes
from tilegate.frontends.onnx.ops.quantisation import to_grid
from tilegate.ir.dtypes import is_float
from tilegate.ops.primitive import require
from tilegate.ops.reductions import neutral

RELAX = Table()

Axes = Sequence[int] | None


def op(*names: str) -> Callable[[Any], Any]:
    return RELAX.op(*(f"relax.{name}" for name in names))


def _plain(function: Callable[..., Tensor], *names: str) -> None:
    """Register an op that needs nothing of its result's type."""
    op(*names)(lambda result, *operands, **attributes: function(*operands, **attributes))


def _primitive(kind: str, *names: str) -> None:
    _plain(lambda x, *others: x.apply(kind, *others), *names)


for _name in ("abs", "floor", "round", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "atan", "add"):
    _primitive(_name, _name)
for _name in ("and", "or", "xor", "not"):
    _primitive(_name, f"bitwise_{_name}")
_primitive("neg", "negative")
_primitive("sub", "subtract")
_primitive("mul", "multiply")
_primitive("div", "divide")
_primitive("pow", "power")
_primitive("max", "maximum")
_primitive("min", "minimum")
_primitive("eq", "equal")
_primitive("lt", "less")
_primitive("le", "less_equal")
_plain(lambda a, b: a > b, "greater")
_plain(lambda a, b: a >= b, "greater_equal")
_plain(lambda a, b: ~a.eq(b), "not_equal")
_plain(lambda x: ~x.cast("bool"), "logical_not")
_plain(lambda a, b: a.cast("bool") & b.cast("bool"), "logical_and")
_plain(lambda a, b: a.cast("bool") | b.cast("bool"), "logical_or")
_plain(lambda x: x * x, "square")
_plain(lambda x: 1 / x.apply("sqrt"), "rsqrt")
_plain(lambda x: -(-x).apply("floor"), "ceil")
_plain(lambda a, b, c: a * b + c, "ewise_fma")
_plain(lambda x, low, high: x.min(high).max(low), "clip")
_plain(lambda condition, a, b: condition.select(a, b), "where")
_plain(lambda x, dtype: x.cast(dtype), "astype")
_plain(maths.is_nan, "isnan")
_plain(arithmetic.is_inf, "isinf")
_plain(arithmetic.sign, "sign")
_plain(activations.sigmoid, "sigmoid")
_plain(activations.relu, "nn.relu")
_plain(activations.leaky_relu, "nn.leakyrelu")
_plain(activations.gelu, "nn.gelu")
_plain(activations.selu, "nn.selu")
_plain(activations.swish, "nn.silu")
_plain(lambda x: activations.gelu(x, approximate="tanh"), "nn.gelu_tanh")
_plain(lambda x, slope, axis: activations.prelu(x, slope.along(x.axis(axis), x.rank)), "nn.prelu")
_plain(lambda x, axis: activations.softmax_over(x, [x.axis(axis)]), "nn.softmax")


@op("floor_divide")
def floor_divide(result: Result, a: Tensor, b: Tensor) -> Tensor:
    return (a / b).apply("floor") if is_float(a.dtype) else (a - maths.modulo(a, b)) / b


@op("nn.softplus")
def softplus(result: Result, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return (x * beta > threshold).select(x, activations.softplus(x * beta) / beta)


@op("nn.log_softmax")
def log_softmax(result: Result, x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.reduce("max", [axis])
    return shifted - shifted.apply("exp").reduce("add", [axis]).apply("log")


def _per_channel(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter.reshape(()) if set(parameter.shape) <= {1} else parameter.along(x.axis(axis), x.rank)


@op("quantize")
def quantize(result: Result, x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, out_dtype: str) -> Tensor:
    return to_grid(x / _per_channel(scale, x, axis), _per_channel(zero, x, axis), out_dtype)


@op("dequantize")
def dequantize(result: Result, x: Tensor, scale: Tensor, zero: Tensor, *, axis: int, out_dtype: str) -> Tensor:
    require(not is_float(x.dtype), "it reads floats")
    steps = x.cast("int32") - _per_channel(zero, x, axis).cast("int32")
    return steps.cast("float32") * _per_channel(scale, x, axis).cast("float32")


# New tensors, and moves.

op("zeros", "zeros_like")(lambda result, like, dtype: result.builder.full(result.shape, 0, result.dtype))
op("ones", "ones_like")(lambda result, like, dtype: result.builder.full(result.shape, 1, result.dtype))
op("full", "full_like")(lambda result, like, value, dtype: value.broadcast(result.shape))
op("arange")(lambda result, start, end, step, dtype: result.builder.iota(result.shape).cast(dtype) * step + start)
op("flatten", "nn.batch_flatten")(lambda result, x: x.reshape(result.shape))
op("squeeze", "expand_dims")(lambda result, x, axis: x.reshape(result.shape))
_plain(lambda x, shape: x.reshape(shape), "reshape")
_plain(lambda x, shape: x.broadcast(shape), "broadcast_to")
_plain(lambda x, axes: x.transpose(reversed(range(x.rank)) if axes is None else map(x.axis, axes)), "permute_dims")
_plain(lambda x, index_map, pad_value: x.transpose(index_map), "layout_transform")
_plain(lambda x, axis: x.flip(axis), "flip")
_plain(lambda parts, axis: shapes.concat(*parts, axis=axis), "concat")
_plain(lambda parts, axis: shapes.concat(*(part.unsqueeze(axis) for part in parts), axis=axis), "stack")
_plain(indexing.gather_elements, "gather_elements")
_plain(lambda x, k: (maths.positions(x, -1) - maths.positions(x, -2) <= k).select(x, 0), "tril")
_plain(lambda x, k: (maths.positions(x, -1) - maths.positions(x, -2) >= k).select(x, 0), "triu")


@op("strided_slice")
def strided_slice(
    result: Result, x: Tensor, axes: Any, begin: Any, end: Any, strides: Any = None, *, assume_inbound: bool
) -> Tensor:
    return shapes.slice_(x, begin, end, axes, strides)


@op("split")
def split(result: Result, x: Tensor, *, indices_or_sections: Sequence[int] | int, axis: int) -> list[Tensor]:
    length, cuts = x.builder.assumptions.static(x.shape[axis]), indices_or_sections
    if isinstance(cuts, int):
        cuts = [math.ceil(length / cuts) * k for k in range(1, cuts)]
    return [shapes.slice_(x, [start], [end], [axis]) for start, end in pairwise([0, *cuts, length])]


@op("take")
def take(result: Result, x: Tensor, index: Tensor | int, *, axis: int | None, mode: str) -> Tensor:
    maths.require_one_of(mode, "mode", "fast", "wrap", "clip")
    index = index.cast("int64") if isinstance(index, Tensor) else result.builder.full((), index, "int64")
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    if mode != "fast":
        index = maths.modulo(index, x.shape[axis]) if mode == "wrap" else maths.clamp(index, 0, x.shape[axis] - 1)
    elif not result.builder.constants.is_constant(index):
        index = (index < 0).select(x.shape[axis], index)  # out of range, as it is for TVM: no probe may go there
    return maths.take(x, index, axis)


@op("tile")
def tile(result: Result, x: Tensor, *, repeats: Sequence[int]) -> Tensor:
    x = x.ranked(len(repeats))
    return shapes.tile(x, result.builder.sizes([*[1] * (x.rank - len(repeats)), *repeats]))


@op("repeat")
def repeat(result: Result, x: Tensor, *, repeats: int, axis: int | None) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    return x.unsqueeze(axis + 1).broadcast([*x.shape[: axis + 1], repeats, *x.shape[axis + 1 :]]).reshape(result.shape)


@op("nn.pad")
def pad(result: Result, x: Tensor, *, pad_width: Sequence[int], pad_value: float, pad_mode: str) -> Tensor:
    mode = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}[pad_mode]
    return shapes.pad(x, [*pad_width[::2], *pad_width[1::2]], pad_value, mode=mode)


# Reductions, norms and products.


def _variance(x: Tensor, axes: Sequence[int]) -> Tensor:
    deviations = x - maths.mean(x, axes)
    return maths.mean(deviations * deviations, axes)


def _reduction(name: str, reducer: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @op(name)
    def reduce(result: Result, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
        return reducer(x, range(x.rank) if axis is None else axis).reshape(result.shape)


_reduction("sum", lambda x, axes: x.reduce("add", axes))
_reduction("prod", lambda x, axes: x.reduce("mul", axes))
_reduction("max", lambda x, axes: x.reduce("max", axes))
_reduction("min", lambda x, axes: x.reduce("min", axes))
_reduction("mean", maths.mean)
_reduction("variance", _variance)
_reduction("std", lambda x, axes: _variance(x, axes).apply("sqrt"))


def _position(combine: str) -> None:
    @op(f"arg{combine}")
    def position(result: Result, x: Tensor, *, axis: int | None, keepdims: bool) -> Tensor:
        return maths.arg_extreme(x.flatten() if axis is None else x, combine, axis or 0).reshape(result.shape)


_position("max")
_position("min")


@op("cumsum")
def cumulative_sum(result: Result, x: Tensor, *, axis: int | None, dtype: str | None, exclusive: bool) -> Tensor:
    require(not exclusive, "it is exclusive")
    return (x.flatten() if axis is None else x).cast(result.dtype).scan("add", axis or 0)


def _spread(values: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Shape values for these axes, which must be in order, to broadcast against `x`."""
    axes = [x.axis(axis) for axis in axes]
    require(axes == sorted(axes), "its axes are out of order")
    return values.reshape(size if axis in axes else 1 for axis, size in enumerate(x.shape))


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return (x - maths.mean(x, axes)) / (_variance(x, axes) + epsilon).apply("sqrt")


def _affine(x: Tensor, gamma: Tensor, beta: Tensor, axes: Sequence[int], *, center: bool, scale: bool) -> Tensor:
    x = x * _spread(gamma, x, axes) if scale else x
    return x + _spread(beta, x, axes) if center else x


@op("nn.layer_norm")
def layer_norm(
    result: Result, x: Tensor, gamma: Tensor, beta: Tensor, *, axes: Sequence[int], epsilon: float, **flags: bool
) -> Tensor:
    return _affine(_standardised(x, axes, epsilon), gamma, beta, axes, **flags)


@op("nn.rms_norm")
def rms_norm(result: Result, x: Tensor, weight: Tensor, *, axes: Sequence[int], epsilon: float) -> Tensor:
    return x / (maths.mean(x * x, axes) + epsilon).apply("sqrt") * _spread(weight, x, axes)


@op("nn.instance_norm")
def instance_norm(
    result: Result,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    channel_axis: int,
    axes: Any,
    epsilon: float,
    **flags: bool,
) -> Tensor:
    return _affine(_standardised(x, axes, epsilon), gamma, beta, [channel_axis], **flags)


@op("nn.group_norm")
def group_norm(
    result: Result,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float,
    **flags: bool,
) -> Tensor:
    channel = x.axis(channel_axis)
    grouped = x.unflatten(channel, [num_groups, x.shape[channel] // num_groups])
    within = [channel + 1, *(x.axis(axis) + (x.axis(axis) > channel) for axis in axes)]
    return _affine(_standardised(grouped, within, epsilon).reshape(x.shape), gamma, beta, [channel], **flags)


@op("nn.batch_norm")
def batch_norm(
    result: Result,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    axis: int,
    epsilon: float,
    momentum: float,
    training: bool,
    **flags: bool,
) -> Tensor:
    if training:
        normal = _standardised(x, [each for each in range(x.rank) if each != x.axis(axis)], epsilon)
    else:
        normal = (x - _spread(mean, x, [axis])) / (_spread(variance, x, [axis]) + epsilon).apply("sqrt")
    return _affine(normal, gamma, beta, [axis], **flags)


op("matmul")(lambda result, a, b, out_dtype: linear.matmul(a.cast(result.dtype), b.cast(result.dtype)))
_plain(lambda operands, subscripts: linear.einsum(*operands, equation=subscripts), "einsum")


# Windows. A layout is a string with a letter for each axis.


def _relaid(x: Tensor, layout: str, wanted: str) -> Tensor:
    require(sorted(layout) == sorted(wanted), f"its layout is {layout}")
    return x.transpose(map(layout.index, wanted))


def _spatial(x: Tensor) -> str:
    return "DHW"[5 - x.rank :]


def _pads(padding: Sequence[int], x: Tensor) -> Sequence[int]:
    require(len(padding) == 2 * (x.rank - 2), "its padding is not given for each end of each axis")
    return padding


@op("nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose")
def convolution(
    result: Result,
    x: Tensor,
    weights: Tensor,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    out_dtype: str | None,
    output_padding: Sequence[int] | None = None,  # only a transposed one has it
) -> Tensor:
    usual, geometry = f"NC{_spatial(x)}", dict[str, Any](strides=strides, dilations=dilation, pads=_pads(padding, x))
    x = _relaid(x, data_layout, usual).cast(result.dtype)
    weights = _relaid(weights, kernel_layout, ("OI" if output_padding is None else "IO") + usual[2:]).cast(result.dtype)
    if output_padding is None:
        return _relaid(convolutions.conv(x, weights, group=groups, **geometry), usual, out_layout)
    made = convolutions.conv_transpose(x, weights, group=groups, output_padding=output_padding, **geometry)
    return _relaid(made, usual, out_layout)


def _pool(pooled: Callable[[Tensor, bool, bool, dict[str, Any]], Tensor], name: str) -> None:
    @op(*(f"nn.{name}{rank}d" for rank in (1, 2, 3)))
    def pool(
        result: Result,
        x: Tensor,
        *,
        pool_size: Sequence[int],
        strides: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        layout: str,
        out_layout: str,
    ) -> Tensor:
        usual = f"NC{_spatial(x)}"
        geometry = {"kernel_shape": pool_size, "strides": strides, "dilations": dilation, "pads": _pads(padding, x)}
        return _relaid(pooled(_relaid(x, layout, usual), ceil_mode, count_include_pad, geometry), usual, out_layout)


def _greatest(x: Tensor, ceil_mode: bool, counts_padding: bool, geometry: dict[str, Any]) -> Tensor:
    windows = pools.pool_windows(x, ceil_mode, geometry)
    return windows.unwrap(windows.reduce(windows.pad(x, neutral("max", x.dtype)), "max"))


def _average(x: Tensor, ceil_mode: bool, counts_padding: bool, geometry: dict[str, Any]) -> Tensor:
    require(not (ceil_mode and counts_padding), "whether its overhang counts as padding is open")
    return pools.average_pool(x, ceil_mode=ceil_mode, count_include_pad=counts_padding, **geometry)


_pool(_greatest, "max_pool")
_pool(_average, "avg_pool")


@op("nn.adaptive_avg_pool1d", "nn.adaptive_avg_pool2d", "nn.adaptive_avg_pool3d")
def adaptive_pool(result: Result, x: Tensor, *, output_size: Axes, layout: str, out_layout: str) -> Tensor:
    x = _relaid(x, layout, usual := f"NC{_spatial(x)}")
    for axis, count in enumerate(output_size or (), 2):
        length = x.builder.assumptions.static(x.shape[axis])
        spans = [(k * length // count, math.ceil((k + 1) * length / count)) for k in range(count)]
        x = x.builder.concat([maths.mean(x.slice(axis, start, end - start), [axis]) for start, end in spans], axis)
    return _relaid(x, usual, out_layout)


@op("image.resize2d")
def resize(
    result: Result, x: Tensor, size: Sequence[int], *, layout: str, method: str, roi: Any, **attributes: Any
) -> Tensor:
    """Only nearest neighbours at whole multiples, and plain interpolation, where every framework agrees."""
    x, how = _relaid(x, layout, "NCHW"), attributes["coordinate_transformation_mode"]
    for axis, count in enumerate(size, 2):
        length = x.builder.assumptions.static(x.shape[axis])
        if method == "nearest_neighbor":
            is_plain = (how, attributes["rounding_method"]) == ("asymmetric", "floor") and count % length == 0
            require(is_plain, "it rounds coordinates")
            x = maths.take(x, x.builder.iota([count]) / (count // length), axis)
        else:
            require(method == "linear" and how == "half_pixel" and count == 2 * length, f"it is {method}, by {how}")
            x = _doubled(x, axis, length)
    return _relaid(x, "NCHW", layout)


def _doubled(x: Tensor, axis: int, length: int) -> Tensor:
    position = x.builder.iota([2 * length])
    neighbour = maths.clamp(position / 2 + position.apply("rem", 2) * 2 - 1, 0, length - 1)
    return maths.take(x, position / 2, axis) * 0.75 + maths.take(x, neighbour, axis) * 0.25
