"""Resizing an image. The places that are read are worked out as it is imported."""

from dataclasses import dataclass

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import ints
from tilegate.frontends.onnx.ops.maths import take
from tilegate.frontends.tflite.fixed_point import requantize
from tilegate.frontends.tflite.quantised import nearest
from tilegate.frontends.tflite.registry import op
from tilegate.ir.dtypes import Array, is_float
from tilegate.ops.primitive import require

_POINT = 10  # bits after the point, in the places of int8 and int16
_MAX_EXTENT = 2**20


@dataclass(frozen=True)
class _Axis:
    axis: int
    old: int
    new: int
    align_corners: bool
    half_pixel: bool

    @property
    def ratio(self) -> tuple[int, int]:
        return (self.old - 1, self.new - 1) if self.align_corners and self.new > 1 else (self.old, self.new)

    def centres(self) -> Array:
        """Find where each new element's centre falls, in float32."""
        scale = np.float32(self.ratio[0]) / np.float32(self.ratio[1])
        return (np.arange(self.new, dtype=np.float32) + 0.5 * self.half_pixel) * scale

    def neighbours(self, places: Array) -> tuple[Array, Array, Array]:
        """Find the elements on both sides of each place, and the weight of the second."""
        first = np.floor(places).clip(0, self.old - 1)
        return first, np.ceil(places).clip(0, self.old - 1), places - first

    def float_places(self) -> Array:
        return self.centres() - 0.5 * self.half_pixel

    def fixed_places(self) -> Array:
        step = ((self.ratio[0] << _POINT) + self.ratio[1] // 2) // self.ratio[1]
        start = step // 2 - 2 ** (_POINT - 1) if self.half_pixel else 0
        return (np.arange(self.new) * step + start) / 2.0**_POINT

    def read(self, x: Tensor, indices: Array) -> Tensor:
        return take(x, x.builder.constant(indices.astype(np.int32)), self.axis)

    def weights(self, x: Tensor, values: Array, dtype: str) -> Tensor:
        return x.builder.constant(values.astype(dtype)).along(self.axis, x.rank)


def _axes(x: Tensor, extents: Tensor, align_corners: bool, half_pixel: bool) -> list[_Axis]:
    new = ints(extents)
    require(x.rank == 4 and len(new) == 2, "it takes an image, and a height and a width")
    require(all(0 < size <= _MAX_EXTENT for size in new), f"its new size is {new}")
    static = x.builder.assumptions.static
    return [_Axis(axis, static(x.shape[axis]), new[axis - 1], align_corners, half_pixel) for axis in (1, 2)]


@op("RESIZE_NEAREST_NEIGHBOR", any_grid=True)
def resize_nearest(
    x: Tensor, extents: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    for each in _axes(x, extents, align_corners, half_pixel_centers):
        places = nearest(each.centres()) if align_corners else np.floor(each.centres())
        x = each.read(x, places.clip(0, each.old - 1))
    return x


@op("RESIZE_BILINEAR", any_grid=True)
def resize_bilinear(
    x: Tensor, extents: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """Blend four neighbours. LiteRT blends uint8 in float32, so that needs floats too unless none of them rounds."""
    axes = _axes(x, extents, align_corners, half_pixel_centers)
    if x.dtype in ("int8", "int16"):
        total = _blend(x, axes, [each.fixed_places() for each in axes], "int32" if x.dtype == "int8" else "int64")
        return requantize(total, 1, 2 * _POINT, "away", dtype=x.dtype)
    places = [each.float_places() for each in axes]
    if is_float(x.dtype):
        return _blend(x, axes, places, "float32").cast(x.dtype)
    if all(np.all(each * 2**7 % 1 == 0) for each in places):
        return requantize(_blend(x, axes, places, "int32"), 1, 2 * _POINT, "up", dtype=x.dtype)
    return (_blend(x, axes, places, "float32") + 0.5).cast("int32").cast(x.dtype)


def _blend(x: Tensor, axes: list[_Axis], places: list[Array], dtype: str) -> Tensor:
    """Sum the four weighted neighbours, in LiteRT's order. Integer weights have `_POINT` bits after the point."""
    rows, columns = axes
    unit = 1 if is_float(dtype) else 2**_POINT
    top, bottom, down = rows.neighbours(places[0])
    left, right, across = columns.neighbours(places[1])
    lines = [(rows.read(x, top), 1 - down), (rows.read(x, bottom), down)]
    terms = [
        columns.read(line, column).cast(dtype)
        * rows.weights(x, row_weight * unit, dtype)
        * columns.weights(x, column_weight * unit, dtype)
        for column, column_weight in ((left, 1 - across), (right, across))
        for line, row_weight in lines
    ]
    return terms[0] + terms[1] + terms[2] + terms[3]
