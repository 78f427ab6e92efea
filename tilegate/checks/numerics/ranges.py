"""Tells whether a probe has taken a graph where a pass's declared type cannot go, which is no fault of the pass."""

from collections.abc import Iterable, Sequence

import numpy as np

from tilegate.checks.numerics.comparison import holds_floats, largest_finite
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.perturbation import FEWEST_STEPS, quantises, steps_taken
from tilegate.checks.numerics.steps import Term
from tilegate.ir.dtypes import limits
from tilegate.options import Precision


def is_past_range(precision: Precision, reference: Dataflow, old: Term, new: Sequence[Term]) -> bool:
    """`old` is the reference's value, and `new` are the terms by which the pass makes it."""
    if precision == "int8":
        return _misses_a_calibrated_range(new)
    # Not only back to the cut points: what follows an overflow can equal some other value by chance.
    sources = backward_slice([old], lambda _: False)
    terms = {old, *(operand for term in (*sources, *new) for operand in term.made_by.operands)}
    floats = [term for term in terms if holds_floats(term.value)]
    casts = (term.made_by for term in new if term.made_by.op.kind == "cast" and holds_floats(term.own))
    made_floats = [cast.operands[0] for cast in casts]
    limit = limits(precision)[1]
    constants = (largest_finite(term.value) for term in reference.terms if _may_be_a_mask(term))
    # What is as large as a mask is there on every input set, so the pass has to cope with it.
    mask = min((size / 2 for size in constants if size > limit), default=np.inf)
    sizes = (np.abs(np.asarray(term.value, np.float64)) for term in {*floats, *made_floats} if term.from_inputs)
    return any(((each > limit) & (each < mask)).any() for each in sizes)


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
