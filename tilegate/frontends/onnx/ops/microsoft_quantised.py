"""The ops that ONNX Runtime's quantiser adds to the standard ones."""

from collections.abc import Callable
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.ops.activations import leaky_relu, sigmoid, softmax_over
from tilegate.frontends.onnx.ops.linear import transposed
from tilegate.frontends.onnx.ops.maths import plus, widened
from tilegate.frontends.onnx.ops.pools import average_pool, global_average_pool, pool_windows
from tilegate.frontends.onnx.ops.quantisation import dequantize, dynamic_quantize, matmul_integer, qlinear_conv, to_grid
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require


def _quantized(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: str) -> Tensor:
    return to_grid(x / scale.reshape(()), None if zero is None else zero.reshape(()), dtype)


def _unary(name: str, function: Callable[..., Tensor]) -> None:
    @op(name, domain=MICROSOFT)
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        result = function(dequantize(x.move(-1, 1) if channels_last else x, x_scale, x_zero), **attributes)
        result = _quantized(result, scale, zero, x.dtype)
        return result.move(1, -1) if channels_last else result


def _binary(name: str, kind: str) -> None:
    @op(name, domain=MICROSOFT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        return _quantized(
            dequantize(a, a_scale, a_zero).apply(kind, dequantize(b, b_scale, b_zero)), scale, zero, a.dtype
        )


@op("QLinearConv", domain=MICROSOFT)
def qlinear_conv_in_any_layout(x: Tensor, *others: Any, channels_last: int = 0, **attributes: Any) -> Tensor:
    result = qlinear_conv(x.move(-1, 1) if channels_last else x, *others, **attributes)
    return result.move(1, -1) if channels_last else result


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    axes = [axis] if opset >= 13 else list(range(x.axis(axis), x.rank))
    whole_steps = (1 / scale.reshape(())).apply("floor")  # in 1, which is how ONNX Runtime applies the scale
    return to_grid(softmax_over(dequantize(x, x_scale, x_zero), axes) * whole_steps, zero.reshape(()), x.dtype)


def _average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    """Pool as `AveragePool` does, but that the overhang of `ceil_mode` counts as padding."""
    if not (ceil_mode and count_include_pad):
        return average_pool(x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **geometry)
    windows = pool_windows(x, ceil_mode, geometry)
    return windows.unwrap(windows.reduce(windows.pad(x, 0), "add") / product(windows.kernel))


_unary("QLinearSigmoid", sigmoid)
_unary("QLinearLeakyRelu", leaky_relu)
_unary("QLinearAveragePool", _average_pool)
_unary("QLinearGlobalAveragePool", global_average_pool)
_binary("QLinearAdd", "add")
_binary("QLinearMul", "mul")


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = (dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3))
    return scale.builder.concat([_quantized(part, scale, zero, zero.dtype) for part in parts], axis)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    chosen = condition.select(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _quantized(chosen, scale, zero, a.dtype)


@op("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require((scale is None) == (zero is None), "it needs both y_scale and y_zero_point, or neither")
    sums = matmul_integer(transposed(a, transA), transposed(b, transB), a_zero, b_zero)
    sums, factor = plus(sums, bias).cast("float32"), alpha * a_scale * b_scale
    return sums * factor if scale is None or zero is None else to_grid(sums * (factor / scale), zero, zero.dtype)


# ONNX Runtime's kernel applies that scale to the bias too, so no answer could be confirmed.
_LATE_SCALE = "a bias with an a_scale for each row, or with two scales for each column"


@op("MatMulIntegerToFloat", domain=MICROSOFT, gaps=Gaps(forms=[_LATE_SCALE]))
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if bias is not None and product(a_scale.shape) != 1:
        are_swapped = product(b_scale.shape) == 1 and product(a_scale.shape) == a_scale.shape[-1]
        require(are_swapped, f"tilegate does not support the op with {_LATE_SCALE}")
    result = matmul_integer(a, b, a_zero, b_zero).cast("float32") * (widened(a_scale) * widened(b_scale))
    return plus(result, bias).cast(b_scale.dtype)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, a_scale, b_scale, a_zero, b_zero, bias)
