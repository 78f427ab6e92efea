"""Ops that rearrange a tensor by a rule that does not depend on its elements."""

from collections.abc import Sequence
from itertools import accumulate

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.limits import MAX_PIECES
from tilegate.frontends.onnx.node import Ints, Item, Node, ints, sizes
from tilegate.frontends.onnx.ops.creation import checked_shape
from tilegate.frontends.onnx.ops.maths import clamp, modulo, pad_with, require_one_of, take
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.sizes import ceil_div, product
from tilegate.ops.primitive import require, require_axes

_FAR = 2**31 - 1  # exporters write "to the end" as the largest int32 or int64


@op("Identity", any_value=True)
def identity(x: Item) -> Item:
    return x


@op("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0, consumed_inputs: Ints = ()) -> Tensor:
    assumptions, wanted = x.builder.assumptions, sizes(shape)
    for axis, size in enumerate(wanted[: x.rank]):
        if not allowzero and size != x.shape[axis] and assumptions.equal(size, 0):
            wanted[axis] = x.shape[axis]
    if free := [axis for axis, size in enumerate(wanted) if not assumptions.at_most(0, size)]:
        require(len(free) == 1 and assumptions.equal(wanted[free[0]], -1), f"{wanted} is not a shape")
        wanted[free[0]] = product(x.shape) // product(size for axis, size in enumerate(wanted) if axis != free[0])
    return x.reshape(wanted)


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    require(-x.rank <= axis <= x.rank, f"a tensor of rank {x.rank} cannot be split at axis {axis}")
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


@op("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    assumptions = x.builder.assumptions
    if axes is None:
        return x.reshape([size for size in x.shape if not assumptions.equal(size, 1)])
    dropped = {x.axis(axis) for axis in ints(axes)}
    for axis in sorted(dropped):
        assumptions.same(x.shape[axis], 1)
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    given = ints(axes)
    rank, old = x.rank + len(given), iter(x.shape)
    added = [axis + rank if axis < 0 else axis for axis in given]
    require_axes(added, rank)
    return x.reshape([1 if axis in added else next(old) for axis in range(rank)])


@op("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(reversed(range(x.rank)) if perm is None else map(x.axis, perm))


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = checked_shape(x, shape)
    x = x.ranked(len(wanted))
    pairs = map(x.builder.assumptions.broadcast, x.shape, [*[1] * (x.rank - len(wanted)), *wanted])
    return x.broadcast([new if old == 1 else old for old, new in pairs])


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = checked_shape(x, repeats)
    require(len(counts) == x.rank, f"it has {len(counts)} repeats for {x.rank} axes")
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = x.reshape([each for count, size in pairs for each in ((size,) if count == 1 else (1, size))])
    copies = spaced.broadcast([each for count, size in pairs for each in ((size,) if count == 1 else (count, size))])
    return copies.reshape([count * size for count, size in pairs])


@op("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    filled = [part for part in parts if part.shape != (0,)]  # PyTorch joins an empty vector to a tensor of any rank
    return parts[0].builder.concat(filled or parts[:1], axis)


@op("Split")
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> tuple[Tensor, ...]:
    total, count = x.shape[x.axis(axis)], num_outputs or node.outputs
    if split is not None and (lengths := checked_shape(x, split)):
        return tuple(pieces(x, axis, lengths))
    require_few_pieces(count)
    if not num_outputs:
        return tuple(pieces(x, axis, [total // count] * count))
    ends = [x.builder.assumptions.minimum(ceil_div(total, count) * k, total) for k in range(count)] + [total]
    return tuple(pieces(x, axis, [ends[k + 1] - ends[k] for k in range(count)]))


def require_few_pieces(count: int) -> None:
    require(count <= MAX_PIECES, f"it cuts its input into {count:,} pieces, past the limit of {MAX_PIECES:,}")


def pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    require_few_pieces(len(lengths))
    starts: list[Size] = [0, *accumulate(lengths)]
    x.builder.assumptions.same(starts[-1], x.shape[x.axis(axis)])
    return [x.slice(axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@op("Slice")
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    firsts, lasts = sizes(starts), sizes(ends)
    chosen = range(len(firsts)) if axes is None else ints(axes)
    strides = [1] * len(firsts) if steps is None else ints(steps)
    require(
        len(firsts) == len(lasts) == len(chosen) == len(strides), "its starts, ends, axes and steps differ in number"
    )
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        require(step != 0, "a step is 0")
        size = x.shape[x.axis(axis)]
        if step > 0:
            start, end = _bound(x, start, size, 0, size), _bound(x, end, size, 0, size)
        else:
            start, end = _bound(x, start, size, 0, size - 1), _bound(x, end, size, -1, size - 1)
        count = x.builder.assumptions.maximum(ceil_div(end - start if step > 0 else start - end, abs(step)), 0)
        x = x.slice(axis, 0, 0) if count == 0 else x.slice(axis, start, count, 1 if count == 1 else step)
    return x


def _bound(x: Tensor, index: Size, size: Size, low: int, high: Size) -> Size:
    assumptions = x.builder.assumptions
    if isinstance(index, int) and abs(index) >= _FAR and not isinstance(size, int):
        return high if index > 0 else low
    index = index if assumptions.at_most(0, index) else index + size
    return assumptions.minimum(assumptions.maximum(index, low), high)


@op("Pad")
def pad(
    x: Tensor, pads: Ints, value: Tensor | float | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    require_one_of(mode, "mode", "constant", "edge", "reflect", "symmetric", "wrap")
    amounts, chosen = sizes(pads), range(x.rank) if axes is None else [x.axis(axis) for axis in ints(axes)]
    require(len(amounts) == 2 * len(chosen), f"it has {len(amounts)} pads for {len(chosen)} axes")
    by_axis = dict(zip(chosen, zip(amounts, amounts[len(chosen) :], strict=False), strict=True))
    low, high = ([by_axis.get(axis, (0, 0))[end] for axis in range(x.rank)] for end in (0, 1))
    if mode == "constant":
        return pad_with(x, low, high, 0 if value is None else value)
    assumptions = x.builder.assumptions
    front, back = ([assumptions.minimum(each, 0) for each in end] for end in (low, high))
    x = pad_with(x, front, back, 0)
    for axis in range(x.rank):
        before, after = assumptions.maximum(low[axis], 0), assumptions.maximum(high[axis], 0)
        if (before, after) != (0, 0):
            index = x.builder.iota([before + x.shape[axis] + after]) - before
            x = take(x, _fold_back(index, x.shape[axis], mode), axis)
    return x


def _fold_back(index: Tensor, size: Size, mode: str) -> Tensor:
    if mode == "edge":
        return clamp(index, 0, size - 1)
    if mode == "wrap":
        return modulo(index, size)
    repeated = int(mode == "symmetric")
    period = 2 * (size - 1 + repeated)
    phase = modulo(index, period)
    return phase.min(period - repeated - phase)


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_one_of(mode, "mode", "DCR", "CRD")
    (batch, channels, height, width), block = x.shape, blocksize
    depth = channels // (block * block)
    if mode == "DCR":
        spread = x.unflatten(1, [block, block, depth]).transpose([0, 3, 4, 1, 5, 2])
    else:
        spread = x.unflatten(1, [depth, block, block]).transpose([0, 1, 4, 2, 5, 3])
    return spread.reshape([batch, depth, height * block, width * block])


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require_one_of(mode, "mode", "DCR", "CRD")
    (batch, channels, height, width), block = x.shape, blocksize
    blocks = x.reshape([batch, channels, height // block, block, width // block, block])
    return blocks.transpose([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]).flatten(1, 4)
