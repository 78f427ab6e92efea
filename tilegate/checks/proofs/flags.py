"""Proves that a core's flags order its pipes and never deadlock, however many trips each loop takes.

All that the past can do to the future is in a `State`, and there are only so many of those. So each loop is run until
a trip ends in no state that an earlier one has not, and any number of trips has then been seen.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, groupby, product
from typing import NamedTuple, TypeAlias

from tilegate.checks.proofs.periods import Cycle, cycle_of
from tilegate.ir import Function, Op, Region, Size
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Flag, Loop, cores_of, loops_in
from tilegate.ops.layout import tile_bytes
from tilegate.simulator.stream.decoding import Decoder, FlagId, Span
from tilegate.targets import Target

MAX_STEPS = 300_000

TripRange: TypeAlias = Callable[[Op], tuple[int, float]]  # the fewest and the most trips that a core takes of a loop


class NotProved(Exception):
    """Some trips may end in a hazard, or the kernel does not repeat. Only a run at real sizes can say that it fails."""


@dataclass(eq=False)
class Event:
    """An op, at one of the places or flag ids that it rotates through. It touches the whole of each tile."""

    pipe: int
    flag: FlagId | None = None
    reads: tuple[Span, ...] = ()
    writes: tuple[Span, ...] = ()
    bit: int = 0
    after: int = 0  # the bits of the events whose last runs must have ended before it starts


class State(NamedTuple):
    """What a core knows between two ops. Each mask has the bits of the events whose last run may not have ended."""

    values: tuple[int, ...]  # of the loops' variables and counters, each within its cycle
    pipes: tuple[int, ...]  # a mask for each
    flags: frozenset[tuple[FlagId, int]]  # those that are set, each with the mask that it will pass on


States: TypeAlias = frozenset[State]


def prove_flags(kernel: Function, target: Target, trip_range: TripRange, merges: bool) -> bool:
    """With `merges`, states that differ only in what is known count as one, which is far faster and proves less."""
    try:
        _Exploration(kernel, target, trip_range, merges).run()
    except NotProved:
        return False
    return True


class _Events:
    """Every event of a kernel, and how the names that they depend on repeat."""

    def __init__(self, kernel: Function, target: Target, trip_range: TripRange) -> None:
        self.kernel, self.target, self.decoder = kernel, target, Decoder(kernel, target)
        ops = [op for op in kernel.ops if op.kind not in ("for", "fence", "buffer") and not has(op, Trait.ALIAS)]
        places = {op: self._places(op) for op in ops}
        self.names = {op: sorted(names_in(sizes)) for op, sizes in places.items()}
        self.cycles = dict(self._cycles([size for sizes in places.values() for size in sizes], trip_range))
        self.table: dict[tuple[Op, tuple[int, ...]], Event] = {}
        _require_still_while_live(kernel.body, set(), self.decoder.tensors)
        for op, names in self.names.items():
            if not self.cycles.keys() >= set(names) or math.prod(len(self.cycles[n].values) for n in names) > 1024:
                raise NotProved
            for values in product(*(self.cycles[name].values for name in names)):
                self.table[op, values] = self._event(op, dict(zip(names, values, strict=True)))
        self._order()

    def at(self, op: Op, sizes: Bindings) -> Event:
        return self.table[op, tuple(sizes[name] for name in self.names[op])]

    def _tiles(self, names: Iterable[str]) -> list[str]:
        stored = map(self.decoder.storage, names)
        return [n for n in stored if n not in self.decoder.tensors and self.kernel.types[n].address is not None]

    def _places(self, op: Op) -> tuple[Size, ...]:
        if has(op, Trait.FLAG):
            return (Flag(op).id,)
        return tuple(self.kernel.types[name].start for name in self._tiles((*op.operands, op.result.name)))

    def _cycles(self, places: list[Size], trip_range: TripRange) -> Iterator[tuple[str, Cycle]]:
        for loop in loops_in(self.kernel):
            ends = dict.fromkeys(loop.vars, math.inf if loop.spread else trip_range(loop.op)[1])
            for name, end in (ends | ({loop.counter: math.inf} if loop.counter else {})).items():
                moved = [size for size in dict.fromkeys(places) if name in names_in(size)]
                if moved and (cycle := cycle_of(name, moved, end)):
                    yield name, cycle

    def _event(self, op: Op, sizes: Bindings) -> Event:
        def spans(*names: str) -> tuple[Span, ...]:
            return tuple(self._span(name, sizes) for name in self._tiles(names))

        pipes = self.decoder.pipes
        if has(op, Trait.FLAG):
            flag = FlagId(*Flag(op).pipes, evaluate(Flag(op).id, sizes))
            return Event(pipes.index(flag.source if op.kind == "set" else flag.destination), flag)
        return Event(pipes.index(self.decoder.pipe(op)), None, spans(*op.operands), spans(op.result.name))

    def _span(self, name: str, sizes: Bindings) -> Span:
        type_ = self.kernel.types[name]
        tier, start = str(type_.tier), evaluate(type_.start, sizes)
        return Span(tier, start, start + tile_bytes(type_, self.target.row_alignment(tier)), "")

    def _order(self) -> None:
        """Put each access after those that it conflicts with, and each set after the waits for its flag."""
        read: defaultdict[Span, int] = defaultdict(int)
        written: defaultdict[Span, int] = defaultdict(int)
        waits: defaultdict[FlagId | None, int] = defaultdict(int)
        for number, ((op, _), event) in enumerate(self.table.items()):
            event.bit = 0 if op.kind == "set" else 1 << number
            waits[event.flag] |= event.bit if op.kind == "wait" else 0
            for table, spans in ((read, event.reads), (written, event.writes)):
                for span in spans:
                    table[span] |= event.bit
        for (op, _), event in self.table.items():
            event.after = waits[event.flag] if op.kind == "set" else 0
            for table, spans in ((read, event.writes), (written, event.reads + event.writes)):
                for span, bits in table.items():
                    event.after |= bits if any(_overlap(span, each) for each in spans) else 0


def _overlap(a: Span, b: Span) -> bool:
    return a.tier == b.tier and a.start < b.end and b.start < a.end


def _require_still_while_live(region: Region, around: set[str | None], tensors: set[str]) -> None:
    """Refuse a tile whose address moves with a loop that it is not made in: it is read where it was not written."""
    for op in region.ops:
        values = [*op.results, *(param for body in op.regions for param in body.params)]
        if not all(names_in(value.type.address) <= around for value in values if value.name not in tensors):
            raise NotProved
        for body in op.regions:
            _require_still_while_live(body, {*around, *Loop(op).vars, Loop(op).counter}, tensors)


class _Exploration:
    def __init__(self, kernel: Function, target: Target, trip_range: TripRange, merges: bool) -> None:
        self.kernel, self.trip_range, self.merges = kernel, trip_range, merges
        self.events = _Events(kernel, target, trip_range)
        self.names = list(self.events.cycles)
        self.steps = 0
        self._after_block: dict[tuple[Op, State], State] = {}

    def run(self) -> None:
        start = State((0,) * len(self.names), (0,) * len(self.events.decoder.pipes), frozenset())
        if any(state.flags for state in self._region(self.kernel.body, frozenset([start]))):
            raise NotProved

    def _region(self, region: Region, states: States) -> States:
        for are_loops, group in groupby(region.ops, lambda op: op.kind == "for"):
            ops = list(group)
            if are_loops:
                for op in ops:
                    states = self._loop(op, states)
            else:
                states = frozenset(self._block(ops, state) for state in states)
        return states

    def _loop(self, op: Op, states: States) -> States:
        (fewest, most), loop = self.trip_range(op), Loop(op)
        is_in_step = len(loop.vars) == 1  # in a nest, an inner variable may start again after any trip
        starts = self._any(loop.vars, states) if loop.spread or not is_in_step else states

        def trip(before: States) -> States:
            after = self._region(loop.body, before)
            after = self._moved(loop.counter, 1, after)
            if not is_in_step:
                return self._any(loop.vars, after)
            return self._moved(loop.vars[0], cores_of(self.kernel) if loop.spread else 1, after)

        seen = new = _repeated(trip, starts, fewest)
        for trips in count(fewest):
            if trips >= most or not new:
                break
            grown = self._merged(seen | trip(new))
            seen, new = grown, grown - seen
        return self._merged(self._with(state, dict.fromkeys(loop.vars, 0)) for state in seen)

    def _merged(self, states: Iterable[State]) -> States:
        if not self.merges:
            return frozenset(states)
        alike: dict[object, State] = {}
        for state in states:
            flags = dict(state.flags)
            other = alike.setdefault(key := (state.values, frozenset(flags)), state)
            if other is not state:
                merged = frozenset((flag, mask | flags[flag]) for flag, mask in other.flags)
                alike[key] = State(state.values, tuple(map(int.__or__, state.pipes, other.pipes)), merged)
        return frozenset(alike.values())

    def _moved(self, name: str | None, step: int, states: States) -> States:
        if name is None or name not in self.names:
            return states
        index, cycle = self.names.index(name), self.events.cycles[name]
        return frozenset(self._with(state, {name: cycle.reduced(state.values[index] + step)}) for state in states)

    def _any(self, names: Iterable[str], states: States) -> States:
        for name in (name for name in names if name in self.names):
            values = self.events.cycles[name].values
            states = frozenset(self._with(state, {name: value}) for state in states for value in values)
        return states

    def _with(self, state: State, changes: Bindings) -> State:
        return state._replace(values=tuple(map(changes.get, self.names, state.values)))

    def _block(self, ops: list[Op], state: State) -> State:
        self.steps += 1 if (ops[0], state) in self._after_block else len(ops)
        if self.steps > MAX_STEPS:
            raise NotProved
        if (ops[0], state) not in self._after_block:
            self._after_block[ops[0], state] = self._executed(ops, state)
        return self._after_block[ops[0], state]

    def _executed(self, ops: list[Op], state: State) -> State:
        sizes, pipes, flags = dict(zip(self.names, state.values, strict=True)), list(state.pipes), dict(state.flags)
        for op in ops:
            if op.kind == "fence":
                pipes, flags = [0] * len(pipes), dict.fromkeys(flags, 0)
            if op not in self.events.names:
                continue
            event = self.events.at(op, sizes)
            if pipes[event.pipe] & event.after:
                raise NotProved
            if event.flag is not None:
                if (event.flag in flags) != (op.kind == "wait"):
                    raise NotProved
                if op.kind == "set":
                    flags[event.flag] = pipes[event.pipe]
                    continue
                pipes[event.pipe] &= flags.pop(event.flag)
            # A pipe runs in order, so it alone knows when this has ended.
            pipes = [mask if pipe == event.pipe else mask | event.bit for pipe, mask in enumerate(pipes)]
            flags = {flag: mask | event.bit for flag, mask in flags.items()}
        return State(state.values, tuple(pipes), frozenset(flags.items()))


def _repeated(trip: Callable[[States], States], states: States, times: int) -> States:
    """Take so many trips, skipping whole rounds once the states recur."""
    history: dict[States, int] = {}
    for taken in range(times):
        if (first := history.setdefault(states, taken)) < taken:
            return list(history)[first + (times - first) % (taken - first)]
        states = trip(states)
    return states
