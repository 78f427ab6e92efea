"""Ops that change a tensor's type or its grid."""

from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import clamp
from tilegate.frontends.tflite.fixed_point import rescale
from tilegate.frontends.tflite.hybrid import round_away
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded, nearest
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.tables import by_table
from tilegate.ir.dtypes import Array, limits

_PAST_ANY_GRID = 2**17


def _along_its_axis(x: Tensor, grid: Grid, values: Array, dtype: str) -> Tensor:
    """Shape a grid's scales or zero points to broadcast against its tensor."""
    constant = x.builder.constant(values.astype(dtype))
    return constant.reshape(()) if values.size == 1 else constant.along(grid.axis, x.rank)


@quantised("QUANTIZE")
def quantize(x: Quantised, *, out: Grid) -> Tensor:
    if x.dtype != "float32":
        real = x.scale / out.scale
        return by_table(x, lambda steps: rescale(steps, real, out))
    scaled = x.values / _along_its_axis(x.values, out, out.scales, "float32")
    steps = round_away(clamp(scaled, -_PAST_ANY_GRID, _PAST_ANY_GRID))
    return clamp(steps + _along_its_axis(steps, out, out.zeros, "int32"), *limits(out.dtype)).cast(out.dtype)


@op("DEQUANTIZE")
def widen(x: Tensor) -> Tensor:
    return folded(x.cast("float32"))


@quantised("DEQUANTIZE")
def dequantize(x: Quantised) -> Tensor:
    steps = x.values.cast("int32") - _along_its_axis(x.values, x.grid, x.grid.zeros, "int32")
    return folded(steps.cast("float32") * _along_its_axis(steps, x.grid, x.grid.scales, "float32"))


@op("FAKE_QUANT")
def fake_quant(x: Tensor, *, options: dict[str, Any]) -> Tensor:
    """Round to a grid that spans about `min` to `max`, and is moved so that it holds zero."""
    top, least = 2 ** options["num_bits"] - 1, np.float32(options["min"])
    scale = (np.float32(options["max"]) - least) / top
    zero = np.clip(nearest(-least / scale), 0, top)
    low, high = float(-zero * scale), float((top - zero) * scale)
    return round_away((clamp(x, low, high) - low) * float(1 / scale)).cast("float32") * float(scale) + low


@op("CAST", any_grid=True)
def cast(x: Tensor, *, out: Grid) -> Tensor:
    return x.cast(out.dtype)


@op("BITCAST")
def bitcast(x: Tensor, *, out: Grid) -> Tensor:
    return x.bitcast(out.dtype)


@op("DENSIFY", any_grid=True)
def densify(x: Tensor) -> Tensor:
    """Pass a weight on. It was made dense as it was read."""
    return x
