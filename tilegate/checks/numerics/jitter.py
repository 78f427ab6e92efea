"""Measures the noise of a graph that has no form in our IR, by running it on inputs that are off by a rounding.

That makes every rounding on the way fall afresh, so the outputs spread as those of a sound rewrite would.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tilegate.checks.numerics.comparison import Bound, distance, holds_floats, relative_bound
from tilegate.checks.numerics.layers import WITNESS_MARGIN
from tilegate.checks.numerics.noise import MARGIN
from tilegate.checks.numerics.policy import ceiling
from tilegate.checks.numerics.roundoff import format_of
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array, dtype_name
from tilegate.runtimes import NoAnswer, Runtime

SAMPLES = 8
SAMPLES_FOR_DOUBT = 48  # a difference that has cancelled to its last bits often comes out the same again
UNSEEN_ROUNDINGS = 4  # of what is computed from constants alone, which no input moves


class Jitter:
    def __init__(self, runtime: Runtime, inputs: Arrays, count: int = SAMPLES) -> None:
        self.runtime, self.inputs, self.count = runtime, inputs, count

    def bound(self, name: str, want: Any) -> Bound:
        """Return an output's bound. It is never past the ceiling, which is all there is if the inputs move nothing."""
        if (spread := self._spread(name, want)) is None:
            return ceiling(want)
        if 2 * np.count_nonzero(spread) <= np.count_nonzero(want):
            return ceiling(want)
        unseen = relative_bound(want, UNSEEN_ROUNDINGS * format_of(dtype_name(want.dtype)).unit)
        typical = np.median(spread[spread > 0])
        return np.fmin(ceiling(want), WITNESS_MARGIN * MARGIN * (np.maximum(spread, typical) + unseen))

    def doubt(self, name: str, want: Any) -> Bound:
        """Return how far from the true value the runtime's own output may be, however far that is."""
        spread = self._spread(name, want)
        return 0.0 if spread is None else WITNESS_MARGIN * MARGIN * np.where(np.isnan(spread), np.inf, spread)

    def _spread(self, name: str, want: Any) -> Array | None:
        samples = [each[name] for each in self._samples if name in each and each[name].shape == np.shape(want)]
        if not holds_floats(want) or len(samples) < self.count:
            return None
        squares = [np.square(distance(each, want), dtype=np.float64) for each in samples]
        return np.asarray(np.sqrt(np.mean(squares, axis=0)))

    @cached_property
    def _samples(self) -> Sequence[Arrays]:
        random = np.random.default_rng(0)
        try:
            with self.runtime.load() as run:
                return [run({name: _moved(x, random) for name, x in self.inputs.items()}) for _ in range(self.count)]
        except NoAnswer:
            return []


def _moved(value: Any, random: np.random.Generator) -> Any:
    """Move each float to one of its neighbours, or leave it."""
    if not holds_floats(value):
        return value
    steps = random.integers(-1, 2, value.shape) * 2 * format_of(dtype_name(value.dtype)).unit
    return np.asarray(value.astype(np.float64) * (1 + steps)).astype(value.dtype)
