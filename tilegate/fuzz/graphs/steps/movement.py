"""Steps that rearrange a tensor, or compute with its shape."""

import math

import numpy as np
from onnx import numpy_helper

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.elementwise import onnx_type
from tilegate.fuzz.graphs.steps.registry import FLOATS, MATRICES, NUMBERS, TENSORS, step
from tilegate.fuzz.graphs.values import Dynamic, Value, replaced, require

END = 2**63 - 1


def some_axes(g: Builder, rank: int, most: int = 3) -> list[int]:
    """Choose distinct axes in any order, some of them counted from the end."""
    axes = g.draw.sample(range(rank), g.draw.randint(1, min(rank, most)))
    return [axis - rank if g.chance(0.3) else axis for axis in axes]


def size_of(g: Builder, x: Value, axis: int) -> Value:
    return g.op("Gather", g.op("Shape", x), g.constant(axis))


@step(4, ranks=(2, 3, 4, 5))
def transpose(g: Builder, x: Value) -> Value:
    return g.op("Transpose", x, perm=g.nearly(g.draw.sample(range(x.rank), x.rank), None))


@step(4, ranks=TENSORS)
def reshape(g: Builder, x: Value) -> Value:
    kept = g.draw.randint(0, x.rank - 1) if g.chance(0.4) else 0
    left, shape = math.prod(size for size in x.shape[kept:] if isinstance(size, int)), []
    for _ in range(g.draw.randint(0, 3)):
        shape.append(g.one_of(*(size for size in range(1, min(left, 70) + 1) if left % size == 0)))
        left //= shape[-1]
    is_free = any(isinstance(size, Dynamic) for size in x.shape[kept:]) or g.chance(0.5)
    shape.insert(g.draw.randint(0, len(shape)), -1 if is_free else left)
    return g.op("Reshape", x, shape=[0] * kept + shape, allowzero=None if kept else g.maybe(1))


@step(1.5, ranks=(2, 3, 4))
def reshape_by_its_shape(g: Builder, x: Value) -> Value:
    """Reshape to sizes that are read at run time, as exporters write it."""
    sizes = [g.op("Unsqueeze", size_of(g, x, axis), axes=[0]) for axis in some_axes(g, x.rank, x.rank - 1)]
    parts = [*sizes, g.constant([-1])]
    return g.op("Reshape", x, g.op("Concat", *g.nearly(parts, parts[::-1]), axis=0))


@step(1.5, ranks=TENSORS)
def flatten(g: Builder, x: Value) -> Value:
    return g.op("Flatten", x, axis=g.maybe(g.axis(x), x.rank))


@step(2, ranks=(0, 1, 2, 3, 4))
def unsqueeze(g: Builder, x: Value) -> Value:
    rank = x.rank + (count := g.one_of(1, 1, 2))
    return g.op("Unsqueeze", x, axes=[axis - g.one_of(0, 0, rank) for axis in g.draw.sample(range(rank), count)])


@step(2, ranks=TENSORS)
def squeeze(g: Builder, x: Value) -> Value:
    require(ones := [axis - g.one_of(0, x.rank) for axis, size in enumerate(x.shape) if size == 1])
    axes = g.draw.sample(ones, g.draw.randint(1, len(ones)))
    return g.op("Squeeze", x, axes=axes if g.is_dynamic else g.nearly(axes, None))


