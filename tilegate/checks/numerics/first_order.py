"""Works out a part of a value's noise with no random samples, from the elementwise steps that end its slice.

Each element there depends on one element of each earlier result. So one run, with one step's result moved by its
roundoff, gives that step's whole share. The shares of the other steps are left out.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tilegate.checks.numerics.comparison import distance, holds_floats, hypot
from tilegate.checks.numerics.perturbation import GAIN, Perturbation, decides, shifted
from tilegate.checks.numerics.steps import Term
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, has

LONGEST_TAIL = 16  # steps
MOST_SOURCES = 4  # past which a round of samples costs no more


def deviations(between: dict[Term, None], last: Term, perturbation: Perturbation) -> Iterator[Array]:
    """Yield the standard deviation that a slice's last term has from one of its steps, from two of them, and so on."""

    def exact(term: Term) -> Any:
        return term.own if term in between else term.value

    def share_of(source: Term, amount: Array) -> Array:
        if source is last:
            return amount
        moved = {source: shifted(source.own, GAIN * amount)}
        for term in tail:
            if term is not source and not moved.keys().isdisjoint(operands := term.made_by.operands):
                values = [moved[each] if each in moved else exact(each) for each in operands]
                [moved[term]] = perturbation.runner.run(term.made_by, values)
        return distance(moved[last], last.own) / GAIN

    tail, total, sources = _tail(between, last), None, 0
    for source in sorted(tail, key=_likely_share, reverse=True):
        with np.errstate(all="ignore"):
            amount = perturbation.amount(source.made_by, list(map(exact, source.made_by.operands)), source.own)
            if amount is None or np.broadcast_shapes(amount.shape, source.own.shape) != source.own.shape:
                continue
            share = share_of(source, amount)
            total = share if total is None else hypot(total, share)
        if not np.isfinite(total).all() or (sources := sources + 1) > MOST_SOURCES:
            return
        yield total


def _likely_share(term: Term) -> tuple[bool, int]:
    """Rank a sum first, whose share is nearly always the largest, and then the steps that are cheapest to follow."""
    return has(term.made_by.op, Trait.ACCUMULATES), term.made_by.number


def _tail(between: dict[Term, None], last: Term) -> list[Term]:
    """List the floats that reach the last term by smooth elementwise steps, and by no others, in order."""
    tail: list[Term] = []
    reaching, barred = {last}, set[Term]()
    for term in reversed(between):
        step = term.made_by
        if term in barred or (term in reaching and (step.kernel or not holds_floats(term.own))):
            barred.update(step.operands)
        elif term in reaching:
            tail.append(term)
            is_smooth = has(step.op, Trait.ELEMENTWISE) and not decides(step.op, step.function)
            (reaching if is_smooth else barred).update(step.operands)
        if len(tail) == LONGEST_TAIL:
            break
    return tail[::-1]
