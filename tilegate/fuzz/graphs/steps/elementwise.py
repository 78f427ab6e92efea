"""Steps that work element by element. An operand is brought into its op's domain, so that other inputs do too."""

import numpy as np
from onnx import helper

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.registry import ANY, FLOATS, INTEGERS, NUMBERS, step
from tilegate.fuzz.graphs.values import Value, require
from tilegate.ir.dtypes import is_float, numpy_dtype

SMOOTH = ("Sigmoid", "Tanh", "Erf", "Softsign", "Softplus", "Mish", "HardSwish", "Sin", "Cos", "Atan", "Asinh")
COMPARISONS = ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")


def onnx_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


def number(g: Builder, x: Value, value: float) -> Value:
    """Add a constant of the type of `x`. It is usually a scalar; in a shape of ones it may add axes to the result."""
    return g.constant(np.full([1] * g.nearly(0, 1, min(x.rank + 1, 5)), value), x.dtype)


def positive(g: Builder, x: Value) -> Value:
    return g.op("Add", g.op("Abs", x), g.constant(g.one_of(1, 1, 2) / (2 if is_float(x.dtype) else 1), x.dtype))


def converted(g: Builder, x: Value, dtype: str) -> Value:
    """Cast, by way of a clip where ONNX leaves a float that is out of range undefined."""
    if is_float(x.dtype) and dtype in INTEGERS:
        x = g.op("Clip", x, g.constant(0 if dtype.startswith("u") else -100, x.dtype), g.constant(100, x.dtype))
    if g.chance(0.15):
        return g.op("CastLike", x, g.weight([], dtype))
    return g.op("Cast", x, to=onnx_type(dtype))


@step(4, NUMBERS, keeps_type=True)
def unary(g: Builder, x: Value) -> Value:
    return g.op(g.kind("Relu", "Relu", "Neg", "Abs", "Identity", "Sign"), x)


@step(3, FLOATS, keeps_type=True)
def smooth(g: Builder, x: Value) -> Value:
    return g.op(g.kind(*SMOOTH), x)


@step(3, FLOATS, keeps_type=True)
def activation(g: Builder, x: Value) -> Value:
    kind = g.kind("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Gelu", "Shrink", "Swish")
    slopes = {name: g.maybe(0.1, 1 / 6, 0.5, 1.0, 2.0) for name in ("alpha", "beta", "gamma", "lambd", "bias")}
    return g.op(kind, x, approximate=g.maybe("tanh"), **slopes)


@step(1, FLOATS, keeps_type=True)
def rounding(g: Builder, x: Value) -> Value:
    return g.op(g.kind("Round", "Floor", "Ceil"), x)


@step(2, FLOATS, keeps_type=True)
def of_a_positive(g: Builder, x: Value) -> Value:
    kind = g.kind("Log", "Sqrt", "Reciprocal", "Acosh")
    operand = positive(g, x)
    return g.op(kind, g.op("Add", operand, g.constant(1, x.dtype)) if kind == "Acosh" else operand)


@step(2, FLOATS, keeps_type=True)
def of_a_small_number(g: Builder, x: Value) -> Value:
    kind = g.kind("Exp", "Exp", "Sinh", "Cosh", "Tan", "Asin", "Acos", "Atanh")
    return g.op(kind, g.op("Clip", x, g.constant(-0.9, x.dtype), g.constant(0.9, x.dtype)))


