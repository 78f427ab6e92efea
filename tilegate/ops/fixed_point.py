"""What an integer machine has in place of floats: a multiplier with a shift, and a table."""

from functools import lru_cache
from typing import Any

import numpy as np

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import Array, limits, numpy_dtype
from tilegate.ops.elementwise import ELEMENTWISE, INTEGERS
from tilegate.ops.movement import require_scalar
from tilegate.ops.primitive import DTYPE, INT, INTS, broadcast_shapes, define, one_of, require

MAX_SHIFT = 62
MAX_TABLE = 1024
# Where a tie goes. "twice" is TFLite's way: up for the first 31 bits of the shift, and away from zero for the rest.
ROUNDINGS = ("even", "up", "away", "twice")
_FITS_IN_64 = INTEGERS - {"uint64"}


def shifted(x: Array, shift: Array, rounding: str) -> Any:
    """Divide by a power of two, and round to the nearest integer."""
    if rounding == "twice":
        first = np.minimum(shift, 31)
        return shifted(shifted(x, first, "up"), shift - first, "away")
    half = (np.int64(1) << shift) >> 1
    if rounding == "up":
        return (x + half) >> shift
    tie_goes_down = x < 0 if rounding == "away" else (x >> shift) & 1 == 0
    return (x + half - (tie_goes_down & (shift > 0))) >> shift


def _infer_requantize(op: Op, x: Type, multiplier: Type, shift: Type) -> Type:
    dtype = op.attrs["dtype"]
    require({x.dtype, dtype} <= _FITS_IN_64, f"it is not defined from {x.dtype} to {dtype}")
    require(multiplier.dtype == shift.dtype == "int32", "its multiplier and its shift must be int32")
    for key in ("zero", "low", "high"):
        require_scalar(op.attrs.get(key, 0), dtype)
    return Type(dtype, broadcast_shapes(x.shape, multiplier.shape, shift.shape))


def _requantize(attrs: Attrs, x: Array, multiplier: Array, shift: Array) -> Any:
    least, most = limits(attrs["dtype"])
    product = x.astype(np.int64) * multiplier
    steps = shifted(product, shift.astype(np.int64).clip(0, MAX_SHIFT), attrs["rounding"]) + attrs.get("zero", 0)
    saturated = np.minimum(np.maximum(steps, attrs.get("low", least)), attrs.get("high", most))
    return saturated.astype(numpy_dtype(attrs["dtype"]))


# `x × multiplier ÷ 2^shift`, rounded, plus `zero`, and then held between `low` and `high`, by default the type's own
# limits. The product has 64 bits, and wraps.
define(
    "requantize",
    ELEMENTWISE,
    3,
    attrs={
        "dtype": DTYPE,
        "rounding": one_of(*ROUNDINGS),
        **dict.fromkeys(("zero", "low", "high"), INT.optional()),
    },
    infer=_infer_requantize,
    evaluate=_requantize,
)


def _infer_lookup(op: Op, index: Type) -> Type:
    table, dtype = op.attrs["table"], op.attrs["dtype"]
    require({index.dtype, dtype} <= _FITS_IN_64, f"it is not defined from {index.dtype} to {dtype}")
    require(0 < len(table) <= MAX_TABLE, f"its table has {len(table):,} entries, and may have 1 to {MAX_TABLE:,}")
    for value in (min(table), max(table)):
        require_scalar(value, dtype)
    require_scalar(op.attrs["start"], "int32")
    return Type(dtype, index.shape)


@lru_cache(maxsize=256)
def _as_array(table: tuple[int, ...], dtype: str) -> Array:
    return np.array(table, numpy_dtype(dtype))


def _lookup(attrs: Attrs, index: Array) -> Any:
    table, start = _as_array(attrs["table"], attrs["dtype"]), attrs["start"]
    return table[index.astype(np.int64).clip(start, start + len(table) - 1) - start]


# The table's first entry is for the index `start`. An index past either end gets that end's entry.
define(
    "lookup", ELEMENTWISE, 1, attrs={"dtype": DTYPE, "start": INT, "table": INTS}, infer=_infer_lookup, evaluate=_lookup
)
