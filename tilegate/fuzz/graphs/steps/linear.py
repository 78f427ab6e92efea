"""Steps that multiply matrices."""

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.registry import FLOATS, MATRICES, step
from tilegate.fuzz.graphs.values import Value, require

COLUMNS = (1, 2, 3, 5, 8, 16, 17, 33, 65)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
EQUATIONS = {2: ("ij,jk->ik", "ij,jk->ki", "ij,jk->k"), 3: ("bij,jk->bik", "...j,jk->...k", "bij,jk->kb")}


@step(6, (*FLOATS, "int32", "int64"), (1, *MATRICES))
def matmul(g: Builder, x: Value) -> Value:
    depth, columns = x.shape[-1], g.one_of(*COLUMNS)
    batch = [g.one_of(1, size) for size in x.shape[:-2]] if g.chance(0.3) else []
    shape = g.nearly([*batch, depth, columns], [*batch, depth, columns], [depth])
    is_weight = isinstance(depth, int) and g.chance(0.7)
    return g.op("MatMul", x, g.weight(shape, x.dtype, 0.5) if is_weight else g.input(shape, x.dtype))


@step(2, FLOATS, [2])
def gemm(g: Builder, x: Value) -> Value:
    flips_left, flips_right, columns = g.maybe(1), g.maybe(1), g.one_of(*COLUMNS)
    shape = [x.static(0 if flips_left else 1), columns]
    right = g.weight(shape[::-1] if flips_right else shape, x.dtype, 0.5)
    bias = g.maybe(g.weight(g.one_of([columns], [1, columns], []), x.dtype))
    factors = {"alpha": g.maybe(0.5, -1.0), "beta": g.maybe(0.0, 2.0)}
    return g.op("Gemm", x, right, bias, transA=flips_left, transB=flips_right, **factors)


@step(0.8, FLOATS, (2, 3))
def einsum(g: Builder, x: Value) -> Value:
    right = g.weight([x.static(-1), g.one_of(*COLUMNS)], x.dtype, 0.5)
    return g.op("Einsum", x, right, equation=g.one_of(*EQUATIONS[x.rank]))


@step(0.5, ["float32"], [3])
def recurrent(g: Builder, x: Value) -> Value:
    require(x.least(0) <= 8)
    kind, hidden, direction = g.kind(*GATES), g.one_of(2, 5), g.maybe("reverse", "bidirectional")
    ways, rows = 1 + (direction == "bidirectional"), GATES[kind] * hidden
    weights = [g.weight([ways, rows, width], x.dtype, 0.4) for width in (x.static(2), hidden)]
    bias = g.maybe(g.weight([ways, 2 * rows], x.dtype))
    options = {"direction": direction, "linear_before_reset": g.maybe(1), "clip": g.nearly(None, 1.0)}
    return g.one_of(*g.ops(kind, 2, x, *weights, bias, hidden_size=hidden, **options))


@step(0.6, ["float32"], [4])
def attention_op(g: Builder, x: Value) -> Value:
    keys, values = (g.input(x.shape, x.dtype) for _ in range(2))
    return g.op("Attention", x, keys, values, is_causal=g.maybe(1), scale=g.maybe(0.3), softcap=g.nearly(None, 2.0))


@step(0.3, ["float32"], [4], keeps_type=True)
def rotary(g: Builder, x: Value) -> Value:
    require(x.static(3) % 2 == 0)
    cosines, sines = (g.input([x.shape[0], x.shape[2], x.static(3) // 2], x.dtype) for _ in range(2))
    return g.op("RotaryEmbedding", x, cosines, sines, interleaved=g.maybe(1))


@step(0.2, ["float32"], (2, 3))
def fourier(g: Builder, x: Value) -> Value:
    require(x.static(-1) <= 33)
    return g.op("DFT", g.op("Unsqueeze", x, axes=[-1]), axis=x.rank - 1, onesided=g.maybe(1))
