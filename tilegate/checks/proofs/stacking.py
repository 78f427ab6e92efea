"""Where tensors lie in the arena, and which of them plainly lie one above the other."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from tilegate.checks.proofs.claims import NEVER, Formula, all_of, below
from tilegate.ir import Module, Size, Type, symbol
from tilegate.ir.sizes import arguments_of, at_most, names_in, round_up
from tilegate.ops.layout import tensor_bytes
from tilegate.targets import DDR


class Extent(NamedTuple):
    start: Size
    end: Size
    tier: str

    @classmethod
    def of(cls, type_: Type) -> "Extent":
        return cls(type_.start, type_.start + tensor_bytes(type_), type_.tier or DDR)


class Stacking:
    """An address that is a `max` is at least each of its arguments, its floors.

    That settles nearly every pair of live tensors without the solver, and a decoder's cache makes very many pairs.
    """

    def __init__(self, module: Module, alignment: int) -> None:
        self.alignment, self.derived = alignment, {name for name, _ in module.derived}
        self._floors: defaultdict[tuple[Size, frozenset[str]], list[Size]] = defaultdict(list)
        for name, size in module.derived:
            for floor in arguments_of("max", size):
                self._floors[symbol(name), names_in(floor) & self.derived].append(floor)
        self._padded_end = cache(self._end_of_padding)

    def overlap(self, one: Extent, other: Extent) -> Formula:
        """Say at which sizes two tensors share bytes."""
        if self._is_below(one, other) or self._is_below(other, one):
            return NEVER
        return all_of(below(start, end) for start in (one.start, other.start) for end in (one.end, other.end))

    def _is_below(self, lower: Extent, upper: Extent) -> bool:
        floors = self._floors.get((upper.start, names_in(lower.start) & self.derived), ())
        return any(at_most(self._padded_end(lower), floor) for floor in floors)

    def _end_of_padding(self, extent: Extent) -> Size:
        return extent.start + round_up(extent.end - extent.start, self.alignment)
