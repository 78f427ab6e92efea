"""Softmax, and the other ops that normalise the last axis."""

from dataclasses import dataclass

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.maths import clamp, power
from tilegate.frontends.tflite.fixed_point import INT32_MAX, decomposed, divide_by_power, requantize, rescale
from tilegate.frontends.tflite.fractions import LONG, bit_length, inverse_root, log_of_sum, reciprocal
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.tables import interpolated, segments, tabulated
from tilegate.ir.dtypes import DTYPES, limits
from tilegate.ops.fixed_point import MAX_SHIFT

_EXPONENT_BITS = 5  # before the point, in what an 8-bit softmax takes the exponential of
_SUM_BITS = 12  # before the point, in the sum of those


def _below_the_peak(x: Tensor) -> Tensor:
    return x.cast("int32") - x.reduce("max", [-1]).cast("int32")


@dataclass(frozen=True)
class _Exponents:
    """Turns the 8-bit steps below a row's peak into real exponents, in Q5."""

    multiplier: int
    shift: int

    @classmethod
    def of(cls, x: Quantised, beta: float) -> "_Exponents":
        return cls(*map(int, decomposed(min(beta * x.scale * 2 ** (31 - _EXPONENT_BITS), INT32_MAX))))

    @property
    def least(self) -> int:
        """Get the lowest step whose exponent fits. Those below it count for nothing."""
        reach = (1 << 31) - (1 << 31 - _EXPONENT_BITS)
        return -(reach >> self.shift)

    def scaled(self, steps: Tensor) -> Tensor:
        return requantize(steps, self.multiplier, 31 - self.shift, "up")

    def exp(self, steps: Tensor) -> Tensor:
        def function(every: Tensor) -> Tensor:
            return (every < self.least).select(0, LONG.exp(self.scaled(every), _EXPONENT_BITS))

        return tabulated(steps, function, -255, 0)


def _total(exps: Tensor) -> Tensor:
    return divide_by_power(exps, _SUM_BITS).reduce("add", [-1])


@op("SOFTMAX")
def softmax(x: Tensor, *, beta: float = 0) -> Tensor:
    return softmax_over(x if beta == 1 else (x - x.reduce("max", [-1])) * beta, [x.rank - 1])


@quantised("SOFTMAX")
def softmax_quantised(x: Quantised, *, out: Grid, beta: float = 0) -> Tensor:
    if x.dtype == "int16":
        return _softmax_of_int16(x, beta)
    exps = _Exponents.of(x, beta).exp(_below_the_peak(x.values))
    total = _total(exps)
    length = bit_length(total, at_least=31 - _SUM_BITS + 1)
    shift = length + (30 + _SUM_BITS - DTYPES[out.dtype].bits)
    # LiteRT aborts where the exponentials sum to 512 or more. Each share of such a sum rounds to nothing.
    inverse = (shift > MAX_SHIFT).select(0, reciprocal(total, length))
    return requantize(exps, inverse, shift, "twice", dtype=out.dtype, zero=limits(out.dtype)[0])


def _softmax_of_int16(x: Quantised, beta: float) -> Tensor:
    """Use one table for exponentials from −10 to 0, and one for reciprocals from 1 to 2."""
    step = np.float64(1 / 65535)
    exp_table = segments(np.exp, np.float64(10 / 65535), 32767, 2 * step)
    reciprocal_table = segments(lambda real: 1 / (1 + real), step, -32768, 2 * step)
    exponents = rescale(_below_the_peak(x.values), x.scale * beta / (10 / 65535))
    exps = interpolated((exponents + 32767).max(-32768), exp_table)
    total = exps.reduce("add", [-1])
    length = bit_length(total, at_least=15)
    mantissa = requantize(total.apply("shl", 31 - length), 1, 14, "up") - (2**15 + 2**16)
    inverse = interpolated(clamp(mantissa, -32768, 32767), reciprocal_table)
    return requantize(exps, inverse, length - 1, "up", dtype="int16", low=0)


@op("LOG_SOFTMAX")
def log_softmax(x: Tensor) -> Tensor:
    lowered = x - x.reduce("max", [-1])
    return lowered - lowered.apply("exp").reduce("add", [-1]).apply("log")


@quantised("LOG_SOFTMAX", dtypes=("int8", "uint8"))
def log_softmax_quantised(x: Quantised, *, out: Grid) -> Tensor:
    exponents, steps = _Exponents.of(x, 1), _below_the_peak(x.values)
    log = log_of_sum(_total(exponents.exp(steps)))
    # Below this step, subtracting the logarithm would overflow.
    cutoff = rescale(log + -(2**31), 2 ** (31 - exponents.shift) / exponents.multiplier).max(exponents.least - 1)
    low, high = limits(out.dtype)
    result = requantize(exponents.scaled(steps) - log, 1, 22, "away", dtype=out.dtype, zero=high)
    return (steps > cutoff).select(result, low)


@op("L2_NORMALIZATION")
def l2_normalization(x: Tensor) -> Tensor:
    return x / (x * x).reduce("add", [-1]).apply("sqrt").max(1e-6)


@quantised("L2_NORMALIZATION", dtypes=("int8", "uint8"))
def l2_normalization_quantised(x: Quantised) -> Tensor:
    steps = x.centred()
    multiplier, shift = inverse_root((steps * steps).reduce("add", [-1]))
    if x.dtype == "uint8":
        return requantize(steps * 128, multiplier, shift + 31, "twice", dtype="uint8", zero=128)
    return requantize(steps, multiplier, shift + (31 - 7), "twice", dtype="int8")


@op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Tensor, *, radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    amounts = [*[0] * (x.rank - 1), radius]
    squares = (x * x).pad(amounts, amounts).window([2 * radius + 1], [1], [1]).move(-1, 0).reduce("add", [0])
    return x / power(bias + alpha * squares.squeeze(0), beta)
