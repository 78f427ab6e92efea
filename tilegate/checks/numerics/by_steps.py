"""Holds a snapshot that has no form in our IR to one that has, by the values that its runtime shows on the way.

Those values have no names to go by, so they are matched by content. The reference is run again, and goes on from
each of the snapshot's values that lies within the noise of one of its own. So each kernel is judged by its own noise.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.blame import VALUES_UNCHANGED
from tilegate.checks.numerics.comparison import (
    Comparison,
    compare,
    describe,
    holds_floats,
    identical,
    is_numeric,
    relative_bound,
)
from tilegate.checks.numerics.dataflow import Dataflow, Evaluation, backward_slice
from tilegate.checks.numerics.differential import OutputNoise
from tilegate.checks.numerics.equivalence import NEAR_IF_COARSE
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.layers import for_a_witness
from tilegate.checks.numerics.noise import Noise, is_all_noise
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.perturbation import Perturbation
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.similarity import Lookalikes, Match
from tilegate.checks.numerics.steps import Equivalence, Step, Term
from tilegate.checks.registry import Place
from tilegate.checks.snapshot import Snapshot
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array
from tilegate.report import Finding
from tilegate.runtimes import Runtime

LONGEST_SLICE = 64  # steps; an inner value that lies further from the cut points is not tried
MOST_GUESSES = 32  # at where a wrong value began; each costs a run of the reference


@dataclass(frozen=True, eq=False)
class Shown:
    """A value that the snapshot made, with the reference's that look like it, the nearest first."""

    maker: str
    value: Array
    matches: Sequence[Match]


@dataclass(frozen=True)
class Miss:
    """One of the snapshot's values, and the reference's that it should have been."""

    tensor: str
    term: Term
    got: Any
    comparison: Comparison
    sources: Sequence[Term] = ()  # those that `term` comes from, back to the values that did match


class Tracking(Evaluation):
    """Runs the reference from the values that are shown. Those in `forced` are gone on from, however far off."""

    def __init__(
        self,
        reference: Dataflow,
        shown: Sequence[Shown],
        tolerance: Tolerance,
        is_probe: bool,
        forced: Collection[Shown] = (),
    ) -> None:
        super().__init__(reference.runner, {name: term.value for name, term in reference.inputs.items()})
        self.tolerance, self.is_probe, self.forced = tolerance, is_probe, forced
        self.explained = {each for each in shown if any(_is_given(each, match) for match in each.matches)}
        self.misses: dict[Shown, Miss] = {}
        self.wrong_outputs: list[Miss] = []
        self.error, self.is_drowned = 0.0, False
        self._followed: set[Term] = set()
        self._candidates: defaultdict[str, list[tuple[Shown, Match]]] = defaultdict(list)
        pairs = [(each, match) for each in shown for match in each.matches]
        for each, match in sorted(pairs, key=lambda pair: pair[1].distance):
            self._candidates[match.term.name].append((each, match))

    def follow(self, outputs: Arrays) -> "Tracking":
        for name, term in self.run().outputs.items():
            got = outputs.get(name)
            if identical(got, term.value):
                continue
            noise = self._noise(term, backward_slice([term], self._followed.__contains__))
            found = self._judged(term, got, noise)
            self.error = max(self.error, found.error)
            if not found.agrees:
                self.wrong_outputs.append(Miss(name, term, got, found))
            elif self.tolerance.rtol is None:
                self.is_drowned |= is_all_noise(term.value, noise.bound(term))
        return self

    def results(self, step: Step) -> tuple[Term, ...]:
        terms = super().results(step)
        for term in terms:
            self._look_for(term)
        return terms

    def _look_for(self, term: Term) -> None:
        candidates = [(each, match, match.laid_out(each.value)) for each, match in self._candidates[term.name]]
        if equal := [each for each, _, value in candidates if identical(value, term.value)]:
            self.explained.update(equal)
            self._followed.add(term)
            return
        waiting = [candidate for candidate in candidates if candidate[0] not in self.explained][:2]
        between = backward_slice([term], self._followed.__contains__) if waiting else []
        noise = self._noise(term, between)
        for each, match, value in waiting if len(between) <= LONGEST_SLICE else ():
            found = self._judged(term, value, noise)
            is_nearest = match is each.matches[0]
            if is_nearest and not found.agrees:
                sources = [source for source in between if source is not term]
                self.misses[each] = Miss(f"the result of {each.maker}", term, value, found, sources)
            if found.agrees or (is_nearest and each in self.forced):
                self.explained.update(other for other, _, same in candidates if identical(same, value))
                term.equivalence = Equivalence(value)
                self._followed.add(term)
                return

    def _noise(self, term: Term, between: Sequence[Term]) -> Noise:
        return Noise(between, [term], Perturbation(self.flow, self.tolerance.precision))

    def _judged(self, term: Term, got: Any, noise: Noise) -> Comparison:
        want = term.value
        excused = np.where(np.isfinite(want), 0, np.inf) if self.is_probe and holds_floats(want) else 0.0
        if self.tolerance.rtol is not None:
            return compare(got, want, relative_bound(want, self.tolerance.rtol) + excused)
        if term not in noise.slice:
            return compare(got, want, excused)
        return noise.judge(term, got, lambda bound: for_a_witness(bound) + excused)


