"""Which elements of a tensor an instruction touches. Boxes are compared, not address ranges: columns interleave."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tilegate.checks.sanitizers.defects import Location
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import evaluate
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Indexed
from tilegate.simulator.stream.unrolling import TensorAccess, UnrolledKernel
from tilegate.targets import DDR

Runs: TypeAlias = tuple[tuple[int, int], ...]  # the indices on one axis, as sorted half-open ranges
Footprint: TypeAlias = tuple[Runs, ...]  # every combination of those, since each tile axis walks one tensor axis


class AccessedTensor:
    """One of an unrolled kernel's tensors, with each access to it and that access's footprint."""

    def __init__(self, unrolled: UnrolledKernel, name: str) -> None:
        self.unrolled, self.name, type_ = unrolled, name, unrolled.kernel.types[name]
        self.shape: tuple[int, ...] = evaluate(type_.shape, unrolled.sizes)
        self.bits = DTYPES[type_.dtype].bits
        self.tier = unrolled.kernel.types[name].tier or DDR
        footprints = ((access, self._footprint(access)) for access in unrolled.accesses.get(name, ()))
        self.accesses = [(access, footprint) for access, footprint in footprints if footprint is not None]

    def _footprint(self, access: TensorAccess) -> Footprint | None:
        """Find the elements that an access covers, or None if there are none.

        A gather or a scatter may touch any index on its axis.
        """
        runs: list[Runs] = [((0, size),) if size else () for size in self.shape]
        if box := access.box:
            if min(box.extent, default=1) <= 0:
                return None
            op = self.unrolled.instruction(access).op
            indexed = Indexed(op).axis if has(op, Trait.INDEXED) else None
            walks = _walks(box.axes, box.steps, box.extent, len(runs))
            for axis, size in enumerate(self.shape):
                if axis != indexed:
                    runs[axis] = _runs(box.offset[axis], walks[axis], size)
        return tuple(runs) if all(runs) else None

    def location(self, index: int, address: int = 0) -> Location:
        """Locate one of `accesses`. Its bytes count from `address`."""
        access, footprint = self.accesses[index]
        first = last = 0
        for size, runs in zip(self.shape, footprint, strict=True):
            first, last = first * size + runs[0][0], last * size + runs[-1][1] - 1
        span = address + first * self.bits // 8, address - (-(last + 1) * self.bits // 8)
        instruction = self.unrolled.instruction(access)
        pipe = self.unrolled.streams[access.core].pipes[instruction.pipe]
        return Location(instruction.op, pipe, access.core, self.tier, span)

    def describe(self, footprint: Footprint) -> str:
        return f"%{self.name}[{', '.join(f'{runs[0][0]}:{runs[-1][1]}' for runs in footprint)}]"


@lru_cache(maxsize=1 << 10)
def _walks(axes: tuple[int, ...], steps: tuple[int, ...], extent: tuple[int, ...], rank: int) -> tuple[Runs, ...]:
    """List, for each axis of the tensor, the step and the count of each tile axis that moves along it."""
    moving = [(axis, step, count) for axis, step, count in zip(axes, steps, extent, strict=True) if step and count > 1]
    return tuple(tuple((step, count) for axis, step, count in moving if axis == k) for k in range(rank))


@lru_cache(maxsize=1 << 14)
def _runs(offset: int, walks: Runs, size: int) -> Runs:
    runs = [(offset, offset + 1)]
    for step, count in sorted(walks, key=lambda walk: abs(walk[0])):
        if len(runs) == 1 and abs(step) <= runs[0][1] - runs[0][0]:
            reach = step * (count - 1)
            runs = [(runs[0][0] + min(reach, 0), runs[0][1] + max(reach, 0))]
        else:
            runs = _merged((start + step * k, stop + step * k) for start, stop in runs for k in range(count))
    return tuple((max(start, 0), min(stop, size)) for start, stop in runs if max(start, 0) < min(stop, size))


def _merged(runs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(runs):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def selection(footprint: Sequence[Runs]) -> tuple[Any, ...]:
    """Turn a footprint into a numpy index."""
    if all(len(runs) == 1 for runs in footprint):
        return (*(slice(*runs[0]) for runs in footprint), ...)
    return np.ix_(*(np.concatenate([np.arange(*run) for run in runs]) for runs in footprint))


class Grid:
    """A tensor cut wherever a footprint starts or ends. A regular tiling has one cell for each tile."""

    def __init__(self, tensor: AccessedTensor) -> None:
        self.cuts: list[list[int]] = []
        self._cells: list[dict[Runs, Runs]] = []
        for axis, size in enumerate(tensor.shape):
            seen = {footprint[axis] for _, footprint in tensor.accesses}
            self.cuts.append(sorted({0, size, *(edge for runs in seen for run in runs for edge in run)}))
            number = {cut: index for index, cut in enumerate(self.cuts[-1])}
            self._cells.append({runs: tuple((number[a], number[b]) for a, b in runs) for runs in seen})
        self.shape = tuple(len(cuts) - 1 for cuts in self.cuts)

    def select(self, footprint: Footprint) -> tuple[Any, ...]:
        return selection([cells[runs] for cells, runs in zip(self._cells, footprint, strict=True)])

    def footprint(self, cell: Sequence[int]) -> Footprint:
        return tuple(((cuts[index], cuts[index + 1]),) for cuts, index in zip(self.cuts, cell, strict=True))
