"""Delta debugging: drops nodes from a graph, and simplifies it, for as long as it fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from tilegate.reduction.test_case import TestCase

CaseT = TypeVar("CaseT", bound=TestCase)


@dataclass
class Shrinker(Generic[CaseT]):
    """`fails` may raise to end the search. `best` is then the last case that it accepted."""

    best: CaseT
    fails: Callable[[CaseT], bool]

    def shrink(self) -> None:
        self._drop_nodes()
        while any(self._attempt(each) for each in self.best.simpler()):
            self._drop_nodes()

    def _attempt(self, case: CaseT | None) -> bool:
        if case is None or not self.fails(case):
            return False
        self.best = case
        return True

    def _drop_nodes(self) -> None:
        """Keeping a first part cuts outputs, and keeping a last part makes inner tensors inputs."""
        parts = 2
        while (count := len(self.best.nodes)) > 1:
            if any(self._attempt(self.best.keeping(kept)) for kept in _subsets(count, min(parts, count))):
                parts = max(2, parts - 1) if 2 * len(self.best.nodes) > count else 2
            elif parts >= count:
                return
            else:
                parts *= 2


def _subsets(count: int, parts: int) -> Iterator[set[int]]:
    chunks = [set(range(*ends)) for ends in pairwise(count * k // parts for k in range(parts + 1))]
    yield from chunks
    if parts > 2:
        yield from (set(range(count)) - chunk for chunk in chunks)
