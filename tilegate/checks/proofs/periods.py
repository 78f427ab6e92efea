"""Finds how addresses and flag ids repeat, as a loop's variable or its counter goes on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilegate.ir import Size, symbol
from tilegate.ir.sizes import atoms_in, substitute, terms_of

MAX_VALUES = 256


class Cycle(NamedTuple):
    """From `start` on, a name's values repeat every `period`."""

    start: int
    period: int

    @property
    def values(self) -> range:
        return range(self.start + self.period)

    def reduced(self, value: int) -> int:
        """Give the least value that stands for this one."""
        return value if value < self.start else self.start + (value - self.start) % self.period


def cycle_of(name: str, sizes: Sequence[Size], trips: float) -> Cycle | None:
    """Find the shortest cycle after which all these sizes are provably as they were, or None if it would be long.

    A name that stays below `trips` need not repeat at all.
    """
    atoms = {atom for size in sizes for atom in atoms_in(size)}
    divisors = [atom.args[1] for atom in atoms if atom.kind in ("//", "%") and isinstance(atom.args[1], int)]
    longest = abs(math.prod(divisors))
    limits = (abs(terms_of(arg).get((), 0)) for atom in atoms if atom.kind in ("min", "max") for arg in atom.args)
    for start in dict.fromkeys([0, max(limits, default=0) * longest]):
        for period in (each for each in range(1, MAX_VALUES - start) if longest % each == 0):
            now, later = ({name: symbol(name) + start + turn} for turn in (0, period))
            if all(substitute(size, now) == substitute(size, later) for size in sizes):
                return Cycle(start, period)
    return Cycle(int(trips), 1) if trips < MAX_VALUES else None
