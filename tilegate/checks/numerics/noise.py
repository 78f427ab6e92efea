"""Measures rounding noise by Monte Carlo arithmetic, and holds values to it.

A part of a dataflow is run a few more times, with each inexact result moved by its `roundoff`. How far an element then
moves, times a margin, is its bound. An integer's bound is the furthest that it moved, which is 0 unless a value
upstream lies within its noise of a tie.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.cache import Entry
from tilegate.checks.numerics.comparison import (
    Bound,
    Comparison,
    are_numbers_of_one_type,
    compare,
    distance,
    holds_floats,
    hypot,
    identical,
    is_numeric,
    parts_of,
)
from tilegate.checks.numerics.first_order import deviations
from tilegate.checks.numerics.keeping import evict_spilled
from tilegate.checks.numerics.perturbation import GAIN, Perturbation, compares, decides
from tilegate.checks.numerics.roundoff import format_of, magnitude
from tilegate.checks.numerics.steps import Step, Term
from tilegate.ir.dtypes import Array, dtype_name

SAMPLES = 3  # in one round
ROUNDS = (1, 2, 5)  # a value that misses its bound earns the next of these
# Two floats near a tie change places only if both move the right way, as in one sample of four.
ROUNDS_PAST_A_COMPARISON = (*ROUNDS, 20)
MARGIN = 8  # a float's bound, in standard deviations of the model
LIFT = 8  # how far an element's estimate may be raised toward the tensor's median
# Past both of these, more samples could not change the verdict.
HOPELESS_EXCESS, HOPELESS_SHARE = 4, 0.2


class Noise:
    """The noise that some terms have from a slice that leads to them. The values that it reads count as exact."""

    def __init__(
        self,
        between: Sequence[Term],
        terms: Sequence[Term],
        perturbation: Perturbation,
        gain: float = GAIN,
        entry_of: Callable[[Term, int], Entry] = lambda term, rounds: Entry(),
    ) -> None:
        """`gain` is how many times further the samples move than rounding would.

        `entry_of` looks up a term's bound after so many rounds. They are sampled only once a bound is missing.
        """
        self.slice, self.perturbation = dict.fromkeys(between), perturbation
        self.entry_of, self.rounds, self._sampled = entry_of, 0, 0
        self._spreads = {term: _Spread(gain) for term in terms}
        self._centres: dict[Term, Any] = {}
        self._bounds: dict[Term, Bound] = {}

    def centre(self, term: Term) -> Any:
        """Return the term's value with no perturbation."""
        if not self.perturbation.runner.is_native:
            self._require_rounds(1)
            self._catch_up()
        if term not in self.slice:
            return self.perturbation.runner.typed(term.value)
        return self._centres.get(term, term.own)

    def bound(self, term: Term) -> Bound:
        self._require_rounds(1)
        if term not in self._bounds:
            entry = self.entry_of(term, self.rounds)
            if (bound := entry.value) is None:
                self._catch_up()
                entry.keep(bound := self._spreads[term].bound(self.centre(term), self.perturbation.declared))
            self._bounds[term] = bound
        return self._bounds[term]

    def judge(self, term: Term, got: Any, widened: Callable[[Bound], Bound] = lambda bound: bound) -> Comparison:
        """Compare a value with a term. Few samples make some estimates too low, so a near miss earns more."""
        if identical(got, self.centre(term)):
            return Comparison()
        if not are_numbers_of_one_type(got, self.centre(term)):
            found = compare(got, self.centre(term))
            if found.agrees or found.types_differ:
                return found
        elif not self.rounds and self.perturbation.runner.is_native:
            # A part of the noise that needs no samples is often enough, and far cheaper.
            for deviation in deviations(self.slice, term, self.perturbation):
                if (found := compare(got, term.own, widened(MARGIN * deviation))).agrees:
                    return found
        while True:
            found = compare(got, self.centre(term), widened(self.bound(term)))
            is_large = found.wrong is not None and found.wrong.size > 64
            hopeless = is_large and found.excess > HOPELESS_EXCESS and found.share_wrong > HOPELESS_SHARE
            if found.agrees or hopeless or not self.slice or (rounds := self._next_rounds()) is None:
                return found
            self._require_rounds(rounds)

    def _next_rounds(self) -> int | None:
        schedule = ROUNDS_PAST_A_COMPARISON if any(compares(term.made_by) for term in self.slice) else ROUNDS
        return next((count for count in schedule if count > self.rounds), None)

    def _require_rounds(self, count: int) -> None:
        if self.rounds < count:
            self.rounds = count
            self._bounds.clear()

    def _catch_up(self) -> None:
        while self._sampled < self.rounds:
            self._sampled += 1
            with np.errstate(all="ignore"):
                self._sample()

    def _sample(self) -> None:
        """Run the slice once for each sample, in lockstep, keeping only the values that are yet to be read."""
        runner = self.perturbation.runner
        results: dict[Step, list[Term]] = {}
        for term in self.slice:
            results.setdefault(term.made_by, []).append(term)
        readers = Counter(operand for step in results for operand in step.operands)
        live: dict[Term, list[Any]] = {}  # the centre, and then the samples
        # What is read from a cut point has no noise, yet a pass that declares a narrower type rounds that too.
        rounds_as_declared = self._sampled == 1 and any(decides(step.op, step.function) for step in results)

        for step, terms in results.items():
            operands = [live.get(each) or [runner.typed(each.value)] * (1 + SAMPLES) for each in step.operands]
            exact, first, *others = ([each[k] for each in operands] for k in range(1 + SAMPLES))
            first = list(map(self.perturbation.as_declared, first)) if rounds_as_declared else first
            runs = self.perturbation.runs(step, [exact, first, *others], terms)
            for term, (centre, *samples) in zip(terms, runs, strict=True):
                live[term] = [centre, *samples]
                if term in self._spreads:
                    self._centres[term] = centre
                    self._spreads[term].add(centre, samples)
            evict_spilled(step.number)
            readers.subtract(step.operands)
            for operand in step.operands:
                if not readers[operand]:
                    live.pop(operand, None)


