"""Expands a weight that is stored sparsely."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tflite

from tilegate.errors import PastLimit
from tilegate.ir.dtypes import Array

MAX_DENSE_BYTES = 2**31
_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def densified(values: Array, shape: Sequence[int], sparsity: Any) -> Array:
    """Put the stored values in their places. Raises `ValueError` or `LookupError` if they have none.

    The axes, and after them those inside a block, are stored as the levels of a tree, each dense or compressed.
    """
    if math.prod(shape) * values.itemsize > MAX_DENSE_BYTES:
        raise PastLimit(f"A sparse weight of {list(shape)} is past the limit of {MAX_DENSE_BYTES:,} bytes when dense.")
    order = sparsity.TraversalOrderAsNumpy().tolist()
    levels = [sparsity.DimMetadata(level) for level in range(len(order))]
    indices = dict(zip(order, _leaves(levels, math.prod(shape)), strict=True))
    for block in range(sparsity.BlockMapLength()):
        axis, inner = sparsity.BlockMap(block), len(shape) + block
        indices[axis] = indices[axis] * levels[order.index(inner)].DenseSize() + indices[inner]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(indices[axis] for axis in range(len(shape)))] = values
    return dense


def _leaves(levels: Sequence[Any], most: int) -> list[Array]:
    """Find each stored value's index on every level."""
    indices: list[Array] = []
    count = 1
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            if count * level.DenseSize() > most:
                raise ValueError("it has more values than places")
            children, own = np.full(count, level.DenseSize()), np.tile(np.arange(level.DenseSize()), count)
        else:
            children = np.diff(_numbers(level.ArraySegmentsType(), level.ArraySegments()))
            own = _numbers(level.ArrayIndicesType(), level.ArrayIndices())
            if children.sum() != own.size:
                raise ValueError("its segments do not cover its indices")
        indices = [*(np.repeat(each, children) for each in indices), own]
        count = own.size
    return indices


def _numbers(kind: int, table: Any) -> Array:
    vector = _VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy(), np.int64)
