"""Finds the flags that a kernel needs.

Each region is a row of nodes, with a loop as one node. A flag is set after one node and waited for before another,
in the same trip or a later one. A dependence gets a flag only if the flags so far do not already order it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilegate.ir import Function, Op, Size
from tilegate.ir.sizes import bounds, names_in
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Loop, named_pipe
from tilegate.ops.layout import tile_bytes
from tilegate.passes.machine.loops import always_runs, most_trips
from tilegate.targets import Target


@dataclass(frozen=True)
class TileAccess:
    """One pipe's read or write of a range of a tier."""

    pipe: str
    tier: str
    start: float
    end: float
    writes: bool
    address: Size
    slots: int
    # Pipes that, once they reach the loop around it, are ordered before it by that loop's own flags: if the
    # access happens at all, and whether or not the loop takes a trip.
    happens_before: frozenset[str]
    surely_happens_before: frozenset[str]

    def conflicts(self, other: "TileAccess") -> bool:
        overlap = self.tier == other.tier and self.start < other.end and other.start < self.end
        return overlap and self.pipe != other.pipe and (self.writes or other.writes)


@dataclass(eq=False)
class PlannedFlag:
    """A flag that is to be set after one node of a region, and waited for before another."""

    loop: Op | None  # whose body it is in
    source: str
    destination: str
    after: int
    before: int
    distance: int  # in trips
    ids: int  # it can be this many trips ahead of its wait, so needs this many ids


class Dependences:
    """Plans the flags of one kernel."""

    def __init__(self, kernel: Function, target: Target, minimal: bool) -> None:
        self.kernel, self.target, self.minimal = kernel, target, minimal
        self.storage = {op.result.name: op.operands[0] for op in kernel.ops if has(op, Trait.ALIAS)}

    def flags(self, ops: Sequence[Op]) -> list[PlannedFlag]:
        """Plan the flags for a stretch of the kernel's top level, and the loops in it."""
        self.found: list[PlannedFlag] = []
        self._region(ops, ())
        return self.found

    def _region(self, ops: Sequence[Op], loops: tuple[Op, ...]) -> set[TileAccess]:
        nodes = [self._region(op.regions[0].ops, (*loops, op)) if op.regions else self._accesses(op) for op in ops]
        flags: list[PlannedFlag] = []
        needed = sorted(self._needed(nodes, loops), key=lambda each: _order(each[0], len(nodes), each[1]))
        for flag, happens_before in needed:
            reached = _reach(flags, flag.source, flag.after, len(nodes))
            due = flag.before + flag.distance * len(nodes)
            if self.minimal and any(reached.get(pipe, math.inf) <= due for pipe in happens_before):
                continue
            if not any(_place(flag) == _place(other) for other in flags):
                flags.append(flag)
        self.found += flags
        forward = [flag for flag in flags if not flag.distance]
        entry = {pipe: _reach(forward, pipe, 0, 0) for pipe in self.target.pipes}

        def leading(pipes: frozenset[str], index: int) -> frozenset[str]:
            return frozenset(p for p, reached in entry.items() if any(reached.get(q, math.inf) <= index for q in pipes))

        sure = bool(loops) and always_runs(loops[-1])
        return {
            replace(
                a,
                happens_before=leading(a.happens_before, k),
                surely_happens_before=leading(a.surely_happens_before, k) if sure else frozenset([a.pipe]),
            )
            for k, node in enumerate(nodes)
            for a in node
        }

    def _needed(
        self, nodes: list[set[TileAccess]], loops: tuple[Op, ...]
    ) -> Iterator[tuple[PlannedFlag, frozenset[str]]]:
        loop, trips = loops[-1] if loops else None, most_trips(self.kernel, loops)
        counter = Loop(loop).counter if loop else None
        for late, later in enumerate(nodes):
            for early, earlier in enumerate(nodes[:late]):
                for a, b in ((a, b) for a in earlier for b in later if a.conflicts(b)):
                    lag = a.slots if a.address == b.address and counter in names_in(a.address) else 1
                    # In a loop, a flag's next set is kept behind its wait by this same order, which must not lapse.
                    yield (
                        PlannedFlag(loop, a.pipe, b.pipe, early, late, 0, lag),
                        b.surely_happens_before if trips > 1 else b.happens_before,
                    )
                    if trips > lag:
                        yield PlannedFlag(loop, b.pipe, a.pipe, late, early, lag, lag), a.surely_happens_before

    def _accesses(self, op: Op) -> set[TileAccess]:
        accesses = set()
        for name, writes in [*((name, False) for name in op.operands), *((value.name, True) for value in op.results)]:
            while name in self.storage:
                name = self.storage[name]
            type_ = self.kernel.types[name]
            if (pipe := named_pipe(op)) and type_.address is not None:
                tier = str(type_.tier)
                start, last = bounds(type_.address)
                end, own = last + tile_bytes(type_, self.target.row_alignment(tier)), frozenset([pipe])
                accesses.add(TileAccess(pipe, tier, start, end, writes, type_.address, type_.slots, own, own))
        return accesses


def _place(flag: PlannedFlag) -> tuple[str, str, int, int, int]:
    return flag.source, flag.destination, flag.after, flag.before, flag.distance


def _order(flag: PlannedFlag, period: int, happens_before: frozenset[str]) -> tuple[object, ...]:
    """Rank flags shortest first, since a flag can only be implied by shorter ones. The rest is to be deterministic."""
    return flag.before + flag.distance * period - flag.after, _place(flag), -flag.ids, sorted(happens_before)


def _reach(flags: Sequence[PlannedFlag], pipe: str, node: int, period: int) -> dict[str, float]:
    """Find, for each pipe, the first node from which it is ordered after `node` on `pipe`. Trip k adds k × period."""
    reached: dict[str, float] = {pipe: node}
    for _ in flags:
        before = dict(reached)
        for flag in (flag for flag in flags if flag.source in reached):
            late_by = reached[flag.source] - flag.after
            if late_by <= 0 or period:
                trips = max(0, math.ceil(late_by / period)) if period else 0
                arrival = flag.before + (trips + flag.distance) * period
                reached[flag.destination] = min(arrival, reached.get(flag.destination, math.inf))
        if reached == before:
            break
    return reached
