"""Keeps large values in temporary files, so that a run's values need not fit in memory."""

import mmap
import tempfile
from weakref import WeakSet

import numpy as np

from tilegate.ir.dtypes import Array

_MAPPINGS: WeakSet[mmap.mmap] = WeakSet()


def spilled(value: Array) -> Array:
    """Return a read-only copy that is mapped from a file."""
    with tempfile.TemporaryFile() as file:
        file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        file.flush()
        _MAPPINGS.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(mapping, np.uint8).view(value.dtype).reshape(value.shape)


def evict_spilled(step_number: int) -> None:
    """Every few steps, unmap the pages that have been read. They would stay resident until the run is freed."""
    if step_number % 16 == 0:
        for mapping in list(_MAPPINGS):
            mapping.madvise(mmap.MADV_DONTNEED)