def _is_of_its_type(shown: Shown, term: Term) -> bool:
    is_computed = term.step is not None and bool(term.step.operands) and is_numeric(term.value)
    return is_computed and (term.value.dtype, term.value.shape) == (shown.value.dtype, shown.value.shape)


def _is_given(shown: Shown, match: Match) -> bool:
    """Tell whether a value is only a copy of an input."""
    return match.term.step is None and identical(match.laid_out(shown.value), match.term.value)


@dataclass
class StepComparison:
    """One run of a snapshot, by this runtime, against the reference's dataflow."""

    reference: Dataflow
    snapshot: Snapshot
    runtime: Runtime
    input_set: InputSet
    tolerance: Tolerance

    def outcome(self, outputs: Arrays) -> Outcome:
        """Judge the run that gave these outputs. Raises `NoAnswer` and `ExecutionError`."""
        lookalikes, steps = Lookalikes(self.reference), self.runtime.steps(self.input_set.taken_by(self.snapshot))
        shown = [Shown(maker, value, lookalikes.near(value, NEAR_IF_COARSE)) for maker, value in steps]
        plain = self._tracked(shown, outputs)
        method = f"{len(plain.explained):,} inner values and the outputs, by {self.runtime.name}"
        method += f", {self.tolerance.wording}"
        strays = [each for each in shown if each not in plain.explained]
        suspect = next((each for each in strays if each in plain.misses), None)
        is_far = bool(plain.wrong_outputs) and not self._is_within_the_whole_noise(outputs)
        if suspect is not None and self._explains_the_rest(suspect, shown, plain, outputs):
            culprit, miss = self._origin_of(suspect, shown, plain, outputs)
            return Outcome(method, miss.comparison.error, self._findings(culprit, [miss, *plain.wrong_outputs[:1]]))
        if is_far:
            first = self._first_astray(strays, plain)
            misses = [*([plain.misses[first]] if first in plain.misses else []), plain.wrong_outputs[0]]
            return Outcome(method, misses[-1].comparison.error, self._findings(first, misses))
        if plain.is_drowned:
            return Outcome("no inner values match, and the outputs are all rounding noise", compared=False)
        return Outcome(method, plain.error, witness=self.runtime.name)

    def _tracked(self, shown: Sequence[Shown], outputs: Arrays, forced: Collection[Shown] = ()) -> Tracking:
        return Tracking(self.reference, shown, self.tolerance, bool(self.input_set.probe), forced).follow(outputs)

    def _is_within_the_whole_noise(self, outputs: Arrays) -> bool:
        noise = OutputNoise(self.reference, self.tolerance)
        return all(name in outputs and noise.settles(name, outputs[name]).agrees for name in self.reference.outputs)

    def _explains_the_rest(self, suspect: Shown, shown: Sequence[Shown], plain: Tracking, outputs: Arrays) -> bool:
        """Tell whether the snapshot goes on from one kernel's wrong results as the reference would.

        Then that kernel is at fault, however small its share of the outputs' noise. If a later kernel undoes the
        difference, as after a sound rewrite, values that matched before no longer do.
        """
        if self.tolerance.rtol is not None:  # the user's tolerance is for outputs
            return False
        forced = {each for each in shown if each.maker == suspect.maker and each not in plain.explained}
        second = self._tracked(shown, outputs, forced)
        if second.wrong_outputs or not second.explained >= plain.explained:
            return False
        return bool(plain.wrong_outputs or second.explained - plain.explained - forced)

    def _origin_of(
        self, suspect: Shown, shown: Sequence[Shown], plain: Tracking, outputs: Arrays
    ) -> tuple[Shown, Miss]:
        """Trace a near miss back to an earlier value that is too far off to look like the one that it should be.

        Each is tried in the place of the values that the suspect comes from, until the suspect follows from it.
        """
        miss = plain.misses[suspect]
        strays = [each for each in shown[: shown.index(suspect)] if each not in plain.explained]
        guesses = ((each, term) for each in strays for term in reversed(miss.sources) if _is_of_its_type(each, term))
        for stray, term in islice(guesses, MOST_GUESSES):
            guess = replace(stray, matches=[Match(term)])
            run = self._tracked([guess if each is stray else each for each in shown], outputs, [guess])
            if suspect in run.explained and guess in run.misses:
                return stray, run.misses[guess]
        return suspect, miss

    def _first_astray(self, strays: Sequence[Shown], plain: Tracking) -> Shown | None:
        """Find the first value that has the type of one of the reference's, and matches none."""
        types = {
            (term.value.dtype, term.value.size) for term in self.reference.terms if term.step and term.step.operands
        }
        return next((each for each in strays if (each.value.dtype, each.value.size) in types), None)

    def _findings(self, culprit: Shown | None, misses: Sequence[Miss]) -> list[Finding]:
        place = self.snapshot.inner_values().get(culprit.maker, Place()) if culprit else Place()
        if not place.origin and misses[1:] and (step := misses[0].term.step) is not None:
            place = place._replace(origin=step.origin)
        findings = []
        for miss in misses:
            assert miss.comparison.wrong is not None
            pattern = localisation.pattern(miss.comparison.wrong, miss.got, miss.term.own)
            mismatch = miss.comparison.mismatch(miss.tensor, self.input_set.index, pattern)
            findings.append(
                VALUES_UNCHANGED.in_place(place, f"changes {miss.tensor}: {describe(mismatch)}", mismatch=mismatch)
            )
        return findings
