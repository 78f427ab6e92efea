"""Resizing, an axis at a time: gather each output's taps, weigh them and add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node, floats, ints
from tilegate.frontends.onnx.ops.creation import checked_shape
from tilegate.frontends.onnx.ops.maths import clamp, like, require_one_of, take, widened
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.dtypes import is_float, limits
from tilegate.ops.primitive import require

_TIE = 1e-6  # dividing by a rounded scale leaves an exact half about this far off
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
)


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Size
    new: Size
    scale: float | None = None  # None if it is just new / old
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class _Method:
    """The attributes that say how to resample."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0

    def apply(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
        require_one_of(self.mode, "mode", "nearest", "linear", "cubic")
        require_one_of(self.coordinate_transformation_mode, "coordinate_transformation_mode", *_TRANSFORMS)
        result = x if self.mode == "nearest" else widened(x) if is_float(x.dtype) else x.cast("float32")
        outside = []
        for axis in axes:
            if axis.old == axis.new and axis.scale in (None, 1) and axis.region == (0, 1):
                continue
            places = self._places(x, axis)
            result = (self._nearest if self.mode == "nearest" else self._weighted)(result, axis, places)
            if self.coordinate_transformation_mode == "tf_crop_and_resize":
                outside.append(((places < 0) | (places > axis.old - 1)).along(axis.index, x.rank))
        for beyond in outside:
            result = beyond.select(self.extrapolation_value, result)
        if is_float(result.dtype) and not is_float(x.dtype):
            result = clamp(result.apply("round"), *limits(x.dtype))
        return result.cast(x.dtype)

    def _places(self, x: Tensor, axis: _Axis) -> Tensor:
        """Work out where in the input each output lies."""
        steps = x.builder.iota([axis.new]).cast("float64" if x.dtype == "float64" else "float32")
        old, new = like(steps, axis.old), like(steps, axis.new)
        scale = new / old if axis.scale is None else like(steps, axis.scale)
        exact = new if axis.scale is None else scale * old  # the new length before it was rounded down
        centres = (steps + 0.5) / scale
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return steps / scale
            case "tf_half_pixel_for_nn":
                return centres
            case "pytorch_half_pixel":
                return (new > 1).select(centres - 0.5, 0)
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / exact) + centres - 0.5
            case "align_corners":
                return (new > 1).select(steps * (old - 1) / (new - 1).max(1), 0)
            case "tf_crop_and_resize":
                start, end = axis.region
                spread = start * (old - 1) + steps * (end - start) * (old - 1) / (new - 1).max(1)
                return (new > 1).select(spread, (start + end) / 2 * (old - 1))
        return centres - 0.5

    def _nearest(self, x: Tensor, axis: _Axis, places: Tensor) -> Tensor:
        mode = self.nearest_mode
        if mode == "legacy":  # before opset 11
            mode = "ceil" if axis.scale is not None and axis.scale < 1 else "floor"
        require_one_of(mode, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        below = places.apply("floor")
        part = places - below
        rounds_up = {
            "ceil": part > 0,
            "round_prefer_floor": part > 0.5 + _TIE,
            "round_prefer_ceil": part >= 0.5 - _TIE,
        }
        rounded = below if mode == "floor" else rounds_up[mode].select(below + 1, below)
        return take(x, clamp(rounded.cast("int64"), 0, axis.old - 1), axis.index)

    def _weighted(self, x: Tensor, axis: _Axis, places: Tensor) -> Tensor:
        static, squeeze = x.builder.assumptions.static, 1.0
        if self.antialias:  # shrinking stretches the filter
            squeeze = min(1.0, axis.scale or static(axis.new) / static(axis.old))
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        taps = places.apply("floor") + (x.builder.iota([2 * reach, 1]) + (1 - reach)).cast(places.dtype)
        distance = (taps - places).apply("abs")
        distance = distance if squeeze == 1 else distance * squeeze
        weights = (1 - distance).max(0) if self.mode == "linear" else cubic(distance, self.cubic_coeff_a)
        if self.exclude_outside:
            weights = ((taps < 0) | (taps > axis.old - 1)).select(0, weights)
        if self.exclude_outside or self.antialias:
            weights = weights / weights.reduce("add", [0])
        picked = take(x, clamp(taps.cast("int64"), 0, axis.old - 1), axis.index)
        return (picked * weights.along(axis.index, picked.rank)).reduce("add", [axis.index], keep=False)


def cubic(distance: Tensor, a: float) -> Tensor:
    """Evaluate Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).select(near, (distance < 2).select(far, 0))


def _scaled(x: Tensor, index: int, scale: float, region: tuple[float, float] = (0.0, 1.0)) -> _Axis:
    require(0 < scale < math.inf, f"a scale is {scale}")
    old, ratio = x.shape[index], Fraction(scale)
    if ratio.denominator <= 256:  # then the product is exact in float32, and the size can stay symbolic
        return _Axis(index, old, old * ratio.numerator // ratio.denominator, scale, region)
    return _Axis(index, old, int(np.float32(x.builder.assumptions.static(old)) * np.float32(scale)), scale, region)


@op("Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    factors = floats(scales)
    require(len(factors) == x.rank, f"it has {len(factors)} scales for {x.rank} axes")
    return _Method(mode, "asymmetric", "legacy").apply(x, [_scaled(x, *each) for each in enumerate(factors)])


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
    **attributes: Any,
) -> Tensor:
    if node.opset < 11 and roi is not None:  # then its second input is the scales
        return upsample(x, roi, **attributes)
    method, chosen = _Method(**attributes), [x.axis(axis) for axis in axes or range(x.rank)]
    regions = [(0.0, 1.0)] * len(chosen)
    if method.coordinate_transformation_mode == "tf_crop_and_resize" and roi is not None and (ends := floats(roi)):
        regions = list(zip(ends[: len(chosen)], ends[len(chosen) :], strict=True))
    given = [each for each in (scales, sizes) if each is not None and each.shape != (0,)]
    require([each.shape for each in given] == [(len(chosen),)], f"it needs {len(chosen)} scales or as many sizes")
    if given[0] is scales:
        return method.apply(x, [_scaled(x, *each) for each in zip(chosen, floats(given[0]), regions, strict=True)])
    if keep_aspect_ratio_policy == "stretch":
        targets = zip(chosen, checked_shape(x, given[0]), regions, strict=True)
        return method.apply(x, [_Axis(axis, x.shape[axis], new, None, region) for axis, new, region in targets])
    require_one_of(keep_aspect_ratio_policy, "keep_aspect_ratio_policy", "not_larger", "not_smaller")
    olds = [x.builder.assumptions.static(x.shape[axis]) for axis in chosen]
    pick = min if keep_aspect_ratio_policy == "not_larger" else max
    scale = pick(new / old for new, old in zip(ints(given[0]), olds, strict=True))
    sources = zip(chosen, olds, regions, strict=True)
    return method.apply(x, [_Axis(axis, old, int(old * scale + 0.5), scale, region) for axis, old, region in sources])
