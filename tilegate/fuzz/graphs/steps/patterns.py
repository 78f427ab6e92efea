"""The patterns that optimisers look for, and their near misses: another axis, constant, order or reader."""

import math

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps import elementwise, linear, movement, reductions, windows
from tilegate.fuzz.graphs.steps.elementwise import converted, number
from tilegate.fuzz.graphs.steps.registry import ANY, FLOATS, MATRICES, NUMBERS, TENSORS, Add, step
from tilegate.fuzz.graphs.values import Shape, Value, require

RESHAPES = (movement.reshape, movement.flatten, movement.unsqueeze, movement.squeeze, movement.expand)
TRANSPOSABLE = (
    *(elementwise.arithmetic, elementwise.unary, reductions.reduce, reductions.softmax, reductions.arg_extreme),
    *(movement.pad, movement.cut, movement.concat, movement.split, movement.tile),
)


def _chain(g: Builder, x: Value, *links: Add) -> Value:
    for link in links:
        require(x.rank)
        x = link(g, x)
    return x


def _per_channel(g: Builder, x: Value) -> Value:
    channels, ones = x.static(1), [1] * (x.rank - 2)
    misses: list[Shape] = [[1, channels, *ones], x.shape[-1:], [channels], [], [1, 1, 1, *ones]]
    shape = g.nearly([channels, *ones], *misses)
    kind, operands = g.kind("Add", "Add", "Mul", "Mul", "Sub"), [x, g.weight(shape, x.dtype)]
    return g.op(kind, *g.nearly(operands, operands[::-1]))


@step(2, FLOATS, MATRICES)
def spelled_out_norm(g: Builder, x: Value) -> Value:
    """A layer norm or an RMS norm, as exporters wrote them before each had an op."""

    def mean(of: Value) -> Value:
        return g.op("ReduceMean", of, axes=g.nearly(axes, axes, [g.axis(x)]))

    axes = g.nearly([-1], [x.rank - 1], [-2], [-2, -1])
    centred = g.op("Sub", *g.nearly([x, average := mean(x)], [average, x])) if g.chance(0.6) else x
    squares = g.op("Pow", centred, number(g, x, g.nearly(2, 4))) if g.chance(0.7) else g.op("Mul", centred, centred)
    spread = g.op("Sqrt", g.op("Add", mean(squares), number(g, x, g.one_of(*reductions.EPSILONS))))
    normal = g.op("Div", centred, spread) if g.chance(0.7) else g.op("Mul", centred, g.op("Reciprocal", spread))
    for kind in ("Mul", "Add")[: g.one_of(0, 1, 2, 2)]:
        normal = g.op(kind, normal, g.nearly(g.weight(x.shape[-1:], x.dtype), g.partner(x)))
    return normal


@step(1.5, FLOATS, TENSORS)
def spelled_out_activation(g: Builder, x: Value) -> Value:
    def by(kind: str, operand: Value, usual: float) -> Value:
        return g.op(kind, operand, number(g, x, usual * g.nearly(1, 1, 1.01, 2)))

    match g.one_of("gelu", "silu", "hard-swish", "softmax", "leaky"):
        case "gelu":
            return by("Mul", g.op("Mul", x, by("Add", g.op("Erf", by("Div", x, math.sqrt(2))), 1)), 0.5)
        case "silu":
            return g.op("Mul", g.nearly(x, g.partner(x)), g.op("Sigmoid", by("Mul", x, 1.702) if g.chance(0.4) else x))
        case "hard-swish":
            gate = g.op("Clip", by("Add", x, 3), g.constant(0, x.dtype), g.constant(g.nearly(6, 5), x.dtype))
            return by("Div", g.op("Mul", x, gate) if g.chance(0.6) else gate, 6)
        case "softmax":
            powers = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, axes=[axis := g.axis(x)])))
            return g.op("Div", powers, g.op("ReduceSum", powers, axes=[g.nearly(axis, g.axis(x))]))
    return g.op("Max", x, by("Mul", x, g.one_of(0.1, 0.6)))


