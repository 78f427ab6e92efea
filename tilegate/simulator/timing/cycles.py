"""The cycle model: an event-driven run of one phase.

A pipe runs ahead by itself until it needs a flag that is not yet set, or DDR. Only DDR couples the cores, so only its
transfers are events. Cores with the same instructions would keep step, and are simulated as one.
"""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple, TypeAlias

from tilegate.ir import Function
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.stream.costs import Cost
from tilegate.simulator.stream.decoding import Instruction
from tilegate.simulator.stream.happens_before import Order, happens_before, stretches
from tilegate.simulator.stream.unrolling import UnrolledKernel


class Slice(NamedTuple):
    """An instruction at work, or a wait that stalls."""

    cores: list[int]
    pipe: str
    instruction: Instruction
    start: float
    end: float


@dataclass
class CallTime:
    """How long one call took, in cycles from the start of the phase. Pipes are summed over cores."""

    end: float = 0
    busy: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    stalled: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    slices: list[Slice] = field(default_factory=list)

    @property
    def last_cycle(self) -> int:
        return math.ceil(round(self.end, 4))  # a float's last bit must not cost a cycle


def time_phase(kernels: Sequence[UnrolledKernel], context: Context, record: bool = False) -> list[CallTime]:
    """Time each call of one phase. With `record`, it keeps every slice."""
    return context.analyse(_cycles, kernels[0].kernel, tuple(kernels), record, context)


@analysis("cycles")
def _cycles(first: Function, kernels: tuple[UnrolledKernel, ...], record: bool, context: Context) -> list[CallTime]:
    times = [CallTime() for _ in kernels]
    alike: defaultdict[tuple[tuple[int, Order], ...], list[int]] = defaultdict(list)
    for core in range(max(len(unrolled.streams) for unrolled in kernels)):
        started = ((index, unrolled) for index, unrolled in enumerate(kernels) if core < len(unrolled.streams))
        alike[tuple((k, context.analyse(happens_before, t.kernel, t.streams[core])) for k, t in started)].append(core)
    ddr = _Ddr(context.target.ddr_bytes_per_cycle)
    for program, cores in alike.items():
        _Core(cores, [(order, times[index]) for index, order in program], ddr, record).advance()
    ddr.run()
    return times


# A pipe at work. It yields the position of a set that it must wait for, or a transfer and when it may begin, and is
# sent the time at which it may go on.
_Pipe: TypeAlias = Generator[int | tuple[float, Cost], float, None]


class _Core:
    """The pipes of one core, or of several that keep step."""

    def __init__(self, cores: list[int], calls: list[tuple[Order, CallTime]], ddr: "_Ddr", record: bool) -> None:
        self.cores, self.ddr, self.record = cores, ddr, record
        self.stretches = self._stretches(calls)
        self.joined = 0.0  # when the last of its pipes to have finished did so
        self.running = 0
        self.ready: deque[tuple[_Pipe, float | None]] = deque()
        self.set_at: dict[int, float] = {}
        self.sleeping: dict[int, _Pipe] = {}

    def advance(self) -> None:
        """Run until every pipe needs DDR, or a pipe that does."""
        while self.ready or (not self.running and self._start_stretch()):
            pipe, time = self.ready.popleft()
            try:
                wanted = next(pipe) if time is None else pipe.send(time)
            except StopIteration:
                self.running -= 1
                continue
            if isinstance(wanted, int):
                self.sleeping[wanted] = pipe
            else:
                self.ddr.request(*wanted, self, pipe)

    def _start_stretch(self) -> bool:
        pipes = next(self.stretches, [])
        self.running = len(pipes)
        self.ready.extend((pipe, None) for pipe in pipes)
        return bool(pipes)

    def _stretches(self, calls: list[tuple[Order, CallTime]]) -> Iterator[list[_Pipe]]:
        for order, times in calls:
            self.set_at.clear()
            for lanes, _ in stretches(order.stream, order.schedule):
                if pipes := [self._pipe(order, lane, self.joined, times) for lane in lanes if lane]:
                    yield pipes
            times.end = max(times.end, self.joined)

    def _pipe(self, order: Order, lane: list[int], now: float, times: CallTime) -> _Pipe:
        instructions, set_at, began, stalled = order.stream.instructions, self.set_at, now, 0.0
        name = order.stream.pipes[instructions[lane[0]].pipe]
        for position in lane:
            instruction, start = instructions[position], now
            if instruction.kind == "set":
                set_at[position] = now
                if position in self.sleeping:
                    self.ready.append((self.sleeping.pop(position), now))
            elif instruction.kind == "wait":
                set_ = order.set_of[position]
                now = max(now, set_at[set_] if set_ in set_at else (yield set_))
                stalled += now - start
            else:
                cost = instruction.cost
                now = (yield now + cost.latency, cost) if cost.ddr_rate else now + cost.latency + cost.cycles
            if self.record and now > start:
                times.slices.append(Slice(self.cores, name, instruction, start, now))
        times.busy[name] += (now - began - stalled) * len(self.cores)
        times.stalled[name] += stalled * len(self.cores)
        self.joined = max(self.joined, now)


class _Ddr:
    """The bandwidth that all cores share.

    When the transfers under way ask for more than DDR has, all of them slow down by the same factor.
    """

    def __init__(self, bandwidth: int) -> None:
        self.bandwidth, self.tickets = bandwidth, count()
        self.due: list[tuple[float, int, Cost, _Core, _Pipe]] = []  # by when each may begin

    def request(self, time: float, cost: Cost, core: _Core, pipe: _Pipe) -> None:
        heappush(self.due, (time, next(self.tickets), cost, core, pipe))

    def run(self) -> None:
        now = progress = 0.0  # `progress` counts cycles at full speed, so it ranks transfers whatever the load
        demand = 0
        moving: list[tuple[float, int, int, _Core, _Pipe]] = []  # by the progress at which each ends
        while self.due or moving:
            slowdown = max(1.0, demand / self.bandwidth)
            next_end = now + (moving[0][0] - progress) * slowdown if moving else math.inf
            if self.due and self.due[0][0] < next_end:
                time, ticket, cost, core, pipe = heappop(self.due)
                now, progress = time, progress + (time - now) / slowdown
                rate = cost.ddr_rate * len(core.cores)
                demand += rate
                heappush(moving, (progress + cost.cycles, ticket, rate, core, pipe))
            else:
                progress, _, rate, core, pipe = heappop(moving)
                now, demand = next_end, demand - rate
                core.ready.append((pipe, now))
                core.advance()
