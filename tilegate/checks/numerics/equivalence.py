"""Holds a module to the dataflow of an earlier one, as circuits are checked for equivalence: by sweeping.

The new module is run step by step. A step that the reference has too, on the same operands, is not run at all. Any
other is run, and its result is looked for among the reference's values. If one is equal to it, or within the noise of
what lies between that value and the last ones found, the two are merged, and the run goes on from the reference's.
Such values are cut points. So each change is judged alone, and no flipped rounding spreads.

The modules agree if every output is merged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from tilegate.cache import Kind, NoDigest
from tilegate.checks.numerics.closeness import Closeness, Pair
from tilegate.checks.numerics.comparison import Comparison, compare, holds_floats, identical
from tilegate.checks.numerics.dataflow import Dataflow, Evaluation, backward_slice
from tilegate.checks.numerics.lineage import digest_of_step, is_large
from tilegate.checks.numerics.perturbation import is_quantised_term
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.similarity import Lookalikes, Match
from tilegate.checks.numerics.steps import Deferred, Equivalence, Step, Term
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import numpy_dtype
from tilegate.ir.sizes import evaluate

# Values this close are probably meant to be the same. Small integers, and coarse types, are further apart.
NEAR, NEAR_IF_COARSE = 0.05, 0.3
SMALL_SLICE = 32  # steps; comparing a larger one in vain counts against the sweep's budget


@dataclass(frozen=True)
class Divergence:
    """A value that differs from its counterpart by more than it may."""

    name: str
    pair: Pair
    comparison: Comparison


class Strategy(Enum):
    """How a sweep finds each value's counterpart."""

    BY_CONTENT = auto()
    # The same, but floats that differ by rounding are never merged. A float can lie within its noise of the wrong
    # value, as a large sum does of that sum with its bias, so a divergence counts only if this finds one too.
    CAUTIOUS = auto()
    # The pass is known to keep each value's name and meaning, so every value must agree, and not only the outputs.
    BY_NAME = auto()
    FIRST_CALLS = auto()  # the same, but the first call of each changed kernel stands for the others

    @property
    def goes_by_name(self) -> bool:
        return self in (Strategy.BY_NAME, Strategy.FIRST_CALLS)


