"""The elements of a generated input."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tilegate.frontends.inputs.uses import Use
from tilegate.ir.dtypes import DTYPES, STRING, Array, dtype_name, is_float, limits
from tilegate.ops.elementwise import cast

# Numbers for an input that the graph leaves free, in any dtype that can be cast to the one named.
Style = Callable[[Generator, tuple[int, ...], str], Array]
_WORDS = np.array(["tile", "gate", "Cube", "vector unit", "1", ""], object)


def draw(random: Generator, name: str, like: Array, use: Use, style: Style) -> Array:
    """Indices stay in range and masks stay masks, in every style."""
    shape, dtype = like.shape, dtype_name(like.dtype)
    if dtype == STRING:
        return np.asarray(random.choice(_WORDS, shape), object)
    if is_mask(name):
        numbers = _padding_mask(random, shape)
    elif dtype == "bool":
        numbers = random.integers(0, 2, shape)
    elif use.below is not None:
        numbers = random.integers(0, max(1, min(use.below, limits(dtype)[1])), shape)
    elif use.positive:
        numbers = random.uniform(0.5, 2, shape) if is_float(dtype) else random.integers(1, 8, shape)
    else:
        numbers = style(random, shape, dtype)
    with np.errstate(all="ignore"):
        return cast(np.asarray(numbers), dtype)


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def _padding_mask(random: Generator, shape: tuple[int, ...]) -> Array:
    """Ones and then zeros along the last axis, with no row all zeros."""
    if not shape or not shape[-1]:
        return np.ones(shape)
    return np.arange(shape[-1]) < random.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))


def usual(random: Generator, shape: tuple[int, ...], dtype: str) -> Array:
    if is_float(dtype):
        return np.asarray(random.standard_normal(shape, np.float64 if dtype == "float64" else np.float32))
    low, high = limits(dtype) if DTYPES[dtype].bits <= 8 else (max(limits(dtype)[0], -9), 9)
    return random.integers(low, high + 1, shape)


def negative(random: Generator, shape: tuple[int, ...], dtype: str) -> Array:
    numbers = usual(random, shape, dtype)
    return numbers if DTYPES[dtype].kind == "uint" else np.minimum(-abs(numbers), -(2**-4 if is_float(dtype) else 1))


def ties(random: Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Equal values for max and sorting, and halves for rounding."""
    return random.choice([-1.5, -0.5, 0, 0.5, 2.5] if is_float(dtype) else [0, 1], shape)


def non_finite(random: Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Only three, so that most of the result is still worth comparing."""
    numbers = np.array(usual(random, shape, dtype))
    if is_float(dtype) and numbers.size:
        places = random.choice(numbers.size, min(3, numbers.size), replace=False)
        numbers.flat[places] = [np.nan, np.inf, -np.inf][: len(places)]
    return numbers


def large(random: Generator, shape: tuple[int, ...], dtype: str) -> Array:
    """Integers that no float holds exactly, and floats whose exponential overflows."""
    if is_float(dtype):
        return np.clip(usual(random, shape, dtype) * np.float64(100), *limits(dtype))
    low, high = limits(dtype)
    return random.integers(low + 1 if low else 0, high, shape, np.int64 if low else np.uint64, endpoint=True)


HARSH: tuple[Style, ...] = (negative, ties, non_finite, large)
