"""Ops that combine many elements: `reduce` and `scan` on the vector unit, and `matmul` on the cube."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import Array, accumulator, dtype_name, is_float, limits, numpy_dtype
from tilegate.ops.elementwise import INTEGERS, NUMBERS, ORDERED
from tilegate.ops.primitive import INT, INTS, Trait, broadcast_shapes, define, one_of, require, require_axes

Ints = tuple[int, ...]

COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_ANYWHERE = Trait.GRAPH | Trait.TILE | Trait.COMPUTE


def neutral(combine: str, dtype: str) -> bool | int | float:
    """Get the value that combining leaves others alone with."""
    if combine in ("add", "mul"):
        value = 1 if combine == "mul" else 0
        return float(value) if is_float(dtype) else value
    low, high = (-math.inf, math.inf) if is_float(dtype) else limits(dtype)
    return low if combine == "max" else high


def _require_combinable(combine: str, dtype: str) -> None:
    if combine in ("min", "max"):
        require(dtype in ORDERED, f"{dtype} has no {combine}")
    else:
        wide_enough = dtype in INTEGERS or dtype == accumulator(dtype)
        require(wide_enough, f"it would accumulate in {dtype}; cast to {accumulator(dtype)} first")


def _infer_reduce(op: Op, x: Type) -> Type:
    require_axes(op.attrs["axes"], x.rank)
    _require_combinable(op.attrs["combine"], x.dtype)
    return Type(x.dtype, tuple(1 if axis in op.attrs["axes"] else size for axis, size in enumerate(x.shape)))


def _reduce(attrs: Attrs, x: Array) -> Any:
    start = neutral(attrs["combine"], dtype_name(x.dtype))
    # The order of a sum follows the layout, so fix the layout.
    dense = np.asarray(x, order="C")
    return COMBINERS[attrs["combine"]].reduce(dense, attrs["axes"], x.dtype, keepdims=True, initial=start)


def _infer_scan(op: Op, x: Type) -> Type:
    require_axes([op.attrs["axis"]], x.rank)
    _require_combinable(op.attrs["combine"], x.dtype)
    return Type(x.dtype, x.shape)


def _scan(attrs: Attrs, x: Array) -> Any:
    return COMBINERS[attrs["combine"]].accumulate(x, attrs["axis"], x.dtype)


_COMBINE = one_of(*COMBINERS)
# A reduced axis stays, with size 1. A scan is inclusive.
define(
    "reduce",
    _ANYWHERE | Trait.ACCUMULATES,
    1,
    attrs={"axes": INTS, "combine": _COMBINE},
    infer=_infer_reduce,
    evaluate=_reduce,
)
define(
    "scan",
    _ANYWHERE | Trait.ENDS_KERNEL,
    1,
    attrs={"axis": INT, "combine": _COMBINE},
    infer=_infer_scan,
    evaluate=_scan,
)


# The unequal types that a matmul takes, and the type that it gathers their products in.
MIXED = {frozenset(("int8", "uint8")): "int32", frozenset(("int16", "int8")): "int64"}


def product_type(a: str, b: str) -> str:
    """Get the type of a matmul's result."""
    return MIXED.get(frozenset((a, b))) or accumulator(a)


def matmul_groups(attrs: Attrs, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[tuple[Any, ...], ...]:
    """Find the batch, row, contracted and column axes of two operands.

    They are `a[batch, rows, contracted]` and `b[batch, contracted, columns]`.
    """
    batch, contract = attrs["batch"], attrs["contract"]
    split = len(a) - contract
    return broadcast_shapes(a[:batch], b[:batch]), a[batch:split], a[split:], b[batch + contract :]


def _infer_matmul(op: Op, a: Type, b: Type, *addend: Type) -> Type:
    batch, contract = op.attrs["batch"], op.attrs["contract"]
    require(min(batch, contract) >= 0 and batch + contract <= min(a.rank, b.rank), "its operands have too few axes")
    require(a.dtype in NUMBERS, f"it is not defined on {a.dtype}")
    require(a.dtype == b.dtype or frozenset((a.dtype, b.dtype)) in MIXED, f"it multiplies {a.dtype} by {b.dtype}")
    batches, rows, depth, columns = matmul_groups(op.attrs, a.shape, b.shape)
    other = b.shape[batch : batch + contract]
    require(depth == other, f"it contracts {list(depth)} with {list(other)}")
    result = Type(product_type(a.dtype, b.dtype), batches + rows + columns)
    for given in addend:
        require(Type(given.dtype, given.shape) == result, f"it adds {given} to {result}")
    return result


@lru_cache(maxsize=1 << 12)
def _as_matrices(batch: int, contract: int, a: Ints, b: Ints, *dtypes: np.dtype[Any]) -> tuple[Any, ...]:
    """Find the shapes of both operands as matrices and of the result, the type to multiply in, and the result's."""
    batches, rows, depth, columns = matmul_groups({"batch": batch, "contract": contract}, a, b)
    m, k, n = math.prod(rows), math.prod(depth), math.prod(columns)
    working = result = numpy_dtype(product_type(*map(dtype_name, dtypes)))
    if min(dtype.itemsize for dtype in dtypes) == 1:
        # BLAS is far faster than numpy's integer loops, and exact while the sums fit its mantissa.
        largest = math.prod(256**dtype.itemsize - 1 for dtype in dtypes)
        working = np.dtype(np.float32 if k * largest < 2**24 else np.float64)
    return (*a[:batch], m, k), (*b[:batch], k, n), batches + rows + columns, working, result


def _matmul(attrs: Attrs, a: Array, b: Array, *addend: Array) -> Any:
    form = attrs["batch"], attrs["contract"], a.shape, b.shape, a.dtype, b.dtype
    left, right, shape, working, result = _as_matrices(*form)
    product = (np.asarray(a, working, "C").reshape(left) @ np.asarray(b, working, "C").reshape(right)).reshape(shape)
    if working is not result:
        product = product.astype(np.int64).astype(result)
    return product + addend[0] if addend else product


# The result is in the operands' accumulator type. A third operand is added to it.
define(
    "matmul",
    _ANYWHERE | Trait.ACCUMULATES,
    (2, 3),
    attrs={"batch": INT, "contract": INT},
    infer=_infer_matmul,
    evaluate=_matmul,
)
