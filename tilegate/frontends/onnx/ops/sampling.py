"""Ops that read an image at places that are themselves data."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node, integer
from tilegate.frontends.onnx.ops.maths import clamp, in_float32, like, modulo, positions, require_one_of, take, widened
from tilegate.frontends.onnx.ops.resizing import cubic
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.dtypes import is_float
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require

Tap = tuple[Tensor, Tensor | None]  # a whole coordinate, still a float, and its weight


def _taps(place: Tensor, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(place.apply("round"), None)]
    base = place.apply("floor")
    if mode == "linear":
        return [(base, 1 - (place - base)), (base + 1, place - base)]
    return [(base + step, cubic((base + step - place).apply("abs"), -0.75)) for step in (-1, 0, 1, 2)]


def _terms(image: Tensor, extents: Sequence[Size], taps: Sequence[Sequence[Tap]]) -> Iterator[Tensor]:
    """Give the weighted value at each corner. The image's last axis is its flattened extents, and it is 0 outside."""
    for corner in itertools.product(*taps):
        pairs = [(place, extent) for (place, _), extent in zip(corner, extents, strict=True)]
        inside = reduce(Tensor.__and__, ((place >= 0) & (place < extent) for place, extent in pairs))
        offset = image.builder.sizes(0)
        for place, extent in pairs:
            offset = offset * extent + inside.select(place, 0).cast("int64")
        value = inside.select(image.gather(offset, -1), 0)
        yield reduce(Tensor.__mul__, (weight.cast(value.dtype) for _, weight in corner if weight is not None), value)


def _sample(image: Tensor, extents: Sequence[Size], taps: Sequence[Sequence[Tap]]) -> Tensor:
    return reduce(Tensor.__add__, _terms(image, extents, taps))


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    def confined(place: Tensor, extent: Size) -> Tensor:
        if padding_mode == "reflection":
            low, span = (0.0, like(place, extent - 1)) if align_corners else (-0.5, like(place, extent))
            place = span.eq(0).select(0, low + span - (modulo(place - low, 2 * span) - span).apply("abs"))
        return place if padding_mode == "zeros" else clamp(place, 0, extent - 1)

    mode, extents = mode.removeprefix("bi"), x.shape[2:]
    require_one_of(mode, "mode", "nearest", "linear", "cubic")
    require_one_of(padding_mode, "padding_mode", "zeros", "border", "reflection")
    require(grid.rank == x.rank and grid.shape[-1] == len(extents), "its grid does not fit its input")
    points, taps = widened(grid).flatten(1, grid.rank - 1).unsqueeze(1), []
    for axis, extent in enumerate(extents):
        unit = points.at(-1, len(extents) - 1 - axis) + 1
        place = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        if mode == "cubic":  # it confines each tap, where the others confine the point
            taps.append([(confined(whole, extent), weight) for whole, weight in _taps(place, mode)])
        else:
            taps.append(_taps(confined(place, extent), mode))
    image = x if mode == "nearest" else widened(x) if is_float(x.dtype) else x.cast(points.dtype)
    return _sample(image.flatten(2), extents, taps).cast(x.dtype).unflatten(2, grid.shape[1:-1])


@op("DeformConv")
@in_float32
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    windows, builder = Windows.of_weights(x, w, **geometry), x.builder
    (batch, channels), outputs, count = x.shape[:2], offset.shape[2:], product(windows.kernel)
    shifts, taps = offset.reshape([batch, offset_group, 1, count, windows.rank, product(outputs)]), []
    for axis in range(windows.rank):
        within = builder.iota(windows.kernel, axis).reshape([count, 1]) * windows.dilations[axis]
        start = builder.iota(outputs, axis).flatten() * windows.strides[axis] - windows.low[axis]
        taps.append(_taps((start + within).cast(x.dtype) + shifts.at(4, axis), "linear"))
    patches = _sample(
        x.reshape([batch, offset_group, channels // offset_group, 1, product(x.shape[2:])]), x.shape[2:], taps
    )
    if mask is not None:
        patches = patches * mask.reshape([batch, offset_group, 1, count, product(outputs)])
    weights = w.reshape([1, group, w.shape[0] // group, w.shape[1] * count])
    result = weights.matmul(patches.reshape([batch, group, channels // group * count, product(outputs)]), batch=2)
    result = result.reshape([batch, w.shape[0], *outputs])
    return result if bias is None else result + bias.along(1, result.rank)


@op("RoiAlign")
@in_float32
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Node,
) -> Tensor:
    """Pool each region from samples, laid out as `[region, channel, row, sample in row, column, sample in column]`."""
    require_one_of(mode, "mode", "avg", "max")
    centred = coordinate_transformation_mode == "half_pixel" or (
        not coordinate_transformation_mode and node.opset >= 16
    )
    builder, corners, taps, counts = x.builder, rois * spatial_scale - 0.5 * centred, [], []
    for axis, bins, column in ((2, output_height, 1), (4, output_width, 0)):
        start, end = (corners.at(1, each).along(0, 6) for each in (column, column + 2))
        step, extent = (end - start if centred else (end - start).max(1)) / bins, x.shape[axis // 2 + 1]
        count = like(step, sampling_ratio) if sampling_ratio > 0 else -(-step).apply("floor")
        most = sampling_ratio if sampling_ratio > 0 else max(1, integer(count.reduce("max", [0]).max(1).cast("int64")))
        bin_, sample = (builder.iota([n]).cast(x.dtype).along(at, 6) for n, at in ((bins, axis), (most, axis + 1)))
        place = start + bin_ * step + (sample + 0.5) * step / count
        # A sample past a region's own count repeats its first under `max`, and weighs nothing under `avg`.
        if mode == "max":
            place = (sample < count).select(place, start + (bin_ + 0.5 / count) * step)
        counted = (place >= -1) & (place <= extent) & ((sample < count) | (mode == "max"))
        taps.append(_taps(counted.select(clamp(place, 0, extent - 1), -2), "linear"))
        counts.append(count)
    picked = take(x.flatten(2), images, 0).unflatten(2, [1, 1, 1, product(x.shape[2:])])
    if mode == "max":
        return reduce(Tensor.max, _terms(picked, x.shape[2:], taps)).reduce("max", [3, 5], keep=False)
    averages = _sample(picked, x.shape[2:], taps).reduce("add", [3, 5]) / (counts[0] * counts[1]).max(1)
    return averages.squeeze(5).squeeze(3)


@op("MaxRoiPool")
@in_float32
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    scaled = rois * spatial_scale
    corners = (scaled < 0).select(-(0.5 - scaled).apply("floor"), (scaled + 0.5).apply("floor"))
    pooled = take(x, rois.at(1, 0).cast("int64"), 0)
    for axis, bins, column in ((2, pooled_shape[0], 2), (3, pooled_shape[1], 1)):
        pooled = pooled.unsqueeze(axis)
        start, end = (corners.at(1, each).along(0, 5) for each in (column, column + 2))
        step, bin_ = (end - start + 1).max(1) / bins, x.builder.iota([bins]).cast(x.dtype).along(axis, 5)
        place = positions(pooled, axis + 1).cast(x.dtype) - start
        within = (place >= (bin_ * step).apply("floor")) & (place < (bin_ + 1) * step)
        pooled = within.select(pooled, -math.inf).reduce("max", [axis + 1], keep=False)
    return pooled.eq(-math.inf).select(0, pooled)
