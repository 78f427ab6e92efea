"""Steps that pick or place elements by index."""

import numpy as np

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.registry import FLOATS, MATRICES, NUMBERS, TENSORS, step
from tilegate.fuzz.graphs.values import Value, replaced, require
from tilegate.ir.dtypes import is_float

REDUCTIONS = ("add", "mul", "max", "min")


@step(3, ranks=TENSORS)
def gather(g: Builder, x: Value) -> Value:
    size = x.least(axis := g.axis(x))
    if g.chance(0.25):  # a run of indices, which optimisers make a slice of
        indices = np.arange(start := g.draw.randrange(-size, size), min(size, start + g.one_of(2, 3, size)))
    else:
        indices = np.asarray(g.numbers.integers(-size, size, g.one_of((), (1,), (3,), (7,), (2, 3))))
    is_given = isinstance(x.shape[axis], int) and g.chance(0.2)
    held = g.given([indices]) if is_given else g.constant(indices, g.nearly("int64", "int32"))
    return g.op("Gather", x, held, axis=axis)


@step(0.8, ranks=TENSORS)
def gather_elements(g: Builder, x: Value) -> Value:
    size = x.static(axis := g.axis(x))
    shape = [x.static(each) for each in range(x.rank)]
    shape[axis] = g.one_of(1, 2, 5)
    return g.op("GatherElements", x, g.constant(g.numbers.integers(-size, size, shape)), axis=axis)


@step(0.8, ranks=MATRICES)
def gather_nd(g: Builder, x: Value) -> Value:
    batch = g.one_of(0, 0, 1) if g.opsets[""] >= 12 else 0
    sizes = [x.least(axis) for axis in range(batch, g.draw.randint(batch + 1, x.rank))]
    shape = [*([x.static(0)] if batch else []), g.one_of(1, 3), len(sizes)]
    return g.op("GatherND", x, g.constant(g.numbers.integers(0, sizes, shape)), batch_dims=batch or None)


@step(1, NUMBERS, TENSORS, keeps_type=True)
def scatter_elements(g: Builder, x: Value) -> Value:
    size = x.static(axis := g.axis(x))
    reduction = g.maybe(*REDUCTIONS) if g.opsets[""] >= 18 else None
    shape = [x.static(each) for each in range(x.rank)]
    shape[axis] = 2 if reduction else 1  # without a reduction, no index may repeat
    indices = g.constant(g.numbers.integers(-size, size, shape))
    return g.op("ScatterElements", x, indices, g.input(shape, x.dtype), axis=axis, reduction=reduction)


@step(1, NUMBERS, TENSORS, keeps_type=True)
def scatter_nd(g: Builder, x: Value) -> Value:
    size = x.least(0)
    rows = g.one_of(list(range(size)), g.draw.sample(range(size), g.draw.randint(1, size)))
    updates = g.input(replaced(x.shape, 0, len(rows)), x.dtype)
    reduction = g.maybe(*REDUCTIONS) if g.opsets[""] >= 18 else None
    return g.op("ScatterND", x, g.constant([[row] for row in rows]), updates, reduction=reduction)


@step(1, NUMBERS, TENSORS)
def top_k(g: Builder, x: Value) -> Value:
    count = g.draw.randint(1, min(4, x.least(axis := g.axis(x))))
    return g.one_of(*g.ops("TopK", 2, x, K=[count], axis=axis, largest=g.maybe(0)))


@step(0.5, FLOATS, (1, 2, 3))
def one_hot(g: Builder, x: Value) -> Value:
    winners = g.op("ArgMax", x, axis=(axis := g.axis(x)), keepdims=0)
    return g.op("OneHot", winners, g.constant(x.static(axis)), g.constant([-1, 2], x.dtype), axis=g.maybe(0))


@step(0.4, NUMBERS, TENSORS)
def compress(g: Builder, x: Value) -> Value:
    chosen = g.constant(g.elements([x.static(axis := g.axis(x))], "bool"), "bool")
    return g.op("Compress", x, chosen, axis=g.maybe(axis))


@step(0.4, NUMBERS, TENSORS)
def sized_by_data(g: Builder, x: Value) -> Value:
    """Add a result whose size depends on the elements. It leaves the graph, and no step reads it."""
    require(g.nodes)
    kind = g.kind("NonZero", "Unique")
    require(kind != "Unique" or not is_float(x.dtype))  # which floats are distinct depends on their rounding
    g.op(kind, x)
    g.pool.pop()
    return x
