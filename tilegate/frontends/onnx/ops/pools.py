"""Pools, as reductions over windows."""

from dataclasses import replace
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node, sizes
from tilegate.frontends.onnx.ops.maths import in_float32, is_nan, mean, power
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.sizes import product
from tilegate.ops.reductions import neutral


def pool_windows(x: Tensor, ceil_mode: int, geometry: dict[str, Any]) -> Windows:
    windows = Windows.over(x.shape[2:], **geometry)
    return windows.rounded_up() if ceil_mode and not geometry.get("auto_pad", "").startswith("SAME") else windows


@op("MaxPool")
def max_pool(
    x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, node: Node, **geometry: Any
) -> tuple[Tensor, ...]:
    windows = pool_windows(x, ceil_mode, geometry)
    taps, kernel = windows.taps(windows.pad(x, neutral("max", x.dtype))), range(windows.rank)
    peaks = taps.reduce("max", kernel)
    if not node.wants(1):
        return (windows.unwrap(peaks),)
    total = product(x.shape)
    numbered = x.builder.iota([total])
    places = windows.taps(windows.pad(numbered.reshape(x.shape), neutral("min", "int64")))
    first = (taps.eq(peaks) | is_nan(taps)).select(places, total).reduce("min", kernel)
    if storage_order:
        by_columns = numbered.reshape([*x.shape[:2], *x.shape[:1:-1]]).transpose([0, 1, *range(x.rank - 1, 1, -1)])
        first = by_columns.flatten().ranked(first.rank).gather(first, -1)
    return windows.unwrap(peaks), windows.unwrap(first)


@op("AveragePool")
@in_float32
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    declared, windows = pool_windows(x, 0, geometry), pool_windows(x, ceil_mode, geometry)
    totals = windows.reduce(windows.pad(x, 0), "add")
    counted, rest = x.builder.full([1, 1, *x.shape[2:]], 1, x.dtype), windows
    if count_include_pad:
        # Whether the overhang of `ceil_mode` counts as padding is in dispute. PyTorch says no, and has no dilated
        # pools. ONNX's test cases say yes, and raise the question only for dilated ones.
        included = windows if max(windows.dilations) > 1 else declared
        overhang = [whole - part for whole, part in zip(windows.high, included.high, strict=True)]
        counted, rest = included.pad(counted, 1), replace(windows, low=[0] * windows.rank, high=overhang)
    if all(amount == 0 for amount in (*rest.low, *rest.high)):
        return windows.unwrap(totals / product(windows.kernel))
    return windows.unwrap(totals / rest.reduce(rest.pad(counted, 0), "add"))


@op("LpPool")
@in_float32
def lp_pool(x: Tensor, *, p: int = 2, ceil_mode: int = 0, **geometry: Any) -> Tensor:
    windows = pool_windows(x, ceil_mode, geometry)
    return windows.unwrap(power(windows.reduce(windows.pad(power(x.apply("abs"), p), 0), "add"), 1 / p))


@op("GlobalAveragePool")
@in_float32
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.reduce("max", range(2, x.rank))


@op("GlobalLpPool")
@in_float32
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return power(power(x.apply("abs"), p).reduce("add", range(2, x.rank)), 1 / p)


@op("MaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **geometry: Any) -> Tensor:
    windows = Windows.over(x.shape[2:], **geometry)
    axes = zip(x.shape[2:], windows.strides, windows.kernel, windows.low, windows.high, strict=True)
    shape: list[Size] = [*x.shape[:2], *((n - 1) * stride + k - low - high for n, stride, k, low, high in axes)]
    if output_shape is not None:
        shape = sizes(output_shape)
    return x.builder.full([product(shape)], 0, x.dtype).scatter(indices.flatten(), x.flatten(), 0).reshape(shape)
