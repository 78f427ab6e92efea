"""Activations. On 8 bits, each is one lookup."""

import math

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops import activations as floats
from tilegate.frontends.onnx.ops.maths import clamp
from tilegate.frontends.tflite.fixed_point import decomposed, divide_by_power, requantize, rescale
from tilegate.frontends.tflite.fractions import SHORT
from tilegate.frontends.tflite.quantised import ACTIVATION_RANGES, Grid, Quantised, folded, nearest
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.tables import by_table, from_c, lookup, sampled
from tilegate.ir.dtypes import Array

_exp, _expm1, _tanh, _erfc = map(from_c, ("exp", "expm1", "tanh", "erfc"))


def activated(x: Tensor, activation: str) -> Tensor:
    """Apply a fused activation to a tensor that is not quantised."""
    if activation == "TANH":
        return x.apply("tanh")
    low, high = ACTIVATION_RANGES[activation]
    x = x.max(low) if math.isfinite(low) else x
    return x.min(high) if math.isfinite(high) else x


def _define_clamp(name: str) -> None:
    @op(name)
    def plain(x: Tensor) -> Tensor:
        return activated(x, name)

    @quantised(name)
    def rescaled(x: Quantised, *, out: Grid) -> Tensor:
        return by_table(x, lambda steps: rescale(steps, x.scale / out.scale, out.after(name)))


for _name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    _define_clamp(_name)


@op("LEAKY_RELU")
def leaky_relu(x: Tensor, *, alpha: float = 0) -> Tensor:
    return (x > 0).select(x, x * alpha)


@quantised("LEAKY_RELU")
def leaky_relu_quantised(x: Quantised, *, out: Grid, alpha: float = 0) -> Tensor:
    def function(steps: Tensor) -> Tensor:
        leaked = rescale(steps, x.scale * abs(alpha) / out.scale)
        chosen = (steps < 0).select(-leaked if alpha < 0 else leaked, rescale(steps, x.scale / out.scale))
        return out.saturate(chosen + out.zero)

    return by_table(x, function)


@op("PRELU")
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return (x < 0).select(x * alpha, x)


@quantised("PRELU")
def prelu_quantised(x: Quantised, alpha: Quantised, *, out: Grid) -> Tensor:
    steps = x.centred()
    leaked = rescale(steps * folded(alpha.centred()), x.scale * alpha.scale / out.scale, out)
    return (steps < 0).select(leaked, rescale(steps, x.scale / out.scale, out))


@op("HARD_SWISH")
def hard_swish(x: Tensor) -> Tensor:
    return x * clamp(x + 3, 0, 6) / 6


@quantised("HARD_SWISH", dtypes=("int8", "uint8"))
def hard_swish_quantised(x: Quantised, *, out: Grid) -> Tensor:
    """Multiply the input by a gate from 0 to 1, both in 16 bits."""
    fine_scale = x.scale32 / 128
    out_multiplier, out_exponent = _short_multiplier(fine_scale / out.scale32)
    gate_multiplier, gate_exponent = _short_multiplier(fine_scale / np.float32(3 / 32768))

    def function(steps: Tensor) -> Tensor:
        fine = steps * 128
        if gate_exponent > 0:
            gate = SHORT.doubled(SHORT.times(SHORT.doubled(fine, gate_exponent - 1), gate_multiplier), 1)
        else:
            gate = divide_by_power(SHORT.times(fine, gate_multiplier), -gate_exponent)
        gated = (gate + 2**15).apply("shr", 1) * SHORT.times(fine, out_multiplier) / 2**15
        return divide_by_power(gated, -out_exponent, out)

    return by_table(x, function)


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    multiplier, exponent = map(int, decomposed(real))
    return min((multiplier + 2**15) >> 16, SHORT.one), exponent


@op("LOGISTIC")
def logistic(x: Tensor) -> Tensor:
    return floats.sigmoid(x)


@quantised("LOGISTIC")
def logistic_quantised(x: Quantised, *, out: Grid) -> Tensor:
    if x.dtype != "int16":
        return sampled(x, lambda real: 1 / (1 + _exp(-real)), out)
    scaled = _in_table_steps(x, exact_powers=(-12,))
    upper = _logistic_of_magnitude(scaled, 9, top=0x7FFF << 10)
    return (scaled < 0).select(2**25 + 511 - upper, upper + 512).apply("shr", 10).cast("int16")


@op("TANH")
def tanh(x: Tensor) -> Tensor:
    return x.apply("tanh")


@quantised("TANH")
def tanh_quantised(x: Quantised, *, out: Grid) -> Tensor:
    if x.dtype != "int16":
        return sampled(x, _tanh, out)
    scaled = _in_table_steps(x, exact_powers=(-12, -11))
    size = _logistic_of_magnitude(scaled, 8, top=0xFFFF << 8) - 2**23  # tanh(x) is 2 × logistic(2x) − 1
    return (scaled < 0).select(127 - size, size + 128).apply("shr", 8).cast("int16")


def _in_table_steps(x: Quantised, exact_powers: tuple[int, ...]) -> Tensor:
    """Rescale 16-bit values so that 1 is 3 × 4,096. A scale very near one of these powers of two is taken for it."""
    power = math.log2(x.scale)
    if round(power) in exact_powers and abs(power - round(power)) < 1e-3:
        return x.values.cast("int32") * (3 << 12 + round(power))
    multiplier, shift = x.scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return requantize(x.values, int(multiplier), shift, "up")


def _logistic_table() -> Array:
    """Sample the logistic function in 24ths, each sample raised by half of the sag of the line to the next."""
    starts, middles, ends = (65536 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(nearest(starts + (middles - (starts + ends) / 2) / 2), 65535).astype(np.int64)


def _logistic_of_magnitude(x: Tensor, bits: int, top: int) -> Tensor:
    """Interpolate the table, with `bits` bits between its entries. Past its end, the value is `top`."""
    size, table = x.apply("abs"), _logistic_table()
    entry = size.apply("shr", bits)
    start = lookup(entry, [*(table[:-1] << bits), top], "int32")
    return start + (size & (1 << bits) - 1) * lookup(entry, [*np.diff(table), 0], "int32")


@op("ELU")
def elu(x: Tensor) -> Tensor:
    return floats.elu(x)


@quantised("ELU", dtypes=("int8",))
def elu_quantised(x: Quantised, *, out: Grid) -> Tensor:
    return sampled(x, lambda real: np.where(real < 0, _expm1(real), real), out)


@op("GELU")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return floats.gelu(x, approximate="tanh" if approximate else "none")


@quantised("GELU")
def gelu_quantised(x: Quantised, *, out: Grid, approximate: bool = False) -> Tensor:
    def function(real: Array) -> Array:
        if approximate:
            gate = 1 + _tanh(math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real))
        else:
            gate = _erfc(real * -math.sqrt(0.5))
        result: Array = 0.5 * real * gate
        return result

    return sampled(x, function, out)
