"""Keeps a run's values without holding them all in memory."""

import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet, finalize

import numpy as np

from tilegate.checks.numerics.steps import Deferred, Step
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, has

IN_MEMORY_BYTES = 16 << 20  # of one run's values
SPILLED_BYTES = 1 << 13  # past that, a value of this size goes to a mapped file
FORGOTTEN_BYTES = 1 << 15  # and one of this size is made again when it is read, if it comes cheaply from weights
MAX_STEPS_AGAIN = 12  # in a row, to make it
RECENT = 4  # of those values are remembered, since the next step is likely to read them
SEGMENT_BYTES = 32 << 20  # of such a file, unless one value is larger
ALIGNMENT = 64

_MAPPINGS: WeakSet[mmap.mmap] = WeakSet()


class Keeper:
    """Serves one run. `run` runs a step."""

    def __init__(self, run: Callable[[Step], list[Any]]) -> None:
        self.run = run
        self._held_bytes = 0
        self._segment: _Segment | None = None
        self._recent = lru_cache(RECENT)(run)

    def results(self, step: Step) -> list[Any]:
        """Run a step, and return for each result what its term is to hold."""
        depth = max((held.depth for held in step.held if type(held) is Deferred), default=0)
        if self._held_bytes <= IN_MEMORY_BYTES or depth >= MAX_STEPS_AGAIN or not _comes_cheaply_from_weights(step):
            return [self._kept(step, value) for value in self.run(step)]
        [value] = self._recent(step)
        if value.nbytes < FORGOTTEN_BYTES or (not depth and _is_a_view(value, step.held)):
            return [value]
        like = np.broadcast_to(np.empty((), value.dtype), value.shape)
        return [Deferred(lambda: self._recent(step)[0], like, depth + 1)]

    def _kept(self, step: Step, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or step.op.kind == "const" or value.dtype.hasobject:
            return value
        if has(step.op, Trait.MOVEMENT) and _is_a_view(value, step.held):
            return value
        self._held_bytes += value.nbytes
        if self._held_bytes <= IN_MEMORY_BYTES or value.nbytes < SPILLED_BYTES:
            return value
        if self._segment is None or not self._segment.takes(value):
            self._segment = _Segment(max(SEGMENT_BYTES, value.nbytes))
        return self._segment.spilled(value)


class _Segment:
    """A temporary file that is mapped once, and filled with values. It lasts as long as any of them."""

    def __init__(self, size: int) -> None:
        self.file, self.owner, self.used = tempfile.TemporaryFile(), os.getpid(), 0  # noqa: SIM115
        finalize(self, self.file.close)
        self.file.truncate(size)
        self.mapping = mmap.mmap(self.file.fileno(), size, access=mmap.ACCESS_READ)
        _MAPPINGS.add(self.mapping)

    def takes(self, value: Array) -> bool:
        """A forked copy of the process shares the file, and must leave the rest of it to its owner."""
        return self.owner == os.getpid() and self.used + value.nbytes <= len(self.mapping)

    def spilled(self, value: Array) -> Array:
        """Return a read-only copy."""
        start = self.file.seek(self.used)
        self.file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        self.file.flush()
        self.used += value.nbytes + -value.nbytes % ALIGNMENT
        return np.frombuffer(self.mapping, np.uint8, value.nbytes, start).view(value.dtype).reshape(value.shape)


def evict_spilled(step_number: int) -> None:
    """Every few steps, unmap the pages that have been read. They would stay resident until the run is freed."""
    if step_number % 16 == 0:
        for mapping in list(_MAPPINGS):
            mapping.madvise(mmap.MADV_DONTNEED)


def _comes_cheaply_from_weights(step: Step) -> bool:
    """So do weights of 4 bits once they are unpacked and scaled, at many times their own size."""
    is_cheap = step.kernel is None and has(step.op, Trait.ELEMENTWISE | Trait.MOVEMENT)
    return is_cheap and bool(step.operands) and not any(operand.from_inputs for operand in step.operands)


def _is_a_view(value: Array, operands: Sequence[Any]) -> bool:
    return any(isinstance(each, np.ndarray) and np.may_share_memory(value, each) for each in operands)
