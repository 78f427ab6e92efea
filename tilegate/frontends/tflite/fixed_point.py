"""Multiplying integers by a real number, in each of the ways that the reference kernels have."""

from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.quantised import Grid, nearest
from tilegate.ir.dtypes import DTYPES, Array
from tilegate.ops.fixed_point import MAX_SHIFT, shifted
from tilegate.ops.primitive import require

INT32_MAX = 2**31 - 1


def requantize(x: Tensor, multiplier: Any, shift: Any, rounding: str, out: Grid | None = None, **attrs: Any) -> Tensor:
    """Compute `x × multiplier ÷ 2^shift`: on the grid `out`, with its zero point and bounds, or else in int32."""
    if out is not None:
        low, high = out.bounds
        attrs = {"dtype": out.dtype, "zero": out.zero, "low": low, "high": high}
    operands = x.builder.align([x, numbers(x, multiplier), numbers(x, shift)])
    return x.builder.emit("requantize", *operands, **{"dtype": "int32", "rounding": rounding, **attrs})


def numbers(beside: Tensor, values: Any, dtype: str = "int32") -> Tensor:
    """Make an operand of a number or an array. Equal numbers become one scalar."""
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values).astype(dtype)
    return beside.builder.constant(array.flat[0] if np.all(array == array.flat[0]) else array)


def decomposed(real: Any) -> tuple[Any, Any]:
    """Write real numbers as `multiplier × 2^(exponent − 31)`, where the multiplier has 31 bits."""
    fraction, exponent = np.frexp(_usable(real))
    multiplier = nearest(fraction * 2.0**31).astype(np.int64)
    carries = multiplier == 2**31
    multiplier, exponent = np.where(carries, 2**30, multiplier), exponent + carries
    vanishes = exponent < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, exponent)


def _usable(real: Any) -> Array:
    wide = np.asarray(real, np.float64)
    require(bool(np.all(np.abs(wide) < 2.0**31)), "a scale is zero, or far from the others")
    return wide


def rescale(x: Tensor, real: Any, out: Grid | None = None) -> Tensor:
    """Multiply as most kernels do: an int32 rounds twice, and an int64 once, by a multiplier of 15 bits."""
    multiplier, exponent = decomposed(real)
    if x.dtype == "int64":
        return requantize(x, np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), 15 - exponent, "up", out)
    return requantize(x, multiplier, 31 - exponent, "twice", out)


def divide_by_power(x: Tensor, exponent: Any, out: Grid | None = None) -> Tensor:
    """Divide by a power of two, with ties away from zero."""
    return requantize(x, 1, exponent, "away", out)


def rescale_precisely(x: Tensor, real: Array, out: Grid, largest: int) -> Tensor:
    """Multiply as FULLY_CONNECTED does, which rounds a product of doubles. `largest` bounds the magnitude of `x`.

    One multiplier is used if it is shown to give the same integers. Otherwise there are two, for twice the bits.
    """
    real = _usable(real)
    if DTYPES[out.dtype].bits == 8 and (found := _equivalent_multiplier(real)) is not None:
        return requantize(x, *found, "away", out)
    bits = min(30, 62 - largest.bit_length())
    shift = np.clip(bits - np.frexp(real)[1], 0, MAX_SHIFT)
    rest, upper = np.modf(np.ldexp(real, shift))
    # Half a double's last place makes up for the rounding of the product, which can lift it onto a tie.
    lower = np.ceil(np.ldexp(rest + upper * 2.0**-54, bits))
    wide = x.cast("int64")
    total = wide * numbers(x, upper, "int64") + wide * numbers(x, lower, "int64") / 2**bits
    return divide_by_power(total, shift, out)


def _equivalent_multiplier(real: Array) -> tuple[Array, Array] | None:
    """Find multipliers and shifts that agree with the doubles on every int32, as far as 8 bits can show.

    Both sides are odd and monotonic, so it is enough that they agree around each of the 256 steps.
    """
    shift = np.clip(31 - np.frexp(real)[1], 0, MAX_SHIFT).astype(np.int64)
    edges = np.ceil((np.arange(256) + 0.5) / real[..., None])
    probes = np.concatenate([edges + offset for offset in (-2, -1, 0, 1)], axis=-1).clip(0, 2**31).astype(np.int64)
    wanted = np.minimum(nearest(probes * real[..., None]), 256)

    def agrees(multiplier: Array) -> Any:
        got = shifted(probes * multiplier[..., None], shift[..., None], "away")
        return np.all(np.minimum(got, 256) == wanted, axis=-1)

    below = np.floor(np.ldexp(real, shift)).astype(np.int64)
    above = np.minimum(below + 1, INT32_MAX)
    multiplier = np.where(agrees(below), below, above)
    return (multiplier, shift) if np.all(agrees(multiplier)) else None
