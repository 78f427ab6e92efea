"""Tells whether a probe has taken a graph where a pass's declared type cannot go, which is no fault of the pass."""

from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from tilegate.checks.numerics.comparison import holds_floats, largest_finite
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.perturbation import FEWEST_STEPS, quantises, steps_taken
from tilegate.checks.numerics.steps import Term
from tilegate.ir.dtypes import limits, numpy_dtype
from tilegate.ops import Trait, has
from tilegate.options import Precision


def is_past_range(precision: Precision, reference: Dataflow, old: Term, new: Sequence[Term]) -> bool:
    """`old` is the reference's value, and `new` are the terms by which the pass makes it."""
    if precision == "int8":
        return _misses_a_calibrated_range(new)
    # Not only back to the cut points: what follows an overflow can equal some other value by chance.
    sources = backward_slice([old], lambda _: False)
    terms = {old, *(operand for term in (*sources, *new) for operand in term.made_by.operands)}
    return _overflows(terms, reference, limits(precision)[1]) or _divides_by_too_little(sources, precision)


def _overflows(terms: Iterable[Term], reference: Dataflow, limit: float) -> bool:
    constants = (largest_finite(term.value) for term in reference.terms if _may_be_a_mask(term))
    # What is as large as a mask is there on every input set, so the pass has to cope with it.
    mask = min((size / 2 for size in constants if size > limit), default=np.inf)
    return any(term.from_inputs and _has_sizes_between(term, limit, mask) for term in terms)


def _divides_by_too_little(sources: Iterable[Term], precision: Precision) -> bool:
    least = float(ml_dtypes.finfo(numpy_dtype(precision)).smallest_normal)
    divisors = (term.made_by.operands[1] for term in sources if term.made_by.op.kind == "div")
    small = (term for term in divisors if term.from_inputs and _has_sizes_between(term, 0, least))
    return any(not _has_an_epsilon(term, least) for term in small)


def _has_an_epsilon(divisor: Term, least: float) -> bool:
    """Tell whether the graph keeps a divisor from 0 by a constant. Then the pass has to keep it from 0 too."""
    near = backward_slice([divisor], lambda term: not has(term.made_by.op, Trait.ELEMENTWISE | Trait.MOVEMENT))
    guards = (term.made_by for term in near if term.made_by.op.kind in ("add", "max"))
    return any(not each.from_inputs and _has_sizes_between(each, 0, least) for step in guards for each in step.operands)


def _misses_a_calibrated_range(terms: Iterable[Term]) -> bool:
    """Tell whether an activation among these terms saturates its quantiser, or is too small for it to resolve."""
    rounded: set[Term] = set()
    for term in (term for term in terms if term.from_inputs):
        step = term.made_by
        read = [operand for operand in step.operands if operand in rounded]
        if step.kernel is not None and quantises(step):
            return True  # there is no looking inside it
        if step.op.kind == "round" and steps_taken(term.own) < FEWEST_STEPS:
            return True
        if read and step.op.kind in ("min", "max") and np.any(term.own != read[0].value):
            return True
        if step.op.kind == "round" or (read and step.op.kind in ("add", "min", "max")):
            rounded.add(term)
    return False


def _may_be_a_mask(term: Term) -> bool:
    return not term.from_inputs and holds_floats(term.value) and term.value.min(initial=0) < 0


def _has_sizes_between(term: Term, low: float, high: float) -> bool:
    if not holds_floats(term.value):
        return False
    sizes = np.abs(term.value, dtype=np.float64)
    return bool(((sizes > low) & (sizes < high)).any())
