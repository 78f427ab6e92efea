"""Elementwise arithmetic, comparison and logic."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from tilegate.frontends.builder import Depends, Tensor
from tilegate.frontends.builder.folding import is_shape_like
from tilegate.frontends.onnx.node import constant_scalar
from tilegate.frontends.onnx.ops.maths import expm1, in_float32, is_nan, log1p, modulo, power, require_one_of, widened
from tilegate.frontends.onnx.registry import op
from tilegate.ir.dtypes import DTYPES, is_float


def _unary(kind: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(kind)


def _binary(kind: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: a.apply(kind, b)


def _variadic(kind: str) -> Callable[..., Tensor]:
    return lambda *operands: reduce(_binary(kind), operands)


for _name in ("Abs", "Neg", "Floor", "Round", "Not", "Sqrt", "Exp", "Erf", "Tanh", "Sin", "Cos", "Atan"):
    op(_name)(_unary(_name.lower()))
for _name in ("Add", "Sub", "Mul", "Div"):
    op(_name)(_binary(_name.lower()))
for _name in ("And", "Or", "Xor"):
    op(_name, f"Bitwise{_name}")(_binary(_name.lower()))

op("BitwiseNot")(_unary("not"))
op("Equal")(_binary("eq"))
op("Less")(_binary("lt"))
op("LessOrEqual")(_binary("le"))
op("Greater")(lambda a, b: a > b)
op("GreaterOrEqual")(lambda a, b: a >= b)
op("Min")(_variadic("min"))
op("Max")(_variadic("max"))
op("Sum")(in_float32(_variadic("add")))
op("Reciprocal")(lambda x: 1 / x)
op("Ceil")(lambda x: -(-x).apply("floor"))
op("Where")(lambda condition, a, b: condition.select(a, b))
op("IsNaN")(lambda x: is_nan(widened(x)))
op("Log1p")(in_float32(log1p))
op("Expm1")(in_float32(expm1))


@op("Log")
def log(x: Tensor) -> Tensor:
    """Take the logarithm. A narrow sum is read before it is rounded, which near 1 would lose all of the result."""
    return _before_rounding(x).apply("log").cast(x.dtype)


def _before_rounding(x: Tensor) -> Tensor:
    if x.op is None or x.op.kind != "cast" or (source := x.reads[0].op) is None:
        return x
    # A cast from a node of its own is rounding that the graph asked for.
    return x.reads[0] if source.kind == "reduce" and source.origin == x.op.origin else x


@op("Mean")
@in_float32
def mean(*operands: Tensor) -> Tensor:
    return reduce(_binary("add"), operands) / len(operands)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod and max(a.depends, b.depends) == Depends.SIZES and is_shape_like(a.type) and is_shape_like(b.type):
        dividends, divisors = (a.builder.constants.sizes(each).astype(object) for each in (a, b))
        if 0 not in divisors.ravel().tolist():  # sizes have this remainder built in, so it needs no guard on signs
            return a.builder.sizes(np.asarray(dividends % divisors).tolist()).cast(a.dtype)
    if fmod or DTYPES[a.dtype].kind == "uint":
        return a.apply("rem", b)
    rest = modulo(a, b)
    return rest.eq(0).select((b < 0).select(-rest.apply("abs"), rest.apply("abs")), rest) if is_float(a.dtype) else rest


@op("Pow")
@in_float32
def pow_(x: Tensor, y: Tensor) -> Tensor:
    exponent = constant_scalar(y)
    if exponent in (1, 2, 3, 4) or (exponent == 0.5 and is_float(x.dtype)):
        return power(x, exponent).ranked(y.rank)
    working = "float64" if is_float(y.dtype) and not is_float(x.dtype) else x.dtype
    return x.cast(working).apply("pow", y.cast(working)).cast(x.dtype)


@op("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require_one_of(direction, "direction", "LEFT", "RIGHT")
    return x.apply("shl" if direction == "LEFT" else "shr", y)


@op("Sign")
def sign(x: Tensor) -> Tensor:
    return x.min(1) if DTYPES[x.dtype].kind == "uint" else (x > 0).select(1, (x < 0).select(-1, x))


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = widened(x)
    return (x.eq(-math.inf) & bool(detect_negative)) | (x.eq(math.inf) & bool(detect_positive))


@op("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for kind, bound in (("max", min), ("min", max)):
        if bound is not None:
            x = x.apply(kind, bound.reshape(()) if isinstance(bound, Tensor) else bound)
    return x


@op("Tan")
@in_float32
def tan(x: Tensor) -> Tensor:
    return x.apply("sin") / x.apply("cos")


@op("Asin")
@in_float32
def asin(x: Tensor) -> Tensor:
    return 2 * (x / (1 + ((1 - x) * (1 + x)).apply("sqrt"))).apply("atan")


@op("Acos")
@in_float32
def acos(x: Tensor) -> Tensor:
    size = x.apply("abs")
    angle = 2 * ((1 - size) / (1 + size)).apply("sqrt").apply("atan")
    return (x < 0).select(math.pi - angle, angle)


@op("Cosh")
@in_float32
def cosh(x: Tensor) -> Tensor:
    root = (x.apply("abs") * 0.5).apply("exp")  # exp(x) itself overflows before cosh(x) does
    return 0.5 * root * root + 0.5 / root / root


@op("Sinh")
@in_float32
def sinh(x: Tensor) -> Tensor:
    return x.apply("tanh") * cosh(x)


_HUGE = 2.0**28  # from here on, x² ± 1 rounds to x²


@op("Asinh")
@in_float32
def asinh(x: Tensor) -> Tensor:
    size = x.apply("abs")
    modest = size.min(_HUGE)
    square = modest * modest
    near = log1p(modest + square / (1 + (1 + square).apply("sqrt")))
    result = (size > _HUGE).select(size.max(_HUGE).apply("log") + math.log(2), near)
    return (x < 0).select(-result, result)


@op("Acosh")
@in_float32
def acosh(x: Tensor) -> Tensor:
    modest = x.min(_HUGE)
    near = log1p(modest - 1 + (modest - 1).apply("sqrt") * (modest + 1).apply("sqrt"))
    return (x > _HUGE).select(x.apply("log") + math.log(2), near)


@op("Atanh")
@in_float32
def atanh(x: Tensor) -> Tensor:
    return 0.5 * (log1p(x) - log1p(-x))
