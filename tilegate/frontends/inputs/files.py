"""Files of tensors. A header is believed only as far as the file bears it out, and nothing is unpickled."""

import io
import json
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tilegate.errors import Rejected
from tilegate.frontends import formats
from tilegate.frontends.inputs.signature import Container
from tilegate.frontends.onnx.tensors import parse_value
from tilegate.ir.dtypes import Array, numpy_dtype

MAX_UNPACKED_BYTES = 2**32
_DAMAGE = (
    *(ValueError, LookupError, TypeError, OverflowError, EOFError, RuntimeError),
    *(TokenError, zipfile.BadZipFile, zlib.error),
)
_SAFETENSORS = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Stored:
    """A value that has not been loaded yet."""

    name: str  # empty if the format keeps none
    shape: tuple[int, ...] | None  # None if only loading tells
    load: Callable[[], Any]


@contextmanager
def stored_in(file: IO[bytes], name: str, container: Container) -> Iterator[list[Stored]]:
    """What a file holds, to be loaded within the block. A protobuf does not say what it is, so `container` does."""
    if formats.peek(file).startswith(formats.GZIP):
        file = io.BytesIO(formats.gunzip(file, name))
    try:
        yield _contents(file, name, container)
    except _DAMAGE as problem:
        raise Rejected(f"{name} is truncated or damaged: {problem}.") from None


def _contents(file: IO[bytes], name: str, container: Container) -> list[Stored]:
    head = formats.peek(file)
    if head.startswith(b"\x93NUMPY"):
        return [_npy(file, formats.length(file), "", name)]
    if head.startswith(b"PK"):
        archive = zipfile.ZipFile(file)
        if all(member.endswith(".npy") for member in archive.namelist()):
            return _npz(archive, name)
    if head[4:9] == b"\0\0\0\0{":
        return _safetensors(file)
    formats.refuse_foreign(head, name, "a file of tensors")
    found = parse_value(file.read(formats.MAX_GRAPH_BYTES), container)
    if found is None:
        raise Rejected(f"{name} is not a .npz, .npy, .safetensors or ONNX .pb file, or is truncated.")
    return [Stored(found[0], None, lambda: found[1])]


def _npz(archive: zipfile.ZipFile, name: str) -> list[Stored]:
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise Rejected(f"{name} unpacks to {size:,} bytes, past the limit of {MAX_UNPACKED_BYTES:,}.")
    return [_npy(archive.open(each), each.file_size, each.filename.removesuffix(".npy"), name) for each in members]


def _npy(file: IO[bytes], size: int, key: str, name: str) -> Stored:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    what = repr(key) if key else "its array"
    if dtype.hasobject:
        raise Rejected(f"{name} holds {what} as pickled objects, and tilegate never unpickles. Save plain arrays.")
    if (declared := math.prod(shape) * max(dtype.itemsize, 1)) > size - file.tell():
        raise ValueError(f"{what} declares {declared:,} bytes and has {size - file.tell():,}")

    def load() -> Array:
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)

    return Stored(key, shape, load)


def _safetensors(file: IO[bytes]) -> list[Stored]:
    def load(start: int, end: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        file.seek(start)
        return np.frombuffer(file.read(end - start), dtype).reshape(shape)

    size = formats.length(file)
    base = 8 + struct.unpack("<Q", file.read(8))[0]
    if base > size:
        raise ValueError("its header is longer than the file")
    header, found = json.loads(file.read(base - 8)), []
    header.pop("__metadata__", None)
    for key, entry in header.items():
        if entry["dtype"] not in _SAFETENSORS:
            raise ValueError(f"{key!r} has the unknown dtype {entry['dtype']!r}")
        dtype, shape = numpy_dtype(_SAFETENSORS[entry["dtype"]]), tuple(entry["shape"])
        start, end = (base + offset for offset in entry["data_offsets"])
        if not base <= start <= end <= size or end - start != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the bytes of {key!r} do not match its shape")
        found.append(Stored(key, shape, partial(load, start, end, dtype, shape)))
    return found
