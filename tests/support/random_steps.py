"""The plain steps of a random graph.

A step takes the graph `g`, a value `x` and its shape. It adds nodes and returns the name of its result, or None if it
does not suit that shape.
"""

import math

import numpy as np

SIZES = (1, 1, 2, 3, 5, 7, 8, 13, 17, 31, 33, 47, 65, 129, 300, 2051)
MAX_ELEMENTS = 20_000


def _with(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


def unary(g, x, shape):
    return g.node(g.draw.choice(["Relu", "Neg", "Abs", "Softsign", "LeakyRelu", "Elu", "Sigmoid", "Gelu"]), [x], shape)


def binary(g, x, shape):
    earlier = [name for name, other in g.shapes.items() if other == shape and name != x]
    kind = g.draw.choice(["Add", "Sub", "Mul", "Max", "Min"])
    operands = [x, g.draw.choice(earlier) if earlier and kind != "Sub" and g.draw.random() < 0.5 else g.other(shape)]
    return g.node(kind, g.draw.sample(operands, 2), shape)


def where(g, x, shape):
    return g.node("Where", [g.node("Less", [g.other(shape), g.other(shape)]), x, g.other(shape)], shape)


def reduce(g, x, shape):
    axes = g.draw.sample(range(len(shape)), g.draw.randint(1, len(shape)))
    keep = len(axes) == len(shape) or g.draw.random() < 0.6
    result = [1 if k in axes else size for k, size in enumerate(shape) if keep or k not in axes]
    kind = g.draw.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"])
    # A sum that cancels is all rounding, and no two runtimes need agree on it.
    operand = g.node("Abs", [x]) if kind in ("ReduceSum", "ReduceMean") else x
    return g.node(kind, [operand, g.constant(axes)], result, keepdims=int(keep))


def normalise(g, x, shape):
    spread = g.node("Add", [g.node("Softsign", [x]), g.weight(shape)])
    if shape[-1] > 2 and g.draw.random() < 0.4:
        return g.node("LayerNormalization", [spread, g.weight(shape[-1:]), g.weight(shape[-1:])], shape)
    return g.node(g.draw.choice(["Softmax", "LogSoftmax"]), [spread], shape, axis=g.axis(shape))


def matmul(g, x, shape):
    columns = g.draw.choice(SIZES[:-1])
    batch = [g.draw.choice([1, size]) for size in shape[:-2]] if g.draw.random() < 0.5 else []
    if math.prod([*batch, shape[-1], columns]) > 4 * MAX_ELEMENTS:
        return None
    right = g.draw.choice([g.input, g.weight])([*batch, shape[-1], columns])
    return g.node("MatMul", [x, right], [*shape[:-1], columns])


def window(g, x, shape, pools=(None, None, "MaxPool", "AveragePool")):
    if len(shape) < 3 or shape[1] > 65:
        return None
    rank = len(shape) - 2
    kernel, strides, dilations = ([g.draw.randint(1, most) for _ in range(rank)] for most in (4, 3, 2))
    pads = [g.draw.randrange(size) for size in kernel * 2]
    pooled = g.draw.choice(pools)
    dilations = [1] * rank if pooled else dilations
    room = [n + pads[k] + pads[k + rank] - dilations[k] * (kernel[k] - 1) - 1 for k, n in enumerate(shape[2:])]
    if min(room) < 0:
        return None
    extents = [size // stride + 1 for size, stride in zip(room, strides, strict=True)]
    attrs = {"kernel_shape": kernel, "strides": strides, "pads": pads}
    if pooled:
        return g.node(pooled, [x], [*shape[:2], *extents], **attrs)
    groups = g.draw.choice([n for n in range(1, shape[1] + 1) if shape[1] % n == 0])
    filters = groups * g.draw.choice([1, 2, 5])
    operands = [x, g.weight([filters, shape[1] // groups, *kernel], 0.3), g.weight([filters])]
    return g.node("Conv", operands, [shape[0], filters, *extents], group=groups, dilations=dilations, **attrs)


def convolve(g, x, shape):
    return window(g, x, shape, pools=[None])


def transpose(g, x, shape):
    perm = g.draw.sample(range(len(shape)), len(shape))
    return g.node("Transpose", [x], [shape[k] for k in perm], perm=perm)


def reshape(g, x, shape):
    left, result = math.prod(shape), []
    for _ in range(g.draw.randint(0, 3)):
        result.append(g.draw.choice([n for n in range(1, min(left, 70) + 1) if left % n == 0]))
        left //= result[-1]
    return g.node("Reshape", [x, g.constant([*result, -1])], [*result, left])


def cut(g, x, shape):
    axis, step = g.axis(shape), g.draw.choice([1, 1, 2, 3, -1, -2])
    start, end = g.draw.randrange(shape[axis]), 10**6 if step > 0 else -(10**6)
    count = len(range(shape[axis])[start:end:step])
    return g.node("Slice", [x, *(g.constant([n]) for n in (start, end, axis, step))], _with(shape, axis, count))


def pad(g, x, shape):
    low, high = ([g.draw.choice([0, 0, 1, 3]) for _ in shape] for _ in range(2))
    result = [sum(sizes) for sizes in zip(low, shape, high, strict=True)]
    return g.node("Pad", [x, g.constant(low + high), g.constant(g.draw.choice([0, -1.5]), g.dtype)], result)


def concat(g, x, shape):
    axis, extra = g.axis(shape), g.draw.choice([1, 3, 8])
    parts = g.draw.sample([x, x, g.input(_with(shape, axis, extra))], 3)
    return g.node("Concat", parts, _with(shape, axis, 2 * shape[axis] + extra), axis=axis)


def expand(g, x, shape):
    result = [g.draw.choice([2, 9]) if size == 1 else size for size in ([1] * (len(shape) < 4) + shape)]
    return g.node("Expand", [x, g.constant(result)], result)


def gather(g, x, shape):
    axis, count = g.axis(shape), g.draw.choice(SIZES[:-2])
    indices = g.constant(g.numbers.integers(-shape[axis], shape[axis], count))
    return g.node("Gather", [x, indices], _with(shape, axis, count), axis=axis)


def scatter(g, x, shape):
    axis = g.axis(shape)
    # ONNX Runtime cannot add while it scatters float16, and without adding no index may repeat.
    count, reduction = (1, "none") if g.dtype == np.float16 else (g.draw.choice([1, 2]), "add")
    updates = _with(shape, axis, count)
    indices = g.constant(g.numbers.integers(0, shape[axis], updates))
    return g.node("ScatterElements", [x, indices, g.input(updates)], shape, axis=axis, reduction=reduction)


def cumulate(g, x, shape):
    flags = {"reverse": g.draw.randint(0, 1), "exclusive": g.draw.randint(0, 1)}
    return g.node("CumSum", [g.node("Abs", [x]), g.constant(g.axis(shape))], shape, **flags)


PLAIN = [unary, unary, binary, binary, binary, where, reduce, reduce, normalise, matmul, matmul, window, window]
PLAIN += [transpose, transpose, reshape, reshape, cut, pad, concat, expand, gather, scatter, cumulate]
SAME_SHAPE = [unary, unary, binary, binary, where, normalise, scatter, cumulate]
