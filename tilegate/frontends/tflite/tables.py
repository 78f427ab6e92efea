"""Functions of one quantised value, as tables."""

import ctypes
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.fixed_point import requantize
from tilegate.frontends.tflite.quantised import Grid, Quantised, nearest
from tilegate.ir.dtypes import DTYPES, Array, limits

RealFunction = Callable[[Array], Any]
_SEGMENTS = 512  # of a 16-bit table, each 128 steps long


def lookup(index: Tensor, table: Iterable[Any], dtype: str, start: int = 0) -> Tensor:
    return index.builder.emit("lookup", index, dtype=dtype, start=start, table=tuple(map(int, table)))


def tabulated(x: Tensor, function: Callable[[Tensor], Tensor], low: int, high: int) -> Tensor:
    """Apply an elementwise function by looking it up. It is worked out now, for each value from `low` to `high`."""
    results = function(x.builder.constant(np.arange(low, high + 1).astype(x.dtype)))
    return lookup(x, x.builder.constants.value(results), results.dtype, low)


def by_table(x: Quantised, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an integer function to the steps from the zero point: as one lookup, if there are only 256 of them."""
    if DTYPES[x.dtype].bits > 8:
        return function(x.centred())
    return tabulated(x.values, lambda every: function(x.holding(every).centred()), *limits(x.dtype))


def from_c(name: str) -> RealFunction:
    """Get a function of float32 from C's library, with which LiteRT fills its tables. A last bit can move an entry.

    Where that cannot be loaded, the nearest float32 to the true value stands in.
    """
    try:
        function = ctypes.CDLL(None)[f"{name}f"]
    except (AttributeError, OSError, TypeError):
        exact = np.vectorize(math.erfc) if name == "erfc" else getattr(np, name)
        return lambda x: exact(x.astype(np.float64)).astype(np.float32)
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return lambda x: np.array([function(value) for value in x.tolist()], np.float32)


def sampled(x: Quantised, function: RealFunction, out: Grid) -> Tensor:
    """Apply a real function through its table: an entry for each 8-bit value, or segments for 16 bits."""
    if x.dtype == "int16":
        return interpolated(x.values.cast("int32"), segments(function, x.scale32, x.zero, out.scale32)).cast("int16")
    low, high = limits(x.dtype)
    reals = x.scale32 * np.arange(low - x.zero, high - x.zero + 1, dtype=np.float32)
    steps = nearest(function(reals) * (1 / out.scale32)) + out.zero
    return lookup(x.values, _saturated(steps, out.dtype), out.dtype, low)


def segments(function: RealFunction, scale: Any, zero: int, out_scale: Any) -> Array:
    """Sample a function at the ends of each segment, in the precision of `scale`.

    Each sample is moved by half of the error that a straight line would make in the middle of its segment.
    """
    low, high = scale * (-32768 - zero), scale * (32767 - zero)
    step = (high - low) / _SEGMENTS
    gain = 65536 / (out_scale * 32767 - out_scale * -32768)
    places = low + np.arange(_SEGMENTS + 1, dtype=scale.dtype) * step
    exact = function(places) * gain
    starts, middles = nearest(exact[:-1]), nearest(function(places[:-1] + step / 2) * gain)
    errors = nearest((exact[1:] + starts) / 2) - middles
    last = nearest(function(np.array([high])) * gain)
    return _saturated(np.concatenate([starts - nearest(errors / 2), last]), "int16")


def interpolated(x: Tensor, table: Array) -> Tensor:
    """Read a table of segments at int32 values of 16 bits."""
    segment, first = x.apply("shr", 7), -_SEGMENTS // 2
    slope = lookup(segment, np.diff(table).astype(np.int16), "int32", first)
    return lookup(segment, table[:-1], "int32", first) + requantize(slope, x & 127, 7, "up")


def _saturated(steps: Array, dtype: str) -> Array:
    return np.array(np.clip(np.nan_to_num(steps), *limits(dtype)), np.int64)
