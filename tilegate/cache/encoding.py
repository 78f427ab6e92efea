"""An entry as bytes: a checksum, a line of JSON, and the data of its arrays. Reading one runs no code."""

import hashlib
import json
import math
from typing import Any

import numpy as np

from tilegate.ir.dtypes import DTYPES, dtype_name, numpy_dtype

_CHECKSUM_BYTES = 32


def encode(key: str, value: Any) -> bytes | None:
    """Write numbers, text and numeric arrays, nested in tuples. None if the value holds anything else."""
    data: list[bytes] = []

    def described(array: object) -> dict[str, object]:
        if not isinstance(array, np.ndarray) or dtype_name(array.dtype) not in DTYPES:
            raise TypeError
        data.append(array.tobytes())
        return {"dtype": dtype_name(array.dtype), "shape": array.shape}

    if not _is_plain(value):
        return None
    try:
        body = b"".join([json.dumps(value, default=described).encode(), b"\n", *data])
    except TypeError:
        return None
    return _checksum(key, body) + body


def decode(key: str, content: bytes) -> Any:
    """Read what `encode` wrote under this key. None if it is damaged, or was written under another."""
    body = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(key, body):
        return None
    start = body.index(b"\n") + 1

    def restored(item: Any) -> Any:
        nonlocal start
        if isinstance(item, list):
            return tuple(map(restored, item))
        if not isinstance(item, dict):
            return item
        array = np.frombuffer(body, numpy_dtype(item["dtype"]), math.prod(item["shape"]), start)
        start += array.nbytes
        return array.reshape(item["shape"]).copy()

    return restored(json.loads(body[:start]))


def _is_plain(value: Any) -> bool:
    """Tell whether a value would come back as it is. A list, a map or one of numpy's scalars would not."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str, np.ndarray)


def _checksum(key: str, body: bytes) -> bytes:
    checksum = hashlib.sha256(key.encode())
    checksum.update(body)
    return checksum.digest()
