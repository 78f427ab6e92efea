"""Pools, as reductions over windows."""

from collections.abc import Mapping
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.windows import patches, windows_over
from tilegate.ops.reductions import neutral

Options = Mapping[str, Any]
_KERNEL_AXES = (0, 1)


def _windows(x: Tensor, options: Options) -> Windows:
    kernel, strides = (options["filter_height"], options["filter_width"]), (options["stride_h"], options["stride_w"])
    return windows_over(x.shape[1:-1], kernel, options["padding"], strides)


def _taps(x: Tensor, options: Options, fill: float = 0) -> Tensor:
    """Turn an image into `[*kernel, batch, *positions, channels]`, so that reducing leaves long rows."""
    windows = _windows(x, options)
    padded = x.pad([0, *windows.low, 0], [0, *windows.high, 0], fill)
    return patches(padded, windows).transpose([3, 4, 0, 1, 2, 5])


def _counts(x: Tensor, options: Options, dtype: str) -> Tensor:
    """Count the elements of each window that are not padding."""
    windows = _windows(x, options)
    if all(amount == 0 for amount in (*windows.low, *windows.high)):
        return x.builder.full((), windows.kernel[0] * windows.kernel[1], dtype)
    return folded(_taps(x.builder.full([1, *x.shape[1:-1], 1], 1, dtype), options).reduce("add", _KERNEL_AXES))


def _image(reduced: Tensor) -> Tensor:
    return reduced.reshape(reduced.shape[len(_KERNEL_AXES) :])


@op("MAX_POOL_2D")
def max_pool(x: Tensor, *, options: Options) -> Tensor:
    return _image(_taps(x, options, neutral("max", x.dtype)).reduce("max", _KERNEL_AXES))


@quantised("MAX_POOL_2D")
def max_pool_quantised(x: Quantised, *, out: Grid, options: Options) -> Tensor:
    return out.saturate(max_pool(x.values, options=options))


@op("AVERAGE_POOL_2D")
def average_pool(x: Tensor, *, options: Options) -> Tensor:
    return _image(_taps(x, options).reduce("add", _KERNEL_AXES) / _counts(x, options, x.dtype))


@quantised("AVERAGE_POOL_2D")
def average_pool_quantised(x: Quantised, *, out: Grid, options: Options) -> Tensor:
    totals = _taps(x.values, options).cast("int32").reduce("add", _KERNEL_AXES)
    counts = _counts(x.values, options, "int32")
    half = folded(counts / 2)
    return _image(out.saturate((totals > 0).select(totals + half, totals - half) / counts))


@op("L2_POOL_2D")
def l2_pool(x: Tensor, *, options: Options) -> Tensor:
    return average_pool(x * x, options=options).apply("sqrt")
