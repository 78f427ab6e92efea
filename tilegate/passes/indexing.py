"""Folds a chain of movement ops into one descriptor: an offset on each source axis, and a walk for each tile axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilegate.ir import Op, Shape, Size
from tilegate.ir.sizes import evaluate, product
from tilegate.ops.attributes import Pad, Slice, Transpose, Window

Walk = tuple[int, Size]  # a source axis, and the step along it
STILL: Walk = (0, 0)


@dataclass(frozen=True)
class Index:
    """The elements of a tile, as an offset into a tensor and a walk for each tile axis."""

    offset: Shape
    walks: tuple[Walk, ...]

    def through(self, op: Op, source: Shape) -> "Index":
        """Name the same elements in the op's operand instead of its result."""
        return self.along(*axis_map(op, source))

    def along(self, start: Shape, walks: Sequence[Walk]) -> "Index":
        """Name the same elements in another tensor, which this one's axes walk from `start`."""
        offset = list(start)
        for (axis, step), position in zip(walks, self.offset, strict=True):
            if step != 0:
                offset[axis] += step * position
        steps = [STILL if step == 0 else (walks[axis][0], walks[axis][1] * step) for axis, step in self.walks]
        return Index(tuple(offset), tuple(STILL if step == 0 else (axis, step) for axis, step in steps))

    def attrs(self) -> dict[str, Shape]:
        axes, steps = tuple(axis for axis, _ in self.walks), tuple(step for _, step in self.walks)
        return {"offset": self.offset, "axes": axes, "steps": steps}


class Patch(NamedTuple):
    """The box of a tensor that holds a tile of overlapping windows, with each element once."""

    shape: Shape
    steps: tuple[int, ...]  # along each of the tensor's axes
    walks: tuple[Walk, ...]  # of the tile's axes, within the patch


def patch_of(index: Index, tile: Sequence[Size]) -> Patch | None:
    """Find a tile's patch. None unless every step is a known distance forwards."""
    if not all(isinstance(step, int) and step >= 0 for _, step in index.walks):
        return None
    walks = [(axis, evaluate(step, {})) for axis, step in index.walks]
    steps = [math.gcd(*(step for axis, step in walks if axis == k)) or 1 for k in range(len(index.offset))]
    local = [(axis, step // steps[axis]) if step else STILL for axis, step in walks]
    shape: list[Size] = [1] * len(steps)
    for (axis, step), count in zip(local, tile, strict=True):
        if step != 0:
            shape[axis] += step * (count - 1)
    return Patch(tuple(shape), tuple(steps), tuple(local))


def axis_map(op: Op, source: Shape) -> tuple[Shape, list[Walk]]:
    """Find where the result's first element lies in the source, and how each of its axes walks from there."""
    origin, rank = (0,) * len(source), op.result.type.rank
    match op.kind:
        case "transpose":
            return origin, [(axis, 1) for axis in Transpose(op).perm]
        case "broadcast":
            return origin, [
                (k, 1) if k >= 0 and source[k] != 1 else STILL for k in range(len(source) - rank, len(source))
            ]
        case "slice":
            return Slice(op).start, list(enumerate(Slice(op).step))
        case "pad":
            return tuple(-amount for amount in Pad(op).low), [(axis, 1) for axis in range(rank)]
        case "window":
            window = Window(op)
            kept = len(source) - len(window.sizes)
            sliding: list[Walk] = [*enumerate(window.strides, kept), *enumerate(window.dilations, kept)]
            return origin, [*((axis, 1) for axis in range(kept)), *sliding]
    walks = split_axes(source, op.result.type.shape)
    if walks is None:
        raise ValueError(f"a reshape from {list(source)} that merges axes cannot be a strided copy")
    return origin, walks


def split_axes(source: Shape, shape: Shape) -> list[Walk] | None:
    """Express a reshape as walks, if it only splits axes and adds or drops those of size 1."""
    if len(source) == len(shape) and sum(a != b for a, b in zip(source, shape, strict=True)) <= 1:
        return [(axis, 1) for axis in range(len(shape))]  # at most one size is respelled
    walks, taken = [STILL] * len(shape), 0
    for axis, size in enumerate(source):
        ends = (end for end in range(taken, len(shape) + 1) if product(shape[taken:end]) == size)
        if (end := next(ends, None)) is None:
            return None
        for k in range(taken, end):
            walks[k] = STILL if shape[k] == 1 else (axis, product(shape[k + 1 : end]))
        taken = end
    return walks if all(size == 1 for size in shape[taken:]) else None
