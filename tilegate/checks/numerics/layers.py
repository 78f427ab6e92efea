"""Follows a witness through a graph, node by node: each is run on the witness's own operands.

Where rounding errors grow from layer to layer, or one flipped rounding flips more, two sound implementations end far
apart, and their outputs say nothing. Each node alone can still be held to its own noise.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.checks.numerics.comparison import Bound, Comparison, compare, identical, relative_bound
from tilegate.checks.numerics.dataflow import Evaluation, backward_slice
from tilegate.checks.numerics.noise import Noise
from tilegate.checks.numerics.perturbation import Perturbation, is_quantised_term
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.steps import Equivalence, Term
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Op

WITNESS_MARGIN = 2  # another implementation has rounding of its own, and approximates functions in its own way


@dataclass(frozen=True)
class Difference:
    """A tensor on which we differ from another implementation."""

    tensor: str
    term: Term
    theirs: Any
    comparison: Comparison


class Apart(Exception):
    def __init__(self, difference: Difference) -> None:
        self.difference = difference


class Following(Evaluation):
    """`run` raises `Apart` at the first tensor that differs. `disputed` are host ops that witnesses differ on."""

    def __init__(
        self,
        runner: StepRunner,
        inputs: Arrays,
        imported: Imported,
        theirs: Arrays,
        tolerance: Tolerance,
        disputed: Collection[Op] = (),
    ) -> None:
        super().__init__(runner, inputs)
        self.imported, self.theirs, self.tolerance, self.disputed = imported, theirs, tolerance, disputed
        self.flips, self.error = 0, 0.0
        self._followed: set[Term] = set()
        self._tensors = defaultdict(list)
        for tensor, value in imported.tensors.items():
            self._tensors[value].append(tensor)

    def follow(self) -> None:
        for name, term in self.run().outputs.items():
            self._follow(name, term)

    def bound(self, name: str, term: Term) -> Term:
        for tensor in self._tensors.get(name, ()):
            if tensor in self.theirs:
                self._follow(tensor, term)
        return term

    def _follow(self, tensor: str, term: Term) -> None:
        theirs = self.theirs[tensor]
        if not identical(term.value, theirs):
            found = self.judge(tensor, term, theirs)
            if not found.agrees:
                raise Apart(Difference(tensor, term, theirs, found))
            self.error = max(self.error, found.error)
            self.flips += int(np.count_nonzero(term.value != theirs)) if found.error and is_quantised_term(term) else 0
            term.equivalence = Equivalence(theirs)
        self._followed.add(term)

    def since_followed(self, term: Term) -> list[Term]:
        """List the terms that lead to this one from the witness's own values."""
        return backward_slice([term], self._followed.__contains__)

    def judge(self, tensor: str, term: Term, theirs: Any) -> Comparison:
        """Hold our value of a tensor to the witness's."""
        between = self.since_followed(term)
        if tensor in self.imported.random or any(each.made_by.op in self.disputed for each in between):
            return compare(term.value, theirs, np.inf)
        if (axis := self.imported.unordered.get(tensor)) is not None and np.shape(theirs) == term.value.shape:
            return compare(np.sort(term.value, axis), np.sort(theirs, axis))
        if self.tolerance.rtol is not None:
            return compare(term.value, theirs, relative_bound(theirs, self.tolerance.rtol))
        if tensor in self.imported.spectra:
            return compare(term.value, theirs, ceiling(theirs, self.tolerance.precision))
        return Noise(between, [term], self.perturbation()).judge(term, theirs, for_a_witness).reversed()

    def perturbation(self) -> Perturbation:
        return Perturbation(self.flow, self.tolerance.precision)


def for_a_witness(bound: Bound) -> Bound:
    """Widen a float's bound. An integer's is a whole number of steps, and stays."""
    if isinstance(bound, list):
        return [for_a_witness(part) for part in bound]
    return np.where(bound == np.floor(bound), bound, WITNESS_MARGIN * bound)
