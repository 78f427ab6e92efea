"""Ops that read a shape, or move elements without looking at them."""

from collections.abc import Sequence

import numpy as np
import tflite

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import integer, ints, sizes
from tilegate.frontends.onnx.ops import shapes as common
from tilegate.frontends.onnx.ops.creation import checked_shape
from tilegate.frontends.onnx.ops.maths import pad_with
from tilegate.frontends.tflite.quantised import Grid, Quantised, nearest
from tilegate.frontends.tflite.registry import Node, op, quantised
from tilegate.frontends.tflite.tables import lookup
from tilegate.ir import Size
from tilegate.ops.primitive import require


@op("SHAPE", any_grid=True)
def shape_of(x: Tensor, *, out: Grid) -> Tensor:
    return x.builder.sizes(x.shape).cast(out.dtype)


@op("RANK", any_grid=True)
def rank_of(x: Tensor) -> Tensor:
    return x.builder.constant(np.int32(x.rank))


@op("RESHAPE", any_grid=True)
def reshape(x: Tensor, shape: Tensor | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if shape is None or shape.rank != 1:
        stated = [int(size) for size in new_shape]
        shape = x.builder.sizes([] if stated == [0] else stated)  # how early converters wrote a scalar's shape
    return common.reshape(x, shape, allowzero=1)


@op("SQUEEZE", any_grid=True)
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    axes = {x.axis(int(axis)) for axis in squeeze_dims}
    axes = axes or {axis for axis, size in enumerate(x.shape) if x.builder.assumptions.equal(size, 1)}
    for axis in sorted(axes, reverse=True):
        x = x.squeeze(axis)
    return x


@op("EXPAND_DIMS", any_grid=True)
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return x.unsqueeze(integer(axis))


@op("TRANSPOSE", any_grid=True)
def transpose(x: Tensor, perm: Tensor) -> Tensor:
    return x.transpose(map(x.axis, ints(perm)))


@op("REVERSE_V2", any_grid=True)
def reverse(x: Tensor, axes: Tensor) -> Tensor:
    for axis in ints(axes):
        x = x.flip(axis)
    return x


@op("BROADCAST_TO", any_grid=True)
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(checked_shape(x, shape))


@op("BROADCAST_ARGS")
def broadcast_args(a: Tensor, b: Tensor) -> Tensor:
    blanks = [a.builder.full(sizes(each), False, "bool") for each in (a, b)]
    return a.builder.sizes((blanks[0] & blanks[1]).shape).cast(a.dtype)


@op("TILE", any_grid=True)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return common.tile(x, repeats)


@op("CONCATENATION")
def concatenation(*parts: Tensor, axis: int = 0) -> Tensor:
    return parts[0].builder.concat(parts, axis)


@quantised("CONCATENATION")
def concatenation_quantised(*parts: Quantised, out: Grid, axis: int = 0) -> Tensor:
    return concatenation(*(_on_the_grid(part, out) for part in parts), axis=axis)


def _on_the_grid(x: Quantised, out: Grid) -> Tensor:
    """Rescale a part. LiteRT does that only for uint8: the other types must have the result's grid already."""
    if x.dtype != "uint8" or (x.scale32, x.zero) == (out.scale32, out.zero):
        return x.values
    ratio = x.scale32 * (1 / out.scale32)
    steps = nearest(np.arange(256, dtype=np.float32) * ratio + -x.zero * ratio) + out.zero
    return lookup(x.values, steps.clip(0, 255), "uint8")


@op("PACK", any_grid=True)
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return parts[0].builder.concat([part.unsqueeze(axis) for part in parts], axis)


@op("UNPACK", any_grid=True)
def unpack(x: Tensor, *, node: Node, axis: int = 0) -> list[Tensor]:
    x.builder.assumptions.same(x.shape[x.axis(axis)], node.outputs)
    return [x.at(axis, index) for index in range(node.outputs)]


@op("SPLIT", any_grid=True)
def split(axis: Tensor, x: Tensor, *, node: Node) -> list[Tensor]:
    along = x.axis(integer(axis))
    return _pieces(x, along, [x.shape[along] // node.outputs] * node.outputs)


@op("SPLIT_V", any_grid=True)
def split_v(x: Tensor, lengths: Tensor, axis: Tensor) -> list[Tensor]:
    along, given = x.axis(integer(axis)), sizes(lengths)
    rest = x.shape[along] - sum(length for length in given if length != -1)
    return _pieces(x, along, [rest if length == -1 else length for length in given])


def _pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    x.builder.assumptions.same(x.shape[axis], sum(lengths))
    return [x.slice(axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]


def ends_of(amounts: Tensor) -> tuple[list[Size], list[Size]]:
    """Read an operand of `[axes, 2]` as the amounts before and after each axis."""
    flat = sizes(amounts)
    return flat[::2], flat[1::2]


@op("PAD", "PADV2")
def pad(x: Tensor, amounts: Tensor, value: Tensor | float = 0) -> Tensor:
    low, high = ends_of(amounts)
    require(len(low) == len(high) == x.rank, f"it has amounts for {len(low)} axes, not {x.rank}")
    return pad_with(x, low, high, value)


@quantised("PAD", "PADV2")
def pad_quantised(x: Quantised, amounts: Quantised, value: Quantised | None = None, *, out: Grid) -> Tensor:
    return pad(x.values, amounts.values, out.zero if value is None else value.values)


@op("MIRROR_PAD", any_grid=True)
def mirror_pad(x: Tensor, amounts: Tensor, *, mode: int = 0) -> Tensor:
    low, high = ends_of(amounts)
    form = "reflect" if mode == tflite.MirrorPadMode.REFLECT else "symmetric"
    return common.pad(x, x.builder.sizes([*low, *high]), mode=form)
