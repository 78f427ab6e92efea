"""Decides whether a new module's value is close enough to the reference's to count as the same."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilegate.cache import Kind, NoDigest
from tilegate.checks.numerics.comparison import (
    Bound,
    Comparison,
    all_finite,
    compare,
    distance,
    holds_floats,
    is_numeric,
    largest_finite,
    relative_bound,
)
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.lineage import is_large, lineage
from tilegate.checks.numerics.noise import MARGIN, Noise, is_all_noise
from tilegate.checks.numerics.perturbation import Perturbation, is_quantised_term, quantises
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.ranges import is_past_range
from tilegate.checks.numerics.roundoff import format_of, magnitude
from tilegate.checks.numerics.similarity import Match
from tilegate.checks.numerics.steps import Step, Term
from tilegate.ir.dtypes import dtype_name, limits

REORDERING = 1e-9  # two orders of one computation agree to about 1e-15 in float64
REORDERING_EXCESS = 30  # how far past its bound a mere reordering may take a value
SATURATED_SHARE = 0.02  # of a tensor's elements, which a quantiser's range may cut off


@dataclass(frozen=True)
class Pair:
    """A new term and the reference's, each with all that lies between it and the cut points."""

    term: Term
    match: Match
    new: list[Term]
    old: list[Term]
    # If a value on the way has already missed its bound: the reference's steps that the pass left as they were.
    unchanged: Collection[Step] | None = None

    @property
    def counterpart(self) -> Term:
        return self.match.term

    @cached_property
    def got(self) -> Any:
        return self.match.laid_out(self.term.own if self.new else self.term.value)

    @property
    def want(self) -> Any:
        return self.counterpart.own if self.old else self.counterpart.value

    @cached_property
    def spreads_flips(self) -> bool:
        """Whether a sum reads a rounding on the way. A flip there moves everything, so the noise says little."""
        rounded: set[Term] = set()
        for term in self.old:
            step = term.made_by
            if not rounded.isdisjoint(step.operands):
                if step.op.kind == "matmul" or (step.kernel is not None and quantises(step)):
                    return True
                rounded.add(term)
            elif term.from_inputs and quantises(step):
                rounded.add(term)
        return False