@dataclass
class _Spread:
    """How far each element of one value has moved."""

    gain: float
    count: int = 0
    norm: Any = None  # the root of the sum of the squares
    furthest: Any = None
    parts: "list[_Spread] | None" = None

    def add(self, centre: Any, samples: Sequence[Any]) -> None:
        if (parts := parts_of(centre)) is not None:
            self.parts = self.parts or [_Spread(self.gain) for _ in parts]
            alike = [each for each in map(parts_of, samples) if each is not None and len(each) == len(parts)]
            for index, spread in enumerate(self.parts):
                spread.add(parts[index], [each[index] for each in alike])
        for sample in samples if is_numeric(centre) else ():
            self.count += 1
            if sample is not centre and np.shape(sample) == centre.shape:
                moved = distance(sample, centre)
                self.norm = moved if self.norm is None else hypot(self.norm, moved)
                self.furthest = moved if self.furthest is None else np.maximum(self.furthest, moved)

    def bound(self, centre: Any, declared: str | None) -> Bound:
        if (parts := parts_of(centre)) is not None:
            spreads = self.parts or [_Spread(self.gain) for _ in parts]
            return [spread.bound(part, declared) for spread, part in zip(spreads, parts, strict=True)]
        if not holds_floats(centre):
            return 0.0 if self.furthest is None else self.furthest
        with np.errstate(all="ignore"):
            bound = self._of_floats(centre, declared)
        return np.where(np.isfinite(centre), bound, 0)

    def _of_floats(self, centre: Array, declared: str | None) -> Array:
        allowed = format_of(declared)
        deviation = allowed.unit * magnitude(centre, allowed)
        if self.norm is None:
            return MARGIN * deviation
        own = format_of(dtype_name(centre.dtype))
        measured = self.norm / (self.gain * self.count**0.5)
        measured = np.maximum(measured, np.where(measured > 0, own.unit * magnitude(centre, own), 0))
        some = measured.reshape(-1)[:: max(1, measured.size // 1021)]
        typical = np.median(some[some > 0]) if (some > 0).any() else 0
        lifted = np.maximum(measured, np.minimum(typical, LIFT * measured))
        return np.asarray(np.maximum(MARGIN * np.maximum(lifted, deviation), self.furthest))


def is_all_noise(value: Any, bound: Bound) -> bool:
    """Tell whether most of the value's elements, its zeros apart, could be anything, as far as their bounds go."""
    if not is_numeric(value) or not value.size:
        return False
    sizes = np.abs(np.asarray(value, np.float64))
    finite = sizes[np.isfinite(sizes)]
    drowned = np.asarray(bound) >= 0.5 * np.maximum(sizes, np.median(finite) if finite.size else 0)
    return bool(2 * np.count_nonzero(drowned & (sizes > 0)) > np.count_nonzero(sizes))