class Sweep(Evaluation):
    def __init__(
        self,
        runner: StepRunner,
        inputs: Arrays,
        reference: Dataflow,
        tolerance: Tolerance,
        strategy: Strategy,
        is_probe: bool,
    ) -> None:
        super().__init__(runner, inputs, reference.cache)
        self.reference, self.tolerance, self.strategy = reference, tolerance, strategy
        self.divergence: Divergence | None = None  # the first that convicts
        self.near_misses: dict[Term, Divergence] = {}
        self.has_merged_floats = self.has_merged_integers = False  # that were not equal
        self.error = 0.0
        self.steps_run = 0
        self.closeness = Closeness(reference, self.flow, tolerance, is_probe)
        old_terms = chain(reference.inputs.values(), reference.terms, reference.named.values())
        self._known = {term.equivalence for term in old_terms}
        self._met: set[Equivalence] = set()  # the reference's classes that this run has too
        self._twins: dict[Equivalence, Equivalence] = {}  # for a class that differs, the reference's that it is like
        self._unchanged: set[Step] = set()  # the reference's steps that this run repeats on such operands
        self._kernels_run: set[object] = set()
        self._budget = 4 * len(reference.table)

    def run(self) -> Dataflow:
        flow = super().run()
        for name, counterpart in zip(flow.outputs, self.reference.outputs.values(), strict=True):
            if self.divergence is None and flow.outputs[name].equivalence is not counterpart.equivalence:
                self._settle_output(name, flow.outputs[name], counterpart)
        return flow

    def input(self, name: str) -> Term:
        term = self.reference.inputs.get(name) or super().input(name)
        self._met.add(term.equivalence)
        return term

    def results(self, step: Step) -> tuple[Term, ...]:
        if (known := self.reference.table.get(step.key)) is not None:
            self._met.update(term.equivalence for term in known)
            return tuple(step.term(old.index, old.held, old.digest, old.equivalence, old.assumed) for old in known)
        if (assumed := self._assumed(step)) is not None:
            return assumed
        self.steps_run += 1
        terms = self._called(step) if step.kernel and self.strategy.goes_by_name else super().results(step)
        is_repeat = self._follows_twins(step, terms)
        for term in () if self.strategy.goes_by_name else terms:
            self._look_for(term, is_repeat)
        return terms

    def bound(self, name: str, term: Term) -> Term:
        counterpart = self.reference.named.get(name) if self.strategy.goes_by_name else None
        if counterpart is None or counterpart.equivalence is term.equivalence:
            return term
        term = self.unshared(term)
        pair = self._pair(term, Match(counterpart))
        found = self.closeness.of_output(pair) if self.divergence is None else Comparison()
        if not found.agrees:
            self.divergence = Divergence(name, pair, found)
        if not found.types_differ:  # go on even after a fault, since the sanitizers need every launch
            self._merge(term, pair.match, found)
        return term

    def _called(self, step: Step) -> tuple[Term, ...]:
        """Run a kernel, unless this very call is known to run. Then its comparison may well be known too."""

        def call() -> str:
            if (digest := digest_of_step(step)) is None or not is_large(step):
                raise NoDigest
            return digest

        entry = self.flow.cache.entry(Kind.CALLS, call)
        if entry.value is None:
            values = self.keeper.results(step)
            entry.keep(True)
            return self.terms(step, values)
        run = cache(partial(self.keeper.results, step))
        return self.terms(step, [_deferred(step, index, run) for index in range(len(step.results))])

    def _assumed(self, step: Step) -> tuple[Term, ...] | None:
        """Take the reference's values for a later call of a kernel whose first call was run."""
        if self.strategy is not Strategy.FIRST_CALLS or step.kernel is None or step.key[0] in self._reference_work:
            return None
        counterparts = [self.reference.named.get(value.name) for value in step.results]
        is_first = step.key[0] not in self._kernels_run
        self._kernels_run.add(step.key[0])
        if None in counterparts or (is_first and self.divergence is None):
            return None
        classes = [term.equivalence for term in counterparts if term is not None]
        self._met.update(classes)
        return tuple(step.term(index, each.held, each.digest, each, True) for index, each in enumerate(classes))

    def _follows_twins(self, step: Step, terms: tuple[Term, ...]) -> bool:
        """Tell whether the reference has this very step, on operands that these only nearly match."""
        twins = [self._twins.get(each, each) for each in step.classes]
        if not self._twins or (known := self.reference.table.get((step.key[0], *twins))) is None:
            return False
        self._unchanged.add(known[0].made_by)
        self._twins.update((term.equivalence, twin.equivalence) for term, twin in zip(terms, known, strict=True))
        return True

    def _look_for(self, term: Term, is_repeat: bool) -> None:
        is_grid = is_quantised_term(term)
        limit = NEAR_IF_COARSE if is_grid or self.tolerance.precision in ("bfloat16", "int8") else NEAR
        matches = self._lookalikes.near(term.own, limit)
        for match in matches:
            laid_out = match.laid_out(term.own) if match.distance < 1e-3 else None
            if identical(laid_out, match.term.value) or identical(laid_out, match.term.own):
                self._merge(term, match, Comparison())
                return
        # A repeated step only carries an earlier difference on, and noise would soon drown that. A rounding is
        # where it must be settled, for past one there is no telling a fault from a flip.
        if not matches or self.tolerance.exact or (is_repeat and not is_grid):
            return
        if is_grid or self.strategy is Strategy.BY_CONTENT:
            self._try_to_merge(term, matches)
        if term.equivalence not in self._known and matches[0].axes is None:
            self._twins[term.equivalence] = matches[0].term.equivalence

    def _try_to_merge(self, term: Term, matches: list[Match]) -> None:
        misses = []
        for match in matches[:2]:
            pair = self._pair(term, match)
            size = len(pair.old) + len(pair.new)
            if pair.spreads_flips or (size > SMALL_SLICE and self._budget < 0):
                continue
            if (found := self.closeness.of_inner(pair)).agrees:
                self.has_merged_floats |= not is_quantised_term(term)
                self._merge(term, match, found)
                return
            self._budget -= size if size > SMALL_SLICE else 0
            misses.append(Divergence(term.name, pair, found))
        if misses:
            self.near_misses[term] = misses[0]

    def _settle_output(self, name: str, term: Term, counterpart: Term) -> None:
        pair = self._pair(term, Match(counterpart))
        found = self.closeness.of_output(pair)
        wrong_integers = any(is_quantised_term(each) for each in pair.new if each in self.near_misses)
        if found.agrees and wrong_integers and self.tolerance.rtol is None and self.tolerance.precision is None:
            found = compare(term.value, counterpart.value, self.closeness.excused(counterpart.value))
        if found.agrees:
            # It is no cut point for another output, since the run went on from its own value.
            self.flow.outputs[name] = term = self.unshared(term)
            term.equivalence, self.error = counterpart.equivalence, max(self.error, found.error)
        else:
            self.divergence = Divergence(name, pair, found)

    def _pair(self, term: Term, match: Match) -> Pair:
        new = backward_slice([term], lambda each: each.equivalence in self._known)
        old = backward_slice([match.term], lambda each: each.equivalence in self._met)
        after_a_miss = any(each.equivalence in self._twins for each in new if each is not term)
        return Pair(term, match, new, old, self._unchanged if after_a_miss else None)

    def _merge(self, term: Term, match: Match, found: Comparison) -> None:
        self.error = max(self.error, found.error)
        self.has_merged_integers |= bool(found.error) and not holds_floats(term.like)
        equivalence = match.term.equivalence
        self._met.add(equivalence)
        if match.axes is not None:
            equivalence = Equivalence(match.laid_back(equivalence.value, np.shape(term.own)))
            self._known.add(equivalence)
        term.equivalence = equivalence

    @cached_property
    def _lookalikes(self) -> Lookalikes:
        return Lookalikes(self.reference)

    @cached_property
    def _reference_work(self) -> set[object]:
        return {key[0] for key in self.reference.table}


def _deferred(step: Step, index: int, run: Callable[[], list[Any]]) -> Deferred:
    type_ = step.results[index].type
    like = np.broadcast_to(np.empty((), numpy_dtype(type_.dtype)), evaluate(type_.shape, step.sizes))
    return Deferred(lambda: run()[index], like)
