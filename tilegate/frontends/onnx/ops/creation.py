"""Tensors made from attributes and sizes."""

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Ints, Node, floats, integer, size, sizes
from tilegate.frontends.onnx.ops.maths import positions, widened
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import Size
from tilegate.ir.dtypes import Array, dtype_name, is_float
from tilegate.ir.sizes import ceil_div, product
from tilegate.ops.primitive import require

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


@op("Constant")
def constant(*, node: Node, **given: object) -> Tensor:
    require(len(given) == 1, "it needs exactly one value")
    [(name, value)] = given.items()
    return node.builder.constant(np.asarray(value, _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s"))))


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    value = np.zeros(1, np.float32) if value is None else value
    return shape.builder.full(checked_shape(shape, shape), value.reshape(()), dtype_name(value.dtype))


def checked_shape(x: Tensor, shape: Ints) -> list[Size]:
    found = sizes(shape)
    require(all(x.builder.assumptions.at_most(0, each) for each in found), f"the shape {found} has a negative size")
    return found


@op("Shape", any_value=True)
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return x.builder.sizes(x.shape[start:end])


@op("Size", any_value=True)
def size_(x: Tensor) -> Tensor:
    return x.builder.sizes(product(x.shape))


@op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    builder, dtype = start.builder, start.dtype
    start, limit, delta = (each.reshape(()) for each in (start, limit, delta))
    [step] = floats(delta) if is_float(dtype) else [integer(delta)]
    require(step != 0, "its step is 0")
    if is_float(dtype):
        start, limit, delta = (widened(each) for each in (start, limit, delta))
        count = size((-((start - limit) / delta).apply("floor")).cast("int64"))
    else:
        span = size(limit) - size(start)
        count = ceil_div(span if step > 0 else -span, int(abs(step)))
    steps = builder.iota([builder.assumptions.maximum(count, 0)]).cast(start.dtype)
    scaled = steps if step == 1 else steps * delta
    from_zero = builder.constants.is_constant(start) and floats(start) == [0]
    return (scaled if from_zero else scaled + start).cast(dtype)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, "it needs a matrix")
    return (positions(x, 0) + k).eq(positions(x, 1)).cast(x.dtype if dtype is None else dtype_of(dtype))


@op("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    above, diagonal = positions(x, -1) - positions(x, -2), 0 if k is None else k.reshape(()).cast("int64")
    return (above >= diagonal if upper else above <= diagonal).select(x, 0)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, node: Node) -> Tensor:
    classes, indices = size(depth.cast("int64")), indices.cast("int64").unsqueeze(axis)
    require(node.builder.assumptions.at_most(1, classes), f"its depth is {classes}")
    if node.opset >= 11:
        indices = (indices < 0).select(indices + classes, indices)
    hot = indices.eq(node.builder.iota([classes]).along(indices.axis(axis), indices.rank))
    return hot.select(values.at(0, 1), values.at(0, 0))