class Closeness:
    def __init__(self, reference: Dataflow, flow: Dataflow, tolerance: Tolerance, is_probe: bool) -> None:
        self.reference, self.flow, self.tolerance, self.is_probe = reference, flow, tolerance, is_probe
        self.drowned = False  # an output agreed only because its noise is as large as it is
        self.past_range = False  # a probe went where the declared type cannot

    def of_inner(self, pair: Pair) -> Comparison:
        """Judge a value inside the graph. The user's tolerance is for outputs, so it can only tighten this."""
        found = self._by_noise(pair, 0.0)
        may_have_flipped = not found.agrees and is_quantised_term(pair.counterpart)
        if may_have_flipped and np.any(excused := self._where_rounded_as_declared(pair, pair.old)):
            found = self._by_noise(pair, excused)
        return found if not found.agrees or self.tolerance.rtol is None else self._by_rtol(pair, 0.0)

    def of_output(self, pair: Pair) -> Comparison:
        """Judge a value that must agree."""
        entry = self.flow.cache.entry(Kind.COMPARISONS, lambda: self._all_that_decides(pair))
        if entry.value is not None:
            return Comparison(*entry.value)
        found = self._of_output(pair)
        if found.agrees and not (self.drowned or self.past_range):
            entry.keep((found.error, found.excess))
        return found

    def _all_that_decides(self, pair: Pair) -> object:
        if pair.unchanged is not None or not any(is_large(term.made_by) for term in pair.new):
            raise NoDigest
        new = lineage(self.flow, [pair.term, *pair.new])
        old = lineage(self.reference, [pair.counterpart, *pair.old])
        return new, old, pair.match.axes, self.tolerance, self.is_probe, self._can_widen

    def _of_output(self, pair: Pair) -> Comparison:
        if self.tolerance.exact and not pair.counterpart.assumed:
            # A step that was not run again has its class's value, and not the one that it would have given.
            found = compare(pair.got, pair.counterpart.own)
            return found if found.agrees or (pair.new and pair.old) else compare(pair.got, pair.counterpart.value)
        judge = self._by_noise if self.tolerance.rtol is None else self._by_rtol
        found = judge(pair, self.excused(pair.want))
        if found.agrees or found.types_differ:
            return found
        precision = self.tolerance.precision
        if self.is_probe and precision and is_past_range(precision, self.reference, pair.counterpart, pair.new):
            self.past_range = True
            return Comparison()
        overflows = self._where_unsound(pair) if self.is_probe else self._where_spared_an_overflow(pair)
        # The run went on from the reference's value at each cut point, but one of those may be a chance likeness.
        slices = (pair.old, backward_slice([pair.counterpart], lambda _: False)) if precision else ()
        excused = overflows + sum(self._where_rounded_as_declared(pair, between) for between in slices)
        if self.is_probe and found.excess <= REORDERING_EXCESS:
            excused = excused + self._where_true(pair)
        return judge(pair, self.excused(pair.want) + excused) if np.any(excused) else found

    def excused(self, want: Any) -> Bound:
        """Return an infinite bound where a probe has no finite answer to keep."""
        return np.where(np.isfinite(want), 0, np.inf) if self.is_probe and not all_finite(want) else 0.0

    def _by_rtol(self, pair: Pair, excused: Bound) -> Comparison:
        rtol = self.tolerance.rtol or 0.0
        found = compare(pair.got, pair.want, _plus(relative_bound(pair.want, rtol), excused))
        if found.agrees or not np.isfinite(found.error):
            return found
        return Comparison(found.error) if self._agree_in_float64(pair, max(rtol, REORDERING), excused) else found

    def _by_noise(self, pair: Pair, excused: Bound) -> Comparison:
        precision = self.tolerance.precision
        noise = Noise(pair.old, [pair.counterpart], Perturbation(self.reference, precision))
        allowed = _plus(excused, self._quantisation_allowance(pair)) if precision == "int8" else excused
        found = noise.judge(pair.counterpart, pair.got, lambda bound: _plus(bound, allowed))
        if found.types_differ or (found.agrees and not found.error):
            return found
        if not found.agrees:
            found = self._with_its_own_noise(pair, _plus(noise.bound(pair.counterpart), allowed)) or found
        if not found.agrees and precision == "int8":
            return replace(found, bound=None)  # which left out the quantisers' noise
        may_be_reordered = not found.agrees and found.excess <= REORDERING_EXCESS and not _overflows_anew(pair)
        if may_be_reordered and self._agree_in_float64(pair, REORDERING, excused):
            return Comparison(found.error)
        if found.agrees and pair.spreads_flips:
            self.drowned |= is_all_noise(pair.want, _plus(noise.bound(pair.counterpart), allowed))
        elif found.agrees and pair.unchanged is not None and precision is None:
            sharper = self._by_noise_of_changes(pair, pair.unchanged, excused)
            return found if sharper.agrees else sharper
        return found

    def _with_its_own_noise(self, pair: Pair, bound: Bound) -> Comparison | None:
        """Allow for the new ops' rounding too, but never for more than a rounding of the largest element."""
        if not holds_floats(pair.want) or not pair.new:
            return None
        if self.tolerance.precision == "int8":
            if not pair.counterpart.from_inputs:
                return None  # a weight has its one step already
            perturbation, cap = Perturbation(self.flow, "int8"), np.inf
        else:
            form = format_of(dtype_name(pair.want.dtype)).coarsest(format_of(self.tolerance.precision))
            if self.tolerance.precision and any(_unit_of(term) > form.unit for term in pair.new):
                return None  # it uses a coarser type than it declares
            perturbation = Perturbation(self.flow, finest=form)
            cap = 2 * MARGIN * form.unit * max(1.0, largest_finite(pair.want))
        if not compare(pair.got, pair.want, bound + cap).agrees:
            return None
        noise = Noise(pair.new, [pair.term], perturbation)
        want = pair.match.laid_back(pair.want, pair.term.own.shape)
        base = pair.match.laid_back(np.broadcast_to(bound, pair.want.shape), pair.term.own.shape)
        found = noise.judge(pair.term, want, lambda own: base + np.minimum(own, cap))
        return found if found.agrees else None

    def _by_noise_of_changes(self, pair: Pair, unchanged: Collection[Step], excused: Bound) -> Comparison:
        """Compare in float64, where only the steps that the pass changed have any noise to hide a fault in."""
        if not self._can_widen or not holds_floats(pair.want):
            return Comparison()
        runner = self.reference.runner.in_float64
        changes = Perturbation(self.reference, runner=runner, is_changed=lambda step: step not in unchanged)
        form = format_of(dtype_name(pair.want.dtype))
        floor = MARGIN * form.unit * np.nan_to_num(magnitude(pair.want, form), posinf=0) + excused
        got = pair.match.laid_out(in_float64(self.flow, pair.new, pair.term))
        return Noise(pair.old, [pair.counterpart], changes).judge(pair.counterpart, got, lambda bound: bound + floor)

    def _agree_in_float64(self, pair: Pair, rtol: float, excused: Bound) -> bool:
        if not self._can_widen or not holds_floats(pair.want):
            return False
        got = pair.match.laid_out(in_float64(self.flow, pair.new, pair.term))
        want = in_float64(self.reference, pair.old, pair.counterpart)
        return compare(got, want, rtol * (np.abs(np.nan_to_num(want)) + _typical(want)) + excused).agrees

    def _quantisation_allowance(self, pair: Pair) -> Bound:
        """Allow one step in a quantised tensor, and a few elements that the quantiser's range cuts off."""
        got, want = pair.got, pair.want
        if is_quantised_term(pair.counterpart):
            return 1.0
        if not holds_floats(want) or not want.size or np.shape(got) != want.shape:
            return 0.0
        if not pair.counterpart.from_inputs:
            return largest_finite(want) / limits("int8")[1]
        saturated = ((got == got.max()) & (want > got)) | ((got == got.min()) & (want < got))
        return np.where(saturated, np.inf, 0) if saturated.mean() <= SATURATED_SHARE else 0.0

    def _where_rounded_as_declared(self, pair: Pair, between: list[Term]) -> Bound:
        """Return an infinite bound where a pass gives what these terms would, if they had the declared type.

        Random samples seldom make the ties that a coarser type makes, or the same flips several times in a row.
        """
        perturbation = Perturbation(self.reference, self.tolerance.precision)
        if perturbation.declared is None or self.tolerance.rtol is not None or not is_numeric(pair.want):
            return 0.0
        rounded, form = perturbation.rounded_throughout(between, pair.counterpart), format_of(perturbation.declared)
        if not np.shape(rounded) == np.shape(pair.got) == pair.want.shape:
            return 0.0
        if not holds_floats(rounded):
            return np.where(pair.got == rounded, np.inf, 0)
        is_same = distance(pair.got, rounded) <= MARGIN * form.unit * magnitude(rounded, form)
        is_same &= np.isfinite(rounded) & np.isfinite(pair.got)
        if self.is_probe and not all_finite(pair.got):
            # A probe can make a divisor underflow. But where the graph has an epsilon for that, the pass must keep it.
            guarded = perturbation.rounded_throughout(between, pair.counterpart, keeps_epsilons=True)
            is_same |= ~np.isfinite(pair.got) & (distance(pair.got, guarded) == 0)
        return np.where(is_same, np.inf, 0)

    def _where_spared_an_overflow(self, pair: Pair) -> Bound:
        """Return an infinite bound where the reference overflowed in 16 bits, and the pass has the true value."""
        want = pair.want
        if not self._can_widen or not holds_floats(want) or want.itemsize != 2 or np.isfinite(want).all():
            return 0.0
        casts = (term.made_by for term in pair.old if term.made_by.op.kind == "cast")
        if not all(self.reference.does_arithmetic(cast.origin) for cast in casts):
            return 0.0  # the graph may ask for that very overflow
        truth = in_float64(self.reference, pair.old, pair.counterpart)
        is_true = np.abs(np.asarray(pair.got, np.float64) - truth) <= MARGIN * _unit_of(pair.term) * np.abs(truth)
        return np.where(~np.isfinite(want) & np.isfinite(truth) & is_true, np.inf, 0)

    def _where_true(self, pair: Pair) -> Bound:
        """Return an infinite bound where the pass has the true value, as it may when the reference's is all noise."""
        if not self._can_widen or not holds_floats(pair.want):
            return 0.0
        form = format_of(dtype_name(pair.want.dtype))
        truth = in_float64(self.reference, pair.old, pair.counterpart)
        if np.shape(truth) != pair.want.shape:  # a size that depends on the values
            return 0.0
        is_true = distance(pair.got, truth) <= MARGIN * form.unit * magnitude(pair.want, form)
        return np.where(is_true, np.inf, 0)

    def _where_unsound(self, pair: Pair) -> Bound:
        """Return an infinite bound where the reference itself has overflowed on the way to a finite value."""
        steps = (term for term in pair.old if term.from_inputs and holds_floats(term.own))
        if not self._can_widen or not is_numeric(pair.want) or all(np.isfinite(term.own).all() for term in steps):
            return 0.0
        truth = in_float64(self.reference, pair.old, pair.counterpart)
        found = compare(np.asarray(pair.want, truth.dtype), truth, relative_bound(truth, 1e-2))
        return 0.0 if found.wrong is None else np.where(found.wrong, np.inf, 0)

    @property
    def _can_widen(self) -> bool:
        """A tier holds each value at its own width."""
        return not (self.reference.runner.module.has("allocated") or self.flow.runner.module.has("allocated"))


