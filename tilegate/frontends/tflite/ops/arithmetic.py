"""Elementwise ops of two operands."""

import math
from collections.abc import Callable
from functools import reduce

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import constant_scalar
from tilegate.frontends.onnx.ops.maths import clamp, modulo, power
from tilegate.frontends.tflite.fixed_point import decomposed, divide_by_power, requantize, rescale
from tilegate.frontends.tflite.fractions import LONG, SHORT, bit_length, reciprocal
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.tables import by_table
from tilegate.ir.dtypes import is_float
from tilegate.ops.fixed_point import MAX_SHIFT


def _on_one_scale(a: Quantised, b: Quantised, headroom: int) -> tuple[Tensor, Tensor, float]:
    """Bring two operands to a finer scale. It is returned without the `headroom`, the bits that they have gained."""
    scale = 2 * max(a.scale, b.scale)

    def rescaled(x: Quantised) -> Tensor:
        return folded(by_table(x, lambda steps: rescale(steps * 2**headroom, x.scale / scale)))

    return rescaled(a), rescaled(b), scale


def _power_of_two(scale: float) -> int | None:
    power = math.log2(scale)
    return round(power) if abs(power - round(power)) < 1e-3 else None


def _define_sum(name: str, kind: str) -> None:
    @op(name)
    def plain(a: Tensor, b: Tensor) -> Tensor:
        return a.apply(kind, b)

    @quantised(name)
    def rescaled(a: Quantised, b: Quantised, *, out: Grid, pot_scale_int16: bool = False) -> Tensor:
        powers = [power for each in (a, b, out) if (power := _power_of_two(each.scale)) is not None]
        if a.dtype == "int16" and pot_scale_int16 and len(powers) == 3:
            left, right = (divide_by_power(x.values, powers[2] - own) for x, own in zip((a, b), powers, strict=False))
            return out.saturate(left.apply(kind, right))
        headroom = 15 if a.dtype == "int16" else 20
        left, right, scale = _on_one_scale(a, b, headroom)
        return rescale(left.apply(kind, right), scale / (2**headroom * out.scale), out)


_define_sum("ADD", "add")
_define_sum("SUB", "sub")


@op("ADD_N")
def add_n(*terms: Tensor) -> Tensor:
    return reduce(Tensor.__add__, terms)


@op("MUL")
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@quantised("MUL")
def mul_quantised(a: Quantised, b: Quantised, *, out: Grid) -> Tensor:
    if a.dtype == "int16" and out.dtype != "int16":  # fractions of 15 bits, whatever their scales say
        return divide_by_power(SHORT.times(a.values, b.values.cast("int32")), 8, out)
    return rescale(a.centred() * b.centred(), a.scale * b.scale / out.scale, out)


@op("DIV")
def div(a: Tensor, b: Tensor) -> Tensor:
    return a / b


@quantised("DIV")
def div_quantised(a: Quantised, b: Quantised, *, out: Grid) -> Tensor:
    """Multiply by the divisor's reciprocal, with both shifted up to fill 32 bits."""

    def length(steps: Tensor) -> Tensor:
        return bit_length(steps.apply("abs"), at_most=17)

    dividend = (b.centred() < 0).select(-a.centred(), a.centred())
    headroom = 31 - bit_length(dividend.max(~dividend), at_most=17)
    inverse = by_table(b, lambda steps: reciprocal(steps.apply("abs"), length(steps).max(1)))
    multiplier, exponent = decomposed(a.scale / (b.scale * out.scale))
    shift = by_table(b, length) + headroom + (30 - int(exponent))
    # For a quotient under one step, LiteRT shifts by more than a word has, and gives noise. We give the quotient.
    excess = clamp(shift - MAX_SHIFT, 0, 31)
    quotient = divide_by_power(LONG.times(dividend.apply("shl", headroom), inverse), excess)
    return requantize(quotient, multiplier, shift - excess, "twice", out)


@op("SQUARED_DIFFERENCE")
def squared_difference(a: Tensor, b: Tensor) -> Tensor:
    return power(a - b, 2)


@quantised("SQUARED_DIFFERENCE", dtypes=("int8",))
def squared_difference_quantised(a: Quantised, b: Quantised, *, out: Grid) -> Tensor:
    left, right, scale = _on_one_scale(a, b, headroom=7)
    return rescale(power(left - right, 2), scale * scale / (2**14 * out.scale), out)


@op("MAXIMUM", any_grid=True)
def maximum(a: Tensor, b: Tensor) -> Tensor:
    return a.max(b)


@op("MINIMUM", any_grid=True)
def minimum(a: Tensor, b: Tensor) -> Tensor:
    return a.min(b)


@op("POW")
def pow_(a: Tensor, b: Tensor) -> Tensor:
    exponent = constant_scalar(b)
    return a.apply("pow", b) if exponent is None or b.rank > a.rank else power(a, exponent)


@op("FLOOR_DIV")
def floor_div(a: Tensor, b: Tensor) -> Tensor:
    if is_float(a.dtype):
        return (a.cast("float64") / b.cast("float64")).apply("floor").cast(a.dtype)
    return (a - modulo(a, b)) / b


@op("FLOOR_MOD")
def floor_mod(a: Tensor, b: Tensor) -> Tensor:
    return modulo(a, b)


def _define_comparison(name: str, compare: Callable[[Tensor, Tensor], Tensor]) -> None:
    def real(x: Quantised) -> Tensor:
        if x.dtype == "int16" and name not in ("EQUAL", "NOT_EQUAL"):
            return x.values  # LiteRT orders these by their integers, whatever their scales
        return by_table(x, lambda steps: rescale(steps * 256, x.scale))

    op(name)(compare)
    quantised(name)(lambda a, b: compare(real(a), real(b)))


_define_comparison("EQUAL", lambda a, b: a.eq(b))
_define_comparison("NOT_EQUAL", lambda a, b: ~a.eq(b))
_define_comparison("LESS", lambda a, b: a < b)
_define_comparison("LESS_EQUAL", lambda a, b: a <= b)
_define_comparison("GREATER", lambda a, b: a > b)
_define_comparison("GREATER_EQUAL", lambda a, b: a >= b)

op("LOGICAL_AND")(lambda a, b: a & b)
op("LOGICAL_OR")(lambda a, b: a | b)
op("BITWISE_XOR")(lambda a, b: a.apply("xor", b))
op("RIGHT_SHIFT")(lambda a, b: a.apply("shr", b))


@op("SELECT", any_grid=True)
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Choose by a condition that has the operands' shape, or one value for each index of their first axis."""
    return condition.along(0, max(a.rank, condition.rank)).select(a, b)


@op("SELECT_V2", any_grid=True)
def select_v2(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return condition.select(a, b)
