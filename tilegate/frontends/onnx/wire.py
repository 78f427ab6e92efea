"""Takes the large weights out of a binary model before protobuf parses it, which saves two copies of each."""

import mmap
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilegate.frontends.formats import MAX_GRAPH_BYTES
from tilegate.ir.dtypes import Array

LARGE = 1 << 16
_MAX_FIELDS = 100_000  # in the graph; protobuf reads more of them far faster than this does
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # field numbers, in ModelProto, GraphProto and TensorProto
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types


class _Field(NamedTuple):
    number: int | None  # None unless it is delimited, as all that we look for are
    start: int
    payload: int
    end: int


def _read(file: BufferedReader, size: int) -> Array:
    return np.fromfile(file, np.uint8, size)


def split_weights(
    path: Path, take: Callable[[BufferedReader, int], Any] = _read
) -> tuple[bytes, dict[int, Any]] | None:
    """Split a file into the model without its large weights, and their bytes by initializer.

    `take` is given the file, at a weight of so many bytes, and what it returns stands for them.
    Returns None if the file is small, has very many nodes, or is not plainly a model.
    """
    try:
        if not path.is_file() or not 16 * LARGE <= path.stat().st_size <= MAX_GRAPH_BYTES:
            return None
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _split(data, file, take) if data[0] == 0x08 else None
    except (OSError, ValueError, IndexError):
        return None  # the usual reader says what is wrong


def _split(data: mmap.mmap, file: BufferedReader, take: Callable[..., Any]) -> tuple[bytes, dict[int, Any]] | None:
    [graph] = (field for field in _fields(data, 0, len(data)) if field.number == _GRAPH)
    parts: list[bytes] = []
    weights, index = {}, -1
    for field in _fields(data, graph.payload, graph.end):
        if len(parts) == _MAX_FIELDS:
            return None
        index += field.number == _INITIALIZER
        inner = _fields(data, field.payload, field.end) if field.number == _INITIALIZER else ()
        match [each for each in inner if each.number == _RAW_DATA]:
            case [raw] if raw.end - raw.payload >= LARGE:
                file.seek(raw.payload)
                weights[index] = take(file, raw.end - raw.payload)
                parts.append(_delimited(_INITIALIZER, data[field.payload : raw.start] + data[raw.end : field.end]))
            case _:
                parts.append(data[field.start : field.end])
    return data[: graph.start] + _delimited(_GRAPH, b"".join(parts)) + data[graph.end :], weights


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[_Field]:
    while (start := at) < end:
        tag, at = _varint(data, at)
        size, payload = _varint(data, at) if tag & 7 in (_VARINT, _DELIMITED) else (0, at)
        if tag & 7 not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
            raise ValueError("an unknown wire type")
        at = payload + (size if tag & 7 == _DELIMITED else _FIXED_BYTES.get(tag & 7, 0))
        if at > end:
            raise ValueError("a field runs past its message")
        yield _Field(tag >> 3 if tag & 7 == _DELIMITED else None, start, payload, at)


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("a number with no end")


def _delimited(number: int, payload: bytes) -> bytes:
    head, size = bytearray([number << 3 | _DELIMITED]), len(payload)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + payload
