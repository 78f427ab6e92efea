"""Refuses a kernel whose loops cannot carry their tiles in place.

A loop moves nothing, so its start, its parameter, its yield and its result will share one buffer. `assign-memory` adds
the duplicates that make this safe. A kernel that got its tiers elsewhere may lack them.
"""

from collections.abc import Sequence

from tilegate.errors import Rejected
from tilegate.ir import Function, Op, Region
from tilegate.ops import Trait, has
from tilegate.pipeline import use_def


def require_carried_in_place(kernel: Function) -> None:
    """Raise `Rejected` if a loop would overwrite a tile that is still needed, or one that is not its own."""
    _Carries(kernel).check(kernel.body)


class _Carries:
    """Judges each tile that one kernel's loops carry."""

    def __init__(self, kernel: Function) -> None:
        self.kernel = kernel
        self.definitions = use_def.compute(kernel).definitions

    def check(self, region: Region) -> None:
        for loop in (op for op in region.ops if op.kind == "for"):
            for index, start in enumerate(loop.operands):
                if problem := self._bad_start(region, loop, start) or self._bad_yield(loop.regions[0], index):
                    raise Rejected(
                        f"A loop in @{self.kernel.name} cannot carry %{start} in place: {problem}. "
                        "Carry a `duplicate`, which has a buffer of its own."
                    )
            self.check(loop.regions[0])

    def _bad_start(self, region: Region, loop: Op, start: str) -> str | None:
        passed_down = region is not self.kernel.body and any(param.name == start for param in region.params)
        if not passed_down and not self._is_made_in(region, start):
            return "it is not a tile that is made for each run of the loop"
        inside = [name for name in loop.regions[0].captures if self._storage(name) == start]
        if inside or loop.operands.count(start) > 1 or self._is_read_after(region, loop, start):
            return "it is still read once the loop has overwritten it"
        return None

    def _bad_yield(self, body: Region, index: int) -> str | None:
        param, yielded = body.params[index].name, body.yields[index]
        first = self._first_name(body, yielded)
        if first == param:
            return None
        if not self._is_made_in(body, first) or body.yields.count(yielded) > 1:
            return f"it yields %{yielded}, which is not a tile that each trip makes for that alone"
        if self._is_read_after(body, self.definitions[first], param):
            return f"%{param} is still read once %{first} has overwritten it"
        return None

    def _first_name(self, body: Region, name: str) -> str:
        """Follow a tile back through the inner loops that carry it."""
        while (op := self.definitions.get(name)) in body.ops and op.kind == "for":
            name = op.operands[[value.name for value in op.results].index(name)]
        return name

    def _is_made_in(self, region: Region, name: str) -> bool:
        return self.definitions.get(name) in region.ops and self._storage(name) == name

    def _is_read_after(self, region: Region, op: Op, name: str) -> bool:
        later: Sequence[Op] = region.ops[region.ops.index(op) + 1 :]
        reads = [*(read for each in later for read in each.reads), *region.yields]
        return name in map(self._storage, reads)

    def _storage(self, name: str) -> str:
        while (op := self.definitions.get(name)) and has(op, Trait.ALIAS):
            name = op.operands[0]
        return name