def in_float64(flow: Dataflow, terms: list[Term], last: Term) -> Any:
    """Run a slice in float64, from the values at its cut points, and return the last term's value."""
    return values_in_float64(flow, terms).get(last, flow.runner.in_float64.typed(last.value))


def values_in_float64(flow: Dataflow, terms: list[Term]) -> dict[Term, Any]:
    runner = flow.runner.in_float64
    values: dict[Term, Any] = {}
    with np.errstate(all="ignore"):
        for term in terms:
            operands = [values[each] if each in values else runner.typed(each.value) for each in term.made_by.operands]
            values[term] = runner.run(term.made_by, operands)[term.index]
    return values


def _overflows_anew(pair: Pair) -> bool:
    """Tell whether only the new steps leave the range of their types, which a run in float64 would hide."""
    old, new = (all(all_finite(term.own) for term in terms) for terms in (pair.old, pair.new))
    return old and not new


def _plus(bound: Bound, more: Bound) -> Bound:
    return bound if isinstance(bound, list) else bound + more


def _unit_of(term: Term) -> float:
    return format_of(dtype_name(term.own.dtype)).unit if holds_floats(term.own) else 0.0


def _typical(value: Any) -> float:
    """Return a size that no mask of huge values can raise."""
    sizes = np.abs(value[np.isfinite(value) & (value != 0)])
    return float(np.quantile(sizes, 0.1)) if sizes.size else 0.0
