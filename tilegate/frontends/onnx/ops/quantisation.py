"""Quantised graphs, in both styles: quantise and dequantise around float ops, and integer ops."""

from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.casts import convert
from tilegate.frontends.onnx.ops.convolutions import Convolution
from tilegate.frontends.onnx.ops.linear import as_matrices, without_added_axes
from tilegate.frontends.onnx.ops.maths import clamp, take, widened
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir.dtypes import is_float, limits
from tilegate.ir.sizes import product


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Shape a scale or a zero point to broadcast against `x`. It is for all of `x`, an axis, or blocks of one."""
    if product(parameter.shape) == 1:
        return parameter.reshape(())
    if not block_size:
        return parameter.along(x.axis(axis), x.rank)
    return take(parameter, x.builder.iota([x.shape[x.axis(axis)]]) / block_size, axis)


def _nonzero(zero_point: Tensor | None) -> Tensor | None:
    if zero_point is None or not zero_point.builder.constants.is_constant(zero_point):
        return zero_point
    return zero_point if zero_point.builder.constants.value(zero_point).astype(bool).any() else None


def to_grid(steps: Tensor, zero_point: Tensor | None, dtype: str) -> Tensor:
    """Round to the nearest even integer, then shift and saturate."""
    rounded = widened(steps).apply("round")
    if (shift := _nonzero(zero_point)) is not None:
        rounded = rounded + shift.cast(rounded.dtype)
    return clamp(rounded, *limits(dtype)).cast(dtype)


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero_point.dtype if zero_point is not None else dtype_of(output_dtype) if output_dtype else "uint8"
    natural = scale.dtype if scale.dtype in ("float16", "bfloat16") else "float32"
    working = dtype_of(precision) if precision else natural
    steps = widened(x.cast(working) / _spread(scale, x, axis, block_size).cast(working))
    shift = None if zero_point is None or _nonzero(zero_point) is None else _spread(zero_point, x, axis, block_size)
    if is_float(dtype):
        return convert(steps if shift is None else steps + shift.cast(steps.dtype), dtype, bool(saturate))
    return to_grid(steps, shift, dtype)


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x.cast("float32")
    if (shift := _nonzero(zero_point)) is not None:
        steps = steps - _spread(shift, x, axis, block_size).cast("float32")
    scaled = steps * _spread(scale, x, axis, block_size).cast("float32")
    return scaled.cast(dtype_of(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.reduce("min", range(x.rank)).min(0), x.reduce("max", range(x.rank)).max(0)
    scale = high.eq(low).select(1, (high - low) / 255)
    zero_point = to_grid(-low / scale, None, "uint8")
    return to_grid(x / scale, zero_point, "uint8"), scale.reshape(()), zero_point.reshape(())


def integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None, batch: int, contract: int
) -> Tensor:
    """Compute `(a − a_zero) × (b − b_zero)`, multiplied out so that the cube still gets 8-bit operands.

    The zero points broadcast against the result.
    """
    result = a.matmul(b, batch, contract)
    a_zero, b_zero = _nonzero(a_zero), _nonzero(b_zero)
    split = a.rank - contract
    if a_zero is not None:
        sums = b.cast("int32").reduce("add", range(batch, batch + contract))
        sums = sums.reshape([*b.shape[:batch], *[1] * (split - batch), *b.shape[batch + contract :]])
        result = result - a_zero.cast("int32") * sums
    if b_zero is not None:
        sums = a.cast("int32").reduce("add", range(split, a.rank))
        sums = sums.reshape([*a.shape[:split], *[1] * (result.rank - split)])
        if a_zero is not None:
            sums = sums - a_zero.cast("int32") * product(a.shape[split:])
        result = result - b_zero.cast("int32") * sums
    return result


def _per_row(parameter: Tensor) -> Tensor:
    if product(parameter.shape) == 1:
        return parameter.reshape(())
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    left, right, batch = as_matrices(a, b)
    result = integer_product(left, right, None if a_zero is None else _per_row(a_zero), b_zero, batch, 1)
    return without_added_axes(result, a, b)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    if is_float(a.dtype):
        left, right = (x.cast("float32") - shift.cast("float32") for x, shift in ((a, _per_row(a_zero)), (b, b_zero)))
        sums = without_added_axes(Tensor.matmul(*as_matrices(left, right)), a, b)
    else:
        sums = matmul_integer(a, b, a_zero, b_zero).cast("float32")
    steps = sums * (widened(_per_row(a_scale)) * widened(b_scale) / widened(_per_row(scale)))
    if is_float(zero.dtype):
        return convert(steps + _per_row(zero).cast("float32"), zero.dtype).reshape(sums.shape)
    return to_grid(steps, _per_row(zero), zero.dtype).reshape(sums.shape)


def _convolve(
    x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None, group: int = 1, **geometry: Any
) -> tuple[Convolution, Tensor]:
    # Padding stands for a real 0, which is the zero point.
    conv = Convolution(x, w, Windows.of_weights(x, w, **geometry), group, 0 if x_zero is None else x_zero)
    w_zero, x_zero = (None if each is None else conv.per_channel(each) for each in (w_zero, x_zero))
    return conv, integer_product(conv.weights, conv.patches, w_zero, x_zero, conv.batch, conv.contract)


@op("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    conv, sums = _convolve(x, w, x_zero, w_zero, **attributes)
    return conv.finish(sums)


@op("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    conv, sums = _convolve(x, w, x_zero, w_zero, **attributes)
    sums = sums if bias is None else sums + conv.per_channel(bias)
    steps = sums.cast("float32") * (x_scale.reshape(()) * conv.per_channel(w_scale) / scale.reshape(()))
    return conv.finish(to_grid(steps, zero.reshape(()), zero.dtype))
