"""Elementwise functions of one operand."""

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.fixed_point import decomposed, requantize, rescale
from tilegate.frontends.tflite.fractions import inverse_root
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.tables import by_table, from_c, sampled
from tilegate.ir.dtypes import limits

_SIGNED = ("int8", "int16")

op("ABS")(lambda x: x.apply("abs"))
op("NEG")(lambda x: -x)
op("SIGN")(lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))
op("FLOOR")(lambda x: x.apply("floor"))
op("CEIL")(lambda x: -(-x).apply("floor"))
op("ROUND")(lambda x: x.apply("round"))
op("SQUARE")(lambda x: x * x)
op("SQRT")(lambda x: x.apply("sqrt"))
op("RSQRT")(lambda x: 1 / x.apply("sqrt"))
op("EXP")(lambda x: x.apply("exp"))
op("LOG")(lambda x: x.apply("log"))
op("SIN")(lambda x: x.apply("sin"))
op("COS")(lambda x: x.apply("cos"))
op("LOGICAL_NOT")(lambda x: ~x)


@quantised("ABS", dtypes=_SIGNED)
def abs_quantised(x: Quantised, *, out: Grid) -> Tensor:
    return by_table(x, lambda steps: rescale(steps.apply("abs"), x.scale / out.scale, out))


@quantised("EXP", dtypes=_SIGNED)
def exp_quantised(x: Quantised, *, out: Grid) -> Tensor:
    return sampled(x, from_c("exp"), out)


@quantised("LOG", dtypes=_SIGNED)
def log_quantised(x: Quantised, *, out: Grid) -> Tensor:
    lowest = (limits(out.dtype)[0] - out.zero) * out.scale32
    return sampled(x, lambda real: np.where(real > 0, from_c("log")(real), lowest), out)


@quantised("SQRT", dtypes=_SIGNED)
def sqrt_quantised(x: Quantised, *, out: Grid) -> Tensor:
    """Take the root in float32, as LiteRT does, and truncate. On 16 bits, the floats stay in the program."""

    def function(steps: Tensor) -> Tensor:
        root = (steps.max(0).cast("float32") * x.scale).apply("sqrt")
        return out.saturate((root / out.scale).min(2**17).cast("int32") + out.zero)

    return by_table(x, function)


@quantised("RSQRT", dtypes=_SIGNED)
def rsqrt_quantised(x: Quantised, *, out: Grid) -> Tensor:
    """Give the greatest value where the input is not positive. LiteRT stops at a negative one."""
    if x.dtype == "int16":
        return sampled(x, lambda real: np.where(real > 0, 1 / np.sqrt(real), 32767 * out.scale32), out)
    extra_bits = 20
    multiplier, exponent = decomposed(1 / float(np.sqrt(x.scale32) * out.scale32))

    def function(steps: Tensor) -> Tensor:
        root, shift = inverse_root(steps)
        inverse = requantize(root, 1, shift + (31 - extra_bits), "twice")
        return (steps > 0).select(requantize(inverse, multiplier, 31 + extra_bits - exponent, "twice", out), 127)

    return by_table(x, function)
