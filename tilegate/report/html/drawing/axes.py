"""Scales and their ticks. Places are percentages, so that a figure stretches to its page and its text does not."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Scale(NamedTuple):
    """A range of values, mapped to 0–100."""

    low: float
    high: float

    def at(self, value: float) -> float:
        return self.length(value - self.low)

    def length(self, span: float) -> float:
        return 100 * span / ((self.high - self.low) or 1)

    def ticks(self, most: int, binary: bool = False, whole: bool = True) -> list[float]:
        step = _step((self.high - self.low) / most, binary)
        step = max(1, step) if whole else step
        return [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


def from_zero(values: Iterable[float], binary: bool = False) -> Scale:
    """Make a scale from 0 to a round number a little above the largest value."""
    top = 1.02 * (max(values, default=0) or 1)
    step = _step(top / 4, binary)
    return Scale(0, step * math.ceil(top / step))


def _step(least: float, binary: bool) -> float:
    if least <= 0:
        return 1
    if binary:
        return 2.0 ** max(0, math.ceil(math.log2(least)))
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)