@step(8, NUMBERS, keeps_type=True)
def arithmetic(g: Builder, x: Value) -> Value:
    return g.op(g.kind("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *g.draw.sample([x, g.partner(x)], 2))


@step(3, NUMBERS)
def with_a_number(g: Builder, x: Value) -> Value:
    operands = g.draw.sample([x, number(g, x, g.one_of(0, 0, 1, 1, -1, 2, 0.5, 1e-5, 1.00001))], 2)
    return g.op(g.kind("Add", "Sub", "Mul", "Max", "Min"), *operands)


@step(3, NUMBERS, keeps_type=True)
def divide(g: Builder, x: Value) -> Value:
    kind = g.kind("Div", "Div", "Div", "Mod")
    signed = (1, 2, 3) if x.dtype.startswith("u") else (1, 2, 3, -2, -3)
    divisor = g.constant(g.one_of(*signed), x.dtype) if g.chance(0.5) else positive(g, g.partner(x))
    return g.op(kind, x, divisor, fmod=1 if is_float(x.dtype) else g.maybe(1))


@step(1.5, FLOATS, keeps_type=True)
def power(g: Builder, x: Value) -> Value:
    if g.chance(0.6):
        return g.op("Pow", x, g.constant(g.one_of(0, 1, 2, 2, 3), g.nearly(x.dtype, "int64")))
    return g.op("Pow", positive(g, x), g.constant(g.one_of(0.5, -0.5, -1, 1.5), x.dtype))


@step(1, FLOATS, keeps_type=True)
def variadic(g: Builder, x: Value) -> Value:
    return g.op(g.kind("Sum", "Mean", "Max", "Min"), x, *(g.partner(x) for _ in range(g.draw.randint(0, 3))))


@step(2, NUMBERS, keeps_type=True)
def clip(g: Builder, x: Value) -> Value:
    low, high = g.one_of((0, 6), (-1, 1), (0, 1), (-3, -1), (1, 2), (2, 2))
    require(low >= 0 or not x.dtype.startswith("u"))
    return g.op("Clip", x, *(g.constant(end, x.dtype) if g.chance(0.8) else None for end in (low, high)))


@step(0.7, FLOATS, keeps_type=True)
def prelu(g: Builder, x: Value) -> Value:
    return g.op("PRelu", x, g.partner(x))


@step(0.5, FLOATS, keeps_type=True)
def dropout(g: Builder, x: Value) -> Value:
    training = g.maybe(g.constant(False, "bool"))
    return g.ops("Dropout", g.one_of(1, 2), x, ratio=g.maybe(g.constant(0.3, "float32")), training_mode=training)[0]


@step(1.5, NUMBERS)
def compare(g: Builder, x: Value) -> Value:
    if is_float(x.dtype) and g.chance(0.1):
        return g.op(g.kind("IsNaN", "IsInf"), x, detect_negative=g.maybe(0))
    return g.op(g.kind(*COMPARISONS), x, g.partner(x))


@step(2, NUMBERS, keeps_type=True)
def where(g: Builder, x: Value) -> Value:
    condition = g.partner(x, "bool") if g.chance(0.5) else g.op(g.kind(*COMPARISONS), x, g.partner(x))
    condition = g.op("Not", condition) if g.chance(0.3) else condition
    return g.op("Where", condition, *g.draw.sample([x, g.partner(x)], 2))


@step(1, ["bool"], keeps_type=True)
def logic(g: Builder, x: Value) -> Value:
    kind = g.kind("And", "Or", "Xor", "Not")
    return g.op(kind, x, None if kind == "Not" else g.partner(x))


@step(1, INTEGERS, keeps_type=True)
def bitwise(g: Builder, x: Value) -> Value:
    kind = g.kind("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    if kind == "BitShift":
        return g.op(kind, x, g.constant(g.one_of(0, 1, 3), x.dtype), direction=g.one_of("LEFT", "RIGHT"))
    return g.op(kind, x, None if kind == "BitwiseNot" else g.partner(x))


@step(3)
def cast(g: Builder, x: Value) -> Value:
    require(dtypes := [each for each in (*ANY, *FLOATS, "float32") if g.limits.allows_dtype(each)])
    return converted(g, x, g.one_of(*dtypes))


@step(0.5, FLOATS, keeps_type=True)
def through_bfloat16(g: Builder, x: Value) -> Value:
    require(g.limits.allows_dtype("bfloat16"))
    return g.op("Cast", g.unseen("Cast", x, to=onnx_type("bfloat16")), to=onnx_type(x.dtype))
