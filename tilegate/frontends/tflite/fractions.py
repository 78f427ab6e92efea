"""Exponentials, reciprocals, roots and logarithms in fixed point, with the roundings of the reference kernels.

Every value is an int32 tensor. Qn means that n of its bits, after the sign, lie before the binary point.
"""

import math
from dataclasses import dataclass

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.fixed_point import INT32_MAX, divide_by_power, requantize
from tilegate.frontends.tflite.tables import lookup


@dataclass(frozen=True)
class Word:
    """Arithmetic on fractions of 16 or 32 bits."""

    bits: int

    @property
    def one(self) -> int:
        """Get the greatest value, which stands for 1 in Q0."""
        return (1 << self.bits - 1) - 1

    def constant(self, real: float, whole_bits: int = 0) -> int:
        return round(real * 2.0 ** (self.bits - 1 - whole_bits))

    def times(self, a: Tensor, b: Tensor | int) -> Tensor:
        """Multiply Qm by Qn, into Q(m + n)."""
        return requantize(a, b, self.bits - 1, "up", low=-self.one - 1, high=self.one)

    def doubled(self, x: Tensor, times: int) -> Tensor:
        """Shift left, and saturate."""
        return requantize(x, 1 << times, 0, "up", low=-self.one - 1, high=self.one)

    def exp(self, x: Tensor, whole_bits: int) -> Tensor:
        """Compute `exp(x)` in Q0, for x ≤ 0: a series for the last quarter, and a factor for each bit above."""
        point = self.bits - 1 - whole_bits
        quarter = 1 << point - 2
        part = (x & quarter - 1) - quarter
        result, rest = self._exp_within_a_quarter(self.doubled(part, whole_bits)), part - x
        for power in range(-2, min(whole_bits, 5)):
            is_clear = (rest & 1 << point + power).eq(0)
            result = is_clear.select(result, self.times(result, self.constant(math.exp(-(2.0**power)))))
        if whole_bits > 5:
            result = (x < -(32 << point)).select(0, result)
        return x.eq(0).select(self.one, result)

    def _exp_within_a_quarter(self, x: Tensor) -> Tensor:
        """Sum Taylor's series around −1/8, to the fourth power."""
        x = x + self.constant(1 / 8)
        square = self.times(x, x)
        cube, fourth = self.times(square, x), self.times(square, square)
        tail = divide_by_power(self.times(divide_by_power(fourth, 2) + cube, self.constant(1 / 3)) + square, 1)
        centre = self.constant(math.exp(-1 / 8))
        return (self.times(x + tail, centre) + centre).min(self.one)

    def _two_over_one_plus(self, x: Tensor) -> Tensor:
        """Compute `2 / (1 + x)` in Q2, for x from 0 to 1 in Q0, by three of Newton's steps."""
        half = x.apply("shr", 1) + self.constant(1 / 2)
        guess = self.times(half, self.constant(-32 / 17, 2)) + self.constant(48 / 17, 2)
        for _ in range(3):
            error = self.constant(1, 2) - self.times(half, guess)
            guess = guess + self.doubled(self.times(guess, error), 2)
        return guess

    def one_over_one_plus(self, x: Tensor) -> Tensor:
        return self.doubled(self._two_over_one_plus(x), 1)

    def logistic(self, x: Tensor, whole_bits: int) -> Tensor:
        upper = self.one_over_one_plus(self.exp(-x.apply("abs"), whole_bits))
        return x.eq(0).select(self.constant(1 / 2), (x > 0).select(upper, self.one - upper))

    def tanh(self, x: Tensor, whole_bits: int) -> Tensor:
        falling = self.exp(-x.apply("abs"), whole_bits + 1)
        size = self.doubled(self._two_over_one_plus(falling) - self.constant(1, 2), 2)
        return x.eq(0).select(0, (x < 0).select(-size, size))


SHORT, LONG = Word(16), Word(32)


def bit_length(x: Tensor, at_least: int = 0, at_most: int = 31) -> Tensor:
    """Count the bits of a number that is not negative. Known bounds on the answer save lookups."""
    length = None
    for skipped in range(max(at_least - 1, 0), at_most, 6):
        table = [skipped + value.bit_length() if value else 0 for value in range(33)]
        found = lookup(x.apply("shr", skipped) if skipped else x, table, "int32")
        length = found if length is None else length.max(found)
    assert length is not None
    return length


def reciprocal(x: Tensor, length: Tensor) -> Tensor:
    """Compute `2^(length − 1) / x` in Q0, for a positive x of that many bits."""
    return LONG.one_over_one_plus(x.apply("shl", 32 - length) & INT32_MAX)


def inverse_root(x: Tensor) -> tuple[Tensor, Tensor]:
    """Write `1 / sqrt(x)` as a multiplier of 31 bits and a further right shift, by five of Newton's steps."""
    is_large = x >= 2**29
    reduced = is_large.select(x.apply("shr", 2), x).max(1)
    pairs = (31 - bit_length(reduced)).apply("shr", 1) - 1
    shift = is_large.cast("int32") + 11 - pairs
    half = divide_by_power(reduced.apply("shl", pairs * 2).apply("shr", 1), 1)
    guess = x.builder.full((), LONG.constant(1, 3), "int32")
    for _ in range(5):
        cube = LONG.doubled(LONG.times(LONG.times(guess, guess), guess), 6)
        guess = LONG.doubled(LONG.times(guess, LONG.constant(1.5, 3)) - LONG.times(half, cube), 3)
    multiplier = LONG.times(guess, LONG.constant(math.sqrt(0.5))).apply("shl", (-shift).max(0))
    return (x <= 1).select(INT32_MAX, multiplier), (x <= 1).select(0, shift.max(0))


def log_of_sum(x: Tensor) -> Tensor:
    """Compute `log(x)` in Q5, for x ≥ 1 in Q12: a whole number of half octaves, and a ratio for what is left."""
    root_half, fourth_root = LONG.constant(math.sqrt(0.5)), 2**0.25
    quarter = LONG.constant(1 / 4, 6)
    length, lower_length = bit_length(x, 19), bit_length(LONG.times(x, root_half), 19)
    mantissa = LONG.doubled(LONG.times(x.apply("shl", 31 - length), root_half), 1)
    mantissa = mantissa.min(requantize(x, x.builder.elementwise("shl", 1, 31 - lower_length), 0, "up"))
    octaves = ((length - 20).apply("shl", 25) + quarter).max((lower_length - 19).apply("shl", 25) - quarter)

    centre = LONG.constant(1 / fourth_root)
    mean = divide_by_power(mantissa.cast("int64") + centre, 1)
    offset = (mantissa - centre) * 2
    square = LONG.times(offset, offset)
    cubic = LONG.times(LONG.times(offset, square), LONG.constant(11 / 240 * fourth_root))
    top = LONG.times(offset, mantissa) + cubic
    factor = offset + LONG.times(square, LONG.constant(fourth_root / 20)) + LONG.constant(2 / fourth_root - fourth_root)
    bottom = LONG.times(mean, factor) + LONG.times(offset, LONG.constant(fourth_root / 4))
    ratio = LONG.times(divide_by_power(top, 6), LONG.one_over_one_plus(bottom))
    return LONG.doubled(LONG.times(octaves, LONG.constant(math.log(2))) + ratio, 1)
