"""The files that a generated program reads and writes: tensors, one after another.

Each is little-endian 64-bit words for `MAGIC`, its type, its rank and its sizes, and then its elements, row-major.
Elements narrower than a byte are packed, the first in the lowest bits.
"""

import math
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tilegate.errors import Rejected
from tilegate.ir.dtypes import DTYPES, Array, dtype_name, numpy_dtype
from tilegate.ops.layout import dense_bytes

MAGIC = b"TGTENSOR"
TYPES = tuple(DTYPES)  # in the order of `tg_dtype`


def packed(array: Array) -> memoryview:
    """Get a tensor's bytes as they lie in DDR."""
    data, bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8), DTYPES[dtype_name(array.dtype)].bits
    if bits < 8:
        data = np.packbits(np.unpackbits(data[:, None], 1, bits, "little"), bitorder="little")
    return data.data


def write_tensors(path: Path, tensors: Iterable[Array]) -> None:
    """Write tensors to a file, one after another."""
    with path.open("wb") as file:
        for tensor in tensors:
            words = TYPES.index(dtype_name(tensor.dtype)), tensor.ndim, *tensor.shape
            file.write(MAGIC + struct.pack(f"<{len(words)}q", *words))
            file.write(packed(tensor))


def read_tensors(path: Path) -> list[Array]:
    """Read the tensors in a file.

    Text before the first tensor and after the last is skipped: a board's shell may greet whoever logs in.
    """
    content, tensors = path.read_bytes(), list[Array]()
    start = content.find(MAGIC)
    while start >= 0 and content.startswith(MAGIC, start):
        try:
            tensor, start = _read(content, start + len(MAGIC))
        except (struct.error, ValueError, LookupError, OverflowError):
            raise Rejected(f"Tensor {len(tensors)} of {path.name} is truncated or damaged.") from None
        tensors.append(tensor)
    return tensors


def _read(content: bytes, start: int) -> tuple[Array, int]:
    code, rank = struct.unpack_from("<2Q", content, start)
    shape = struct.unpack_from(f"<{rank}Q", content, start + 16)
    dtype, start = TYPES[code], start + 16 + 8 * rank
    data = np.frombuffer(content, np.uint8, dense_bytes(dtype, shape), start)
    end, bits = start + data.size, DTYPES[dtype].bits
    if bits < 8:
        spread = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little").reshape(-1, bits)
        data = np.packbits(spread, 1, "little")
    return data.copy().view(numpy_dtype(dtype)).reshape(shape), end