@step(1.5, FLOATS[:2], (3, 4))
def attention(g: Builder, x: Value) -> Value:
    keys, values = (x if g.chance(0.3) else g.input(x.shape, x.dtype) for _ in range(2))
    swapped = g.op("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.op(g.kind("Mul", "Div"), g.op("MatMul", x, swapped), number(g, x, g.one_of(0.25, 2.0)))
    if g.chance(0.3):
        scores = g.op("Add", scores, g.partner(scores))
    elif g.chance(0.3):
        scores = g.op("Where", g.partner(scores, "bool"), scores, g.constant(-10_000, x.dtype))
    return g.op("MatMul", g.op("Softmax", scores, axis=g.nearly(-1, -2)), values)


@step(2, FLOATS[:2], (3, 4, 4))
def padded_window(g: Builder, x: Value) -> Value:
    ends = [[0, g.nearly(0, 0, 1), *(g.nearly(g.one_of(0, 1, 2), -1) for _ in x.shape[2:])] for _ in range(2)]
    mode, fill = g.nearly(None, "edge", "constant"), g.nearly(None, g.constant(0, x.dtype), g.constant(1, x.dtype))
    require(mode != "edge" or min(ends[0] + ends[1]) >= 0)
    padded = g.op("Pad", x, pads=ends[0] + ends[1], constant_value=fill, mode=mode)
    return g.one_of(windows.conv, windows.conv, windows.pool)(g, padded)


@step(3, FLOATS[:2], (3, 4, 4))
def conv_and_what_follows(g: Builder, x: Value) -> Value:
    before = [g.one_of(_per_channel, reductions.batch_norm)] if g.chance(0.2) else []
    after = [g.one_of(reductions.batch_norm, _per_channel, elementwise.clip, elementwise.unary) for _ in range(2)]
    return _chain(g, x, *before, g.nearly(windows.conv, windows.conv_transpose), *after[: g.one_of(1, 2)])


@step(3, FLOATS, MATRICES)
def product_and_what_follows(g: Builder, x: Value) -> Value:
    before = [g.one_of(movement.transpose, elementwise.with_a_number, movement.reshape)] if g.chance(0.4) else []
    product = linear.gemm if x.rank == 2 and not before and g.chance(0.5) else linear.matmul
    followers = (elementwise.arithmetic, elementwise.arithmetic, elementwise.with_a_number, elementwise.divide)
    result = _chain(g, x, *before, product)
    return reductions.batch_norm(g, result) if result.rank > 1 and g.chance(0.2) else g.one_of(*followers)(g, result)


@step(2)
def casts(g: Builder, x: Value) -> Value:
    require(dtypes := [each for each in (*ANY, *FLOATS) if g.limits.allows_dtype(each)])
    for dtype in [*g.draw.choices(dtypes, k=g.one_of(1, 1, 2)), g.nearly(x.dtype, *dtypes)]:
        x = converted(g, x, dtype)
    return x


@step(2.5, NUMBERS, (2, 3, 4))
def between_transposes(g: Builder, x: Value) -> Value:
    order = g.draw.sample(range(x.rank), x.rank)
    moved = _chain(g, g.op("Transpose", x, perm=order), *g.draw.sample(TRANSPOSABLE, g.one_of(0, 1, 1)))
    if moved.rank != x.rank or g.chance(0.2):
        return _chain(g, moved, movement.transpose)
    return g.op("Transpose", moved, perm=[order.index(axis) for axis in range(x.rank)])


@step(2.5, ranks=TENSORS)
def reshapes(g: Builder, x: Value) -> Value:
    return _chain(g, x, *g.draw.choices(RESHAPES, k=g.one_of(2, 2, 3)))


@step(3, NUMBERS, TENSORS)
def twice(g: Builder, x: Value) -> Value:
    """The same kind of step twice in a row, which invites merging them."""
    moves = (movement.cut, movement.pad, movement.concat, movement.unsqueeze, reductions.reduce)
    link = g.one_of(*moves, elementwise.clip, elementwise.with_a_number, elementwise.divide, elementwise.unary)
    return _chain(g, x, link, link)


@step(1.5, NUMBERS, TENSORS)
def side_by_side(g: Builder, x: Value) -> Value:
    """Two results of one kind from one value, which may or may not be a common subexpression."""
    kinds = (elementwise.with_a_number, elementwise.activation, elementwise.clip, reductions.softmax, movement.cut)
    link, state = g.one_of(*kinds, reductions.cumulate, linear.matmul), g.draw.getstate()
    first = link(g, x)
    if g.numbers.random() < 0.4:
        g.draw.setstate(state)
    return g.op(g.kind("Add", "Sub", "Concat"), first, link(g, x), axis=0)


@step(1.5, NUMBERS, TENSORS, keeps_type=True)
def bounds(g: Builder, x: Value) -> Value:
    """A chain of Relu, Clip, Min and Max, whose ranges may not even meet."""
    for _ in range(g.one_of(2, 2, 3)):
        kind = g.kind("Relu", "Clip", "Min", "Max")
        limit = g.constant(g.one_of(0, 1, 2, -1), x.dtype) if kind in ("Min", "Max") else None
        x = elementwise.clip(g, x) if kind == "Clip" else g.op(kind, x, limit)
    return x


@step(1.5, NUMBERS, TENSORS)
def of_constants(g: Builder, x: Value) -> Value:
    """Compute an operand from constants alone, for whoever folds them."""
    links = (elementwise.unary, elementwise.divide, elementwise.rounding, elementwise.smooth, casts)
    link = g.one_of(*links, reductions.softmax, reductions.cumulate, reductions.reduce, elementwise.activation)
    return g.op(g.kind("Add", "Mul", "Sub"), x, link(g, g.weight(x.shape, x.dtype, 2.0)))