@step(4, ranks=TENSORS)
def cut(g: Builder, x: Value) -> Value:
    axes = some_axes(g, x.rank, 2)
    steps = [g.one_of(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [g.draw.randrange(-x.least(axis), x.least(axis)) if g.chance(0.6) else 0 for axis in axes]
    ends = [g.one_of(END, 1000, -1, 2) if stride > 0 else g.one_of(-END, -1000, 0) for stride in steps]
    return g.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=g.maybe(steps) if set(steps) == {1} else steps)


@step(2.5, NUMBERS, TENSORS)
def pad(g: Builder, x: Value) -> Value:
    mode = g.maybe("constant", "constant", "reflect", "edge", *(["wrap"] if g.opsets[""] >= 19 else []))
    is_constant = mode in (None, "constant")
    axes = some_axes(g, x.rank) if g.opsets[""] >= 18 and g.chance(0.3) else None
    amounts = (0, 0, 0, 1, 2, -1) if is_constant else (0, 0, 1, 2)
    pads = [min(g.one_of(*amounts), x.least(axis) - (not is_constant)) for axis in [*(axes or range(x.rank))] * 2]
    fill = g.maybe(g.constant(g.one_of(0, 1.5), x.dtype)) if is_constant else None
    return g.op("Pad", x, pads=pads, constant_value=fill, axes=axes, mode=mode)


@step(3, ranks=TENSORS)
def concat(g: Builder, x: Value) -> Value:
    axis = g.axis(x)
    shapes = [replaced(x.shape, axis, g.one_of(1, 3, 8)) for _ in range(g.one_of(0, 1, 1, 1, 2))]
    parts = [x, *(x if g.chance(0.3) else g.input(shape, x.dtype) for shape in shapes)]
    return g.op("Concat", *g.draw.sample(parts, len(parts)), axis=axis)


@step(2, ranks=TENSORS)
def split(g: Builder, x: Value) -> Value:
    size = x.static(axis := g.axis(x))
    first = g.draw.randint(1, max(1, size - 1))
    how = {"split": [first, size - first]} if g.chance(0.6) else {"num_outputs": 2}
    parts = g.ops("Split", 2, x, axis=axis, **how)
    if g.chance(0.4):
        return g.op("Concat", *g.nearly(parts, parts[::-1]), axis=g.nearly(axis, g.axis(x)))
    return g.one_of(*parts)


@step(2, ranks=(0, 1, 2, 3, 4))
def expand(g: Builder, x: Value) -> Value:
    kept = [g.one_of(1, 3) if size == 1 else g.one_of(1, size) if isinstance(size, int) else 1 for size in x.shape]
    return g.op("Expand", x, shape=[g.one_of(1, 2)] * g.one_of(0, 1) + kept)


@step(1, ranks=TENSORS)
def tile(g: Builder, x: Value) -> Value:
    return g.op("Tile", x, repeats=[g.one_of(1, 1, 2, 3) for _ in x.shape])


@step(0.7, ["float32"], [4])
def move_blocks(g: Builder, x: Value) -> Value:
    if g.chance(0.5):
        x = g.op("Tile", x, repeats=[1, 4, 1, 1]) if x.static(1) % 4 else x
        return g.op("DepthToSpace", x, blocksize=2, mode=g.maybe("CRD"))
    x = g.op("Pad", x, pads=[0] * 6 + [x.static(2) % 2, x.static(3) % 2])
    return g.op("SpaceToDepth", x, blocksize=2)


@step(0.7, NUMBERS, MATRICES, keeps_type=True)
def triangle(g: Builder, x: Value) -> Value:
    return g.op("Trilu", x, k=g.maybe(-1, 1, 2), upper=g.maybe(0))


@step(0.4, FLOATS, MATRICES)
def crop_or_pad(g: Builder, x: Value) -> Value:
    axes = some_axes(g, x.rank, 2)
    return g.op("CenterCropPad", x, shape=[g.draw.randint(1, 8) for _ in axes], axes=axes)


@step(0.4, FLOATS, MATRICES, keeps_type=True)
def reverse_sequence(g: Builder, x: Value) -> Value:
    batch = g.one_of(0, 1)
    lengths = g.constant(g.numbers.integers(1, x.static(1 - batch) + 1, x.static(batch)))
    return g.op("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch)


@step(2, NUMBERS, TENSORS, keeps_type=True)
def with_its_shape(g: Builder, x: Value) -> Value:
    """Combine a tensor with something that is made from its shape alone."""
    match g.kind("ConstantOfShape", "Range", "Size", "Shape", "EyeLike"):
        case "ConstantOfShape":
            element = numpy_helper.from_array(np.array([g.one_of(0, 1, 2)], x.dtype))
            made = g.op("ConstantOfShape", g.op("Shape", x), value=element)
        case "Range":
            made = g.op("Range", g.constant(0), size_of(g, x, -1), g.constant(1))
        case "Size":
            made = g.op("Size", x)
        case "EyeLike":
            made = g.op("EyeLike", x, k=g.maybe(1, -1))
        case _:
            part = g.op("Shape", x, start=g.maybe(g.axis(x)), end=g.maybe(-1, x.rank))
            made = g.op("ReduceProd", part, keepdims=0)
    made = made if made.dtype == x.dtype else g.op("Cast", made, to=onnx_type(x.dtype))
    return g.op(g.kind("Add", "Mul", "Sub"), x, made)
