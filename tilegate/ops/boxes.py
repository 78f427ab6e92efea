"""The one descriptor that views and copies share, and its semantics on numpy arrays.

Tile axis `t` walks the tensor's axis `axes[t]` in steps of `steps[t]`, starting from `offset`. A step
of 0 broadcasts, a negative step flips, and two tile axes on one tensor axis make a window.
"""

from functools import lru_cache
from operator import add, le, mul
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilegate.ir.dtypes import Array
from tilegate.ops.movement import combine_at, in_range, scalar
from tilegate.ops.primitive import Trap

Ints = tuple[int, ...]


class Box(NamedTuple):
    """A descriptor at known sizes, with how many elements it takes along each tile axis."""

    offset: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    extent: tuple[int, ...]

    def corners(self) -> tuple[list[int], list[int]]:
        """Find the least and the greatest index that it touches on each axis of the tensor."""
        low, high = list(self.offset), list(self.offset)
        for axis, step, count in zip(self.axes, self.steps, self.extent, strict=True):
            if step > 0:
                high[axis] += step * (count - 1)
            elif step:
                low[axis] += step * (count - 1)
        return low, high

    def inside(self, shape: tuple[int, ...]) -> bool:
        least, most = offsets_inside(self.axes, self.steps, self.extent, shape)
        if len(self.offset) != len(shape):
            raise ValueError(f"an offset of {list(self.offset)} does not suit a tensor of shape {list(shape)}")
        return (all(map(le, least, self.offset)) and all(map(le, self.offset, most))) or 0 in self.extent

    def outside(self, shape: tuple[int, ...]) -> Trap:
        low, high = self.corners()
        return Trap("out-of-bounds", f"touches {low} to {high} of a tensor of shape {list(shape)}")


@lru_cache(maxsize=1 << 12)  # a loop's trips differ only in their offsets
def offsets_inside(axes: Ints, steps: Ints, extent: Ints, shape: Ints) -> tuple[list[int], list[int]]:
    """Find the least and the greatest offset at which a box stays inside a tensor of this shape."""
    low, high = Box((0,) * len(shape), axes, steps, extent).corners()
    return [-each for each in low], [size - 1 - each for each, size in zip(high, shape, strict=True)]


@lru_cache(maxsize=1 << 12)
def strides_of(axes: Ints, steps: Ints, whole: Ints) -> Ints:
    """Compute a box's strides from those of its whole tensor."""
    return tuple(step and step * whole[axis] for axis, step in zip(axes, steps, strict=True))


@lru_cache(maxsize=1 << 12)
def _is_a_slice(axes: Ints, steps: Ints, extent: Ints, rank: int) -> bool:
    walks = enumerate(zip(axes, steps, extent, strict=True))
    return len(axes) == rank > 0 and all(count == 1 or (axis, step) == (k, 1) for k, (axis, step, count) in walks)


def select(tensor: Array, box: Box) -> Array:
    """Get the box as a writable window onto the tensor."""
    if not box.inside(tensor.shape):
        raise box.outside(tensor.shape)
    return _window(tensor, box)


def read(tensor: Array, box: Box, fill: Any = None) -> Array:
    """Read the box's elements. Those outside the tensor are `fill`, or a trap if there is none."""
    if box.inside(tensor.shape):
        return _window(tensor, box)
    if fill is None:
        raise box.outside(tensor.shape)
    low, high = box.corners()
    padded = np.full([b - a + 1 for a, b in zip(low, high, strict=True)], scalar(fill, tensor.dtype))
    kept = [(max(a, 0), min(b + 1, size)) for a, b, size in zip(low, high, tensor.shape, strict=True)]
    if all(start < stop for start, stop in kept):
        places = tuple(slice(start - a, stop - a) for (start, stop), a in zip(kept, low, strict=True))
        padded[places] = tensor[tuple(slice(*ends) for ends in kept)]
    return _window(padded, box._replace(offset=tuple(o - a for o, a in zip(box.offset, low, strict=True))))


def gather(tensor: Array, box: Box, axis: int, indices: Array) -> Array:
    """Read the box's elements, with the tensor's `axis` taken from a tile of indices."""
    if 0 in box.extent:
        return np.empty(box.extent, tensor.dtype)
    return np.broadcast_to(tensor[_places(tensor, box, axis, indices)], box.extent)


def scatter(tensor: Array, box: Box, axis: int, indices: Array, updates: Array, combine: str) -> None:
    """Combine updates into the box's elements, with the tensor's `axis` taken from a tile of indices."""
    if 0 not in box.extent:
        places = tuple(np.broadcast_to(place, box.extent) for place in _places(tensor, box, axis, indices))
        combine_at(tensor, places, updates, combine)


def _places(tensor: Array, box: Box, indexed: int, indices: Array) -> tuple[Any, ...]:
    picked = in_range(indices, tensor.shape[indexed])
    if not box.inside(tensor.shape):
        raise box.outside(tensor.shape)
    places: list[Any] = list(box.offset)
    for axis, step, counts in zip(box.axes, box.steps, np.indices(box.extent, sparse=True), strict=True):
        if step:
            places[axis] = places[axis] + step * counts
    places[indexed] = picked
    return tuple(places)


def _window(tensor: Array, box: Box) -> Array:
    if 0 in box.extent:
        return np.empty(box.extent, tensor.dtype)
    whole = tensor.strides
    strides = strides_of(box.axes, box.steps, whole)
    if tensor.flags.c_contiguous:
        return np.ndarray(box.extent, tensor.dtype, tensor, sum(map(mul, box.offset, whole)), strides)
    if _is_a_slice(box.axes, box.steps, box.extent, tensor.ndim):
        return tensor[tuple(map(slice, box.offset, map(add, box.offset, box.extent)))]
    corner = tensor[tuple(slice(index, None) for index in box.offset)]
    # `as_strided` loses the dtypes that numpy does not know itself, so stride over plain integers.
    return as_strided(corner.view(f"u{tensor.itemsize}"), box.extent, strides).view(tensor.dtype)
