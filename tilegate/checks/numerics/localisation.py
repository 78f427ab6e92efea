"""Narrows a mismatch in a tiled kernel's result down to one op, and says what the wrong elements have in common."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilegate.checks.numerics.comparison import Bound, Comparison, compare
from tilegate.ir import Function, Op
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, boxes, has
from tilegate.ops.boxes import Box
from tilegate.simulator import ExecutionError, Observer

MAX_ELEMENTS = 1 << 25
NEAR = 1e-9  # both sides are run in float64
NAN = -1e300  # stands in for it, since it equals nothing

Run = Callable[[Observer], object]


@dataclass
class Recording:
    """All that one call did: a fingerprint of every value of every op, and every store."""

    values: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    stores: list[tuple[Op, Box, int]] = field(default_factory=list)


def record(run: Run) -> Recording:
    recording = Recording()

    def inside(op: Op, value: Array) -> None:
        recording.values[op.result.name].add(zlib.crc32(np.asarray(value).tobytes()))

    with suppress(ExecutionError), np.errstate(all="ignore"):
        run(Observer(inside=inside, stored=lambda *store: recording.stores.append(store)))
    return recording


def first_changed_op(kernel: Function, before: Recording, after: Recording) -> Op | None:
    """Find the first op that made a tile which the op of the same name never did."""
    for op in kernel.ops:
        name = op.result.name if op.results and not op.regions else ""
        if name in before.values and name in after.values and after.values[name] - before.values[name]:
            return op
    return None


def first_novel_op(kernel: Function, untiled: Iterable[Any], tiled: Run) -> Op | None:
    """Find the first op of a kernel that has just been tiled to make a number which the untiled values lack.

    Partial sums apart, each element of each tile is also an element of some untiled tensor. So that op is the one that
    went wrong, or the first to compute on elements that were read from the wrong place.
    """
    seen = [each for each in untiled if isinstance(each, np.ndarray)]
    if sum(each.size for each in seen) > MAX_ELEMENTS:
        return None
    known = np.unique(np.concatenate([[0.0], *map(_numbers, seen)]))
    partial, novel = _partial_sums(kernel), set[Op]()

    def look(op: Op, tile: Array) -> None:
        if op not in partial and op not in novel and not _among(_numbers(tile), known):
            novel.add(op)

    def finishing_position(op: Op) -> int:
        """A loop's result is known only after its body has run."""
        return kernel.ops.index([op, *(inner for region in op.regions for inner in region.walk())][-1])

    with suppress(ExecutionError), np.errstate(all="ignore"):
        tiled(Observer(inside=look))
    first = min(novel, key=finishing_position, default=None)
    if first is not None and first.regions:
        return next((op for op in first.regions[0].walk() if op in partial and has(op, Trait.COMPUTE)), first)
    return first


def storing_op(kernel: Function) -> Op:
    return next((op for op in kernel.ops if has(op, Trait.STORES)), kernel.ops[-1])


def same_named_differences(
    got: Mapping[str, Any], want: Mapping[str, Any], bound: Callable[[Any], Bound]
) -> Iterator[tuple[str, Comparison]]:
    """Yield, in the order of `got`, each value that kept its name and its type, and is past its bound."""
    for name in (name for name in got if name in want):
        found = compare(got[name], want[name], bound(want[name]))
        if not found.agrees and not found.types_differ:
            yield name, found


def pattern(wrong: Array, got: object, want: object, recording: Recording | None = None) -> str | None:
    """Say what the wrong elements have in common, if anything."""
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
            indices = f"index {hit[0]}" if len(hit) == 1 else f"indices {hit[0]} to {hit[-1]}"
            return f"only {indices} of axis {axis}"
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


def _partial_sums(kernel: Function) -> set[Op]:
    """Find what a loop starts from, and whatever it has summed so far."""
    found = {op for op in kernel.ops if has(op, Trait.GENERATOR)}
    for loop in (op for op in kernel.ops if op.regions and op.operands):
        names = {param.name for param in loop.regions[0].params}
        for op in loop.regions[0].walk():
            if op.kind in ("matmul", "reduce", "scan") or names.intersection(op.operands):
                found.add(op)
                names.update(value.name for value in op.results)
    return found


def _numbers(array: Array) -> Array:
    return np.empty(0) if array.dtype.kind in "OUS" else np.nan_to_num(np.asarray(array, np.float64).ravel(), nan=NAN)


def _among(numbers: Array, known: Array) -> bool:
    above = np.minimum(np.searchsorted(known, numbers), known.size - 1)
    distance = np.minimum(np.abs(known[above] - numbers), np.abs(known[above - 1] - numbers))
    return bool((distance <= NEAR * (np.abs(numbers) + NEAR)).all())
