"""Ops that cut a box out of a tensor, or put one in."""

from tilegate.frontends.builder import Depends, Tensor
from tilegate.frontends.onnx.node import ints, size
from tilegate.frontends.onnx.ops.maths import clamp, positions, take
from tilegate.frontends.tflite.registry import op
from tilegate.ir import Size
from tilegate.ir.sizes import ceil_div
from tilegate.ops.primitive import require


def _element(vector: Tensor, index: int) -> Tensor:
    """Get one element of a short vector. If the vector was joined from parts, it depends on its own part only."""
    if vector.op is not None and vector.op.kind == "concat":
        for part in vector.reads:
            length = vector.builder.assumptions.static(part.shape[0])
            if index < length:
                return _element(part, index)
            index -= length
    return vector.at(0, index)


def _from(x: Tensor, axis: int, start: Tensor, count: Size) -> Tensor:
    """Take `count` elements from a start that only the run knows, as in a loop over time."""
    return take(x, x.builder.iota([count], dtype=start.dtype) + start, axis)


@op("SLICE", any_grid=True)
def slice_(x: Tensor, begin: Tensor, lengths: Tensor) -> Tensor:
    assumptions = x.builder.assumptions
    for axis, extent in enumerate(x.shape):
        first, count = _element(begin, axis), size(_element(lengths, axis))
        if first.depends == Depends.DATA and count != -1:
            x = _from(x, axis, first, count)
            continue
        start = size(first)
        count = extent - start if count == -1 else count
        require(assumptions.at_most(0, start) and assumptions.at_most(start + count, extent), "it is out of range")
        x = x.slice(axis, start, count)
    return x


@op("STRIDED_SLICE", any_grid=True)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """Index as Python does. Bit k of each mask says what the k-th index is."""
    steps, axis = ints(strides), 0
    for index, step in enumerate(steps):
        bit = 1 << index
        if ellipsis_mask & bit:
            axis = x.rank - sum(not new_axis_mask >> later & 1 for later in range(index + 1, len(steps)))
        elif new_axis_mask & bit:
            x, axis = x.unsqueeze(axis), axis + 1
        elif shrink_axis_mask & bit:
            x = x.at(axis, 0) if begin_mask & bit else _at(x, axis, _element(begin, index))
        else:
            start = None if begin_mask & bit else size(_element(begin, index))
            stop = None if end_mask & bit else size(_element(end, index))
            x, axis = _range(x, axis, start, stop, step, offset), axis + 1
    return x


def _at(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.depends == Depends.DATA:
        return take(x, index, axis)
    assumptions, place, extent = x.builder.assumptions, size(index), x.shape[axis]
    place = place if assumptions.at_most(0, place) else place + extent
    require(assumptions.at_most(0, place) and assumptions.at_most(place + 1, extent), "an index is out of range")
    return x.at(axis, place)


def _range(x: Tensor, axis: int, start: Size | None, stop: Size | None, step: int, stop_is_offset: bool) -> Tensor:
    require(step != 0, "a stride is 0")
    assumptions, extent = x.builder.assumptions, x.shape[axis]
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def inside(place: Size) -> Size:
        place = place if assumptions.at_most(0, place) else place + extent
        return assumptions.minimum(assumptions.maximum(place, low), high)

    first = (low if step > 0 else high) if start is None else inside(start)
    last = (high if step > 0 else low) if stop is None else inside(first + stop if stop_is_offset else stop)
    count = ceil_div(last - first if step > 0 else first - last, abs(step))
    return x.slice(axis, first, assumptions.maximum(count, 0), step)


@op("DYNAMIC_UPDATE_SLICE", any_grid=True)
def dynamic_update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """Overwrite a box. Its corner is moved as far as it must be for the box to fit."""
    inside = x.builder.constant(True)
    for axis, (extent, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        if x.builder.assumptions.equal(extent, length):
            continue
        place = positions(x, axis, starts.dtype) - clamp(_element(starts, axis), 0, extent - length)
        inside &= (place >= 0) & (place < length)
        update = update if length == 1 else update.gather(clamp(place, 0, length - 1), axis)
    return inside.select(update, x)
