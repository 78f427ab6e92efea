"""Narrows a mismatch in a kernel's result down to an op inside it, and says what the wrong elements have in common."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tilegate.ir import Function, Op
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, boxes, has
from tilegate.ops.boxes import Box
from tilegate.simulator import Stopped
from tilegate.simulator.functional.interpreter import Observer


@dataclass
class Recording:
    """All that one call did: a fingerprint of every value of every op, and every store."""

    values: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    stores: list[tuple[Op, Box, int]] = field(default_factory=list)


def record(run: Callable[[Observer], object]) -> Recording:
    recording = Recording()

    def inside(op: Op, value: Array) -> None:
        recording.values[op.result.name][zlib.crc32(np.asarray(value).tobytes())] += 1

    with suppress(Stopped):
        run(Observer(inside=inside, stored=lambda *store: recording.stores.append(store)))
    return recording


def first_difference(kernel: Function, before: Recording, after: Recording) -> Op:
    """The first op that made a value which its namesake never did, or else the op that gives the result."""
    for op in kernel.ops:
        name = op.result.name if op.results and not op.regions else ""
        if name in before.values and name in after.values and after.values[name].keys() - before.values[name].keys():
            return op
    results = [op for op in kernel.ops if op.results and op.result.name in kernel.body.yields]
    return next((op for op in results if has(op, Trait.STORES)), results[-1] if results else kernel.ops[-1])


def pattern(wrong: Array, got: object, want: object, recording: Recording | None = None) -> str | None:
    stores = [store for store in (recording.stores if recording else ()) if len(store[1].offset) == wrong.ndim]
    if stores and (found := _by_tile(wrong, [(box, core) for _, box, core in stores if box.inside(wrong.shape)])):
        return found
    if isinstance(got, np.ndarray) and isinstance(want, np.ndarray) and got.shape == want.shape == wrong.shape:
        new_nan = (got != got) & (want == want)
        if new_nan.any():
            return f"NaN first appears here, at {np.argwhere(new_nan)[0].tolist()}"
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(axis=tuple(k for k in range(wrong.ndim) if k != axis)))
        if 2 * (hit[-1] - hit[0] + 1) <= size and np.count_nonzero(wrong) > 1:
            return f"only indices {hit[0]} to {hit[-1]} of axis {axis}"
    return None


def _by_tile(wrong: Array, stores: list[tuple[Box, int]]) -> str | None:
    written = np.zeros_like(wrong)
    for box, _ in stores:
        boxes.select(written, box)[...] = True
    if not (wrong & written).any():
        return "those elements are never written"
    hit = [(box, core) for box, core in stores if boxes.select(wrong, box).any()]
    for axis in range(wrong.ndim):
        starts = {box.offset[axis] for box, _ in stores}
        if len(starts) > 1 and {box.offset[axis] for box, _ in hit} == {max(starts)}:
            return f"only the last tile of axis {axis}"
    if len({core for _, core in hit}) == 1 < len({core for _, core in stores}):
        return f"only tiles of core {hit[0][1]}"
    return f"only the tile at {list(hit[0][0].offset)}" if len(hit) == 1 < len(stores) else None
