"""Element types, each with its true width."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kind = Literal["bool", "int", "uint", "float"]


@dataclass(frozen=True)
class DType:
    """An element type."""

    name: str
    kind: Kind
    bits: int

    @property
    def numpy(self) -> np.dtype[Any]:
        """How numpy holds it: never under a byte an element, whatever `bits` says."""
        return np.dtype(getattr(ml_dtypes, self.name, self.name))


_FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", "bool", 8),
        *(DType(f"int{bits}", "int", bits) for bits in (2, 4, 8, 16, 32, 64)),
        *(DType(f"uint{bits}", "uint", bits) for bits in (2, 4, 8, 16, 32, 64)),
        DType("float4_e2m1fn", "float", 4),
        *(DType(f"float6_{form}", "float", 6) for form in ("e2m3fn", "e3m2fn")),
        *(DType(f"float8_{form}", "float", 8) for form in _FLOAT8),
        DType("bfloat16", "float", 16),
        *(DType(f"float{bits}", "float", bits) for bits in (16, 32, 64)),
    )
}

# Values that never enter a tier.
FUNCTION = "function"
STRING = "string"  # a tensor of text
OBJECT = "object"  # a sequence, an optional or a map, which only the host understands
OFF_DEVICE = (FUNCTION, STRING, OBJECT)


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """Get the dtype in which numpy holds this one."""
    return DTYPES[name].numpy if name in DTYPES else np.dtype(object)


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """Get our name for one of numpy's dtypes."""
    return STRING if dtype.kind in "OUS" else dtype.name


def is_float(name: str) -> bool:
    return name in DTYPES and DTYPES[name].kind == "float"


def is_integer(name: str) -> bool:
    return name in DTYPES and DTYPES[name].kind in ("int", "uint")


def limits(name: str) -> tuple[Any, Any]:
    """Get the least and greatest finite value."""
    if name == "bool":
        return False, True
    if is_float(name):
        floats = ml_dtypes.finfo(numpy_dtype(name))
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(numpy_dtype(name))
    return int(integers.min), int(integers.max)


@cache
def holds(wide: str, narrow: str) -> bool:
    """Tell whether every value of `narrow` is also a value of `wide`."""
    if wide == narrow or wide == "bool":
        return wide == narrow
    (low, high), (least, greatest) = limits(wide), limits(narrow)
    if not is_float(wide):
        return not is_float(narrow) and low <= least and greatest <= high
    if DTYPES[wide].bits < 16:
        return False  # each of these lacks some of infinity, NaN, negative zero and zero
    info = ml_dtypes.finfo(numpy_dtype(wide))
    if not is_float(narrow):
        return bool(max(-least, greatest) <= 2 ** (info.nmant + 1))
    other = ml_dtypes.finfo(numpy_dtype(narrow))
    fine_enough = other.nmant <= info.nmant and float(other.smallest_subnormal) >= float(info.smallest_subnormal)
    return bool(fine_enough and greatest <= high)


def accumulator(name: str) -> str:
    """Get the type that sums and products of this type are gathered in."""
    if is_float(name):
        return "float64" if name == "float64" else "float32"
    return "int32" if DTYPES[name].bits <= 8 else name
