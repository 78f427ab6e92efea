"""Ops that trade an image's height and width for channels or for batch."""

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import ints
from tilegate.frontends.onnx.ops.maths import pad_with
from tilegate.frontends.tflite.ops.shapes import ends_of
from tilegate.frontends.tflite.quantised import Grid
from tilegate.frontends.tflite.registry import op
from tilegate.ir.sizes import product


@op("SPACE_TO_DEPTH", any_grid=True)
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    batch, height, width, channels = x.shape
    blocks = x.reshape([batch, height // block_size, block_size, width // block_size, block_size, channels])
    return blocks.move(2, 3).flatten(3)


@op("DEPTH_TO_SPACE", any_grid=True)
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    blocks = x.unflatten(3, [block_size, block_size, x.shape[3] // block_size**2])
    return blocks.move(3, 2).flatten(3, 5).flatten(1, 3)


@op("SPACE_TO_BATCH_ND", any_grid=True)
def space_to_batch(x: Tensor, block: Tensor, amounts: Tensor, *, out: Grid) -> Tensor:
    steps, (low, high) = ints(block), ends_of(amounts)
    x = x.pad([0, *low, 0], [0, *high, 0], out.zero)
    split = [size for extent, step in zip(x.shape[1:-1], steps, strict=True) for size in (extent // step, step)]
    blocks = x.reshape([x.shape[0], *split, x.shape[-1]])
    inner, outer = range(2, blocks.rank - 1, 2), range(1, blocks.rank - 1, 2)
    return blocks.transpose([*inner, 0, *outer, blocks.rank - 1]).flatten(0, len(steps) + 1)


@op("BATCH_TO_SPACE_ND", any_grid=True)
def batch_to_space(x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    steps, (low, high) = ints(block), ends_of(crops)
    count = len(steps)
    blocks = x.unflatten(0, [*steps, x.shape[0] // product(steps)])
    paired = [axis for index in range(count) for axis in (count + 1 + index, index)]
    extents = [extent * step for extent, step in zip(x.shape[1:-1], steps, strict=True)]
    image = blocks.transpose([count, *paired, blocks.rank - 1]).reshape([blocks.shape[count], *extents, x.shape[-1]])
    return pad_with(image, [0, *(-each for each in low), 0], [0, *(-each for each in high), 0], 0)
