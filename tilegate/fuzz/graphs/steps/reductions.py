"""Steps that reduce or normalise along axes."""

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.elementwise import positive
from tilegate.fuzz.graphs.steps.movement import some_axes
from tilegate.fuzz.graphs.steps.registry import FLOATS, NUMBERS, TENSORS, step
from tilegate.fuzz.graphs.values import Value, require
from tilegate.ir.dtypes import is_float

EXACT = ("ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare")
OF_FLOATS = ("ReduceMean", "ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceProd")
EPSILONS = (1e-5, 1e-6, 1e-3, 0.1)


@step(7, NUMBERS, TENSORS)
def reduce(g: Builder, x: Value) -> Value:
    kind = g.kind(*EXACT, *(OF_FLOATS if is_float(x.dtype) else ()))
    varying = [axis for axis, size in enumerate(x.shape) if not isinstance(size, int)]
    axes = [g.one_of(*varying)] if varying and g.chance(0.5) else g.nearly(some_axes(g, x.rank), None)
    operand = positive(g, x) if kind == "ReduceLogSum" else g.op("Tanh", x) if kind == "ReduceProd" else x
    return g.op(kind, operand, axes=axes, keepdims=g.maybe(0), noop_with_empty_axes=g.nearly(None, 1))


@step(1.2, NUMBERS, TENSORS)
def arg_extreme(g: Builder, x: Value) -> Value:
    return g.op(g.kind("ArgMax", "ArgMin"), x, axis=g.axis(x), keepdims=g.maybe(0), select_last_index=g.maybe(1))


@step(1, NUMBERS, TENSORS, keeps_type=True)
def cumulate(g: Builder, x: Value) -> Value:
    return g.op("CumSum", x, g.constant(g.axis(x)), reverse=g.maybe(1), exclusive=g.maybe(1))


@step(3, FLOATS, TENSORS, keeps_type=True)
def softmax(g: Builder, x: Value) -> Value:
    return g.op(g.kind("Softmax", "Softmax", "Softmax", "LogSoftmax", "Hardmax"), x, axis=g.maybe(g.axis(x)))


@step(3, FLOATS, TENSORS, keeps_type=True)
def layer_norm(g: Builder, x: Value) -> Value:
    kind, axis = g.kind("LayerNormalization", "LayerNormalization", "RMSNormalization"), g.nearly(-1, g.axis(x))
    shape = [x.static(each) for each in range(axis % x.rank, x.rank)]
    bias = g.maybe(g.weight(shape, x.dtype)) if kind == "LayerNormalization" else None
    return g.op(kind, x, g.weight(shape, x.dtype), bias, axis=axis, epsilon=g.maybe(*EPSILONS))


@step(1.5, FLOATS, (2, 3, 4), keeps_type=True)
def batch_norm(g: Builder, x: Value) -> Value:
    scale, bias, mean = (g.weight([x.static(1)], x.dtype) for _ in range(3))
    variance = g.constant(g.numbers.uniform(0.05, 2, x.static(1)), x.dtype)
    return g.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=g.maybe(*EPSILONS))


@step(1.2, FLOATS, (3, 4), keeps_type=True)
def group_norm(g: Builder, x: Value) -> Value:
    channels = x.static(1)
    groups = g.one_of(*(count for count in range(1, channels + 1) if channels % count == 0))
    scale, bias = (g.weight([channels], x.dtype) for _ in range(2))
    kind = g.kind("InstanceNormalization", "GroupNormalization")
    return g.op(kind, x, scale, bias, num_groups=groups, epsilon=g.maybe(*EPSILONS))


@step(0.8, ["float32"], (2, 3, 4), keeps_type=True)
def other_norm(g: Builder, x: Value) -> Value:
    match g.kind("LpNormalization", "MeanVarianceNormalization", "LRN"):
        case "LpNormalization":
            return g.op("LpNormalization", positive(g, x), axis=g.axis(x), p=g.maybe(1))
        case "LRN":
            return g.op("LRN", x, size=g.one_of(1, 3, 5), alpha=g.maybe(0.01), beta=g.maybe(0.5), bias=g.maybe(2.0))
    require(x.least(-1) > 4)
    return g.op("MeanVarianceNormalization", x, axes=[x.rank - 1])


@step(0.4, ["float32"], (2, 3))
def loss(g: Builder, x: Value) -> Value:
    classes = x.static(1)
    labels = g.constant(g.numbers.integers(0, classes, [x.static(axis) for axis in range(x.rank) if axis != 1]))
    weights = g.maybe(g.constant(g.numbers.uniform(0.5, 2, classes), x.dtype))
    kind = g.kind("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    return g.op(kind, x, labels, weights, reduction=g.maybe("sum", "none"), ignore_index=g.maybe(0))
