"""How many bytes a value takes."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tilegate.ir import Op, Size, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import ceil_div, product
from tilegate.ops.attributes import Call


def tensor_bytes(type_: Type) -> Size:
    """Count a tensor's bytes.

    A tensor in DDR is dense, in row-major order. Values that only the host holds take nothing.
    """
    return ceil_div(product(type_.shape) * DTYPES[type_.dtype].bits, 8) if type_.dtype in DTYPES else 0


def dense_bytes(dtype: str, shape: Sequence[int]) -> int:
    """Count the bytes of a dense array of a static shape."""
    return -(-math.prod(shape) * DTYPES[dtype].bits // 8)


@lru_cache(maxsize=1 << 14)
def tile_layout(dtype: str, shape: tuple[int, ...], alignment: int) -> tuple[tuple[int, ...], int]:
    """Compute a tile's strides in bits, and its size in bytes. Each row starts aligned; axes of size 1 don't count."""
    strides, stride, in_row = [], DTYPES[dtype].bits, True
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
        if in_row and size != 1:
            stride, in_row = stride + -stride % (8 * alignment), False
    return tuple(reversed(strides)), (stride + -stride % (8 * alignment)) // 8


def tile_bytes(type_: Type, alignment: int) -> int:
    """Count the bytes of one slot of a tile. A tile's shape is always static."""
    return tile_layout(type_.dtype, type_.shape, alignment)[1]


def overwritten_operand(call: Op, types: Mapping[str, Type]) -> int | None:
    """Find the operand that a call's result lies on, element for element, if the call says that it runs in place."""
    index = Call(call).in_place
    if index is None or not 0 <= index < len(call.operands) or len(call.results) != 1:
        return None
    old, new = types[call.operands[index]], call.result.type
    is_on_it = new.address is not None and (old.address, old.shape) == (new.address, new.shape)
    return index if is_on_it and tensor_bytes(old) == tensor_bytes(new) else None
