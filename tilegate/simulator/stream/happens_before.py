"""Happens-before on one core, from its flags and fences. It holds for every schedule, so none is sampled."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilegate.ir import Function
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.stream.decoding import NO_PIPE, FlagId
from tilegate.simulator.stream.unrolling import Stream

# For each other pipe, the last position in the stream that it has surely finished.
Clock: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Order:
    """The happens-before order of one stream."""

    stream: Stream
    sets: dict[FlagId, list[int]]
    waits: dict[FlagId, list[int]]
    set_of: dict[int, int]  # the k-th wait on a flag pairs with its k-th set
    schedule: Sequence[int]  # one order in which the instructions can run; after a deadlock, only those that do
    stuck: list[int]  # the waits that never end
    clocks: list[Clock]  # as each instruction starts, or as a wait or a fence ends

    def before(self, earlier: int, later: int) -> bool:
        """Tell whether one instruction ends before the other starts, on every schedule."""
        pipe = self.stream.instructions[earlier].pipe
        return earlier < later if pipe == self.stream.instructions[later].pipe else self.clocks[later][pipe] >= earlier


@analysis("happens-before")
def happens_before(kernel: Function, stream: Stream) -> Order:
    """Pair a stream's waits with its sets, and compute each instruction's vector clock."""
    sets: defaultdict[FlagId, list[int]] = defaultdict(list)
    waits: defaultdict[FlagId, list[int]] = defaultdict(list)
    for position, instruction in enumerate(stream.instructions):
        if instruction.kind == "set":
            sets[instruction.flag].append(position)
        elif instruction.kind == "wait":
            waits[instruction.flag].append(position)
    set_of = {wait: set_ for flag in waits for wait, set_ in zip(waits[flag], sets.get(flag, ()), strict=False)}
    in_order = len(set_of) == sum(map(len, waits.values())) and all(set_ < wait for wait, set_ in set_of.items())
    schedule, stuck = (range(len(stream.instructions)), []) if in_order else _reorder(stream, set_of)
    return Order(stream, dict(sets), dict(waits), set_of, schedule, stuck, _clocks(stream, schedule, set_of))


def stretches(stream: Stream, positions: Sequence[int]) -> Iterator[tuple[list[list[int]], int | None]]:
    """Yield what each pipe does from one fence to the next, and the fence that ends it."""
    lanes: list[list[int]] = [[] for _ in stream.pipes]
    for position in positions:
        instruction = stream.instructions[position]
        if instruction.pipe != NO_PIPE:
            lanes[instruction.pipe].append(position)
        elif instruction.kind == "fence":
            yield lanes, position
            lanes = [[] for _ in stream.pipes]
    yield lanes, None


def _reorder(stream: Stream, set_of: dict[int, int]) -> tuple[Sequence[int], list[int]]:
    """Run each pipe as far as it can go, and give that order and the waits that are stuck.

    A wait may stand before its set, since it holds only its own pipe.
    """
    done: dict[int, None] = {}

    def can_run(position: int) -> bool:
        return stream.instructions[position].kind != "wait" or set_of.get(position) in done

    for lanes, fence in stretches(stream, range(len(stream.instructions))):
        queues = list(map(deque, lanes))
        while ready := [queue for queue in queues if queue and can_run(queue[0])]:
            for queue in ready:
                while queue and can_run(queue[0]):
                    done[queue.popleft()] = None
        if any(queues):
            return list(done), sorted(queue[0] for queue in queues if queue)
        if fence is not None:
            done[fence] = None
    return list(done), []


def _clocks(stream: Stream, schedule: Sequence[int], set_of: dict[int, int]) -> list[Clock]:
    instructions, pipes = stream.instructions, len(stream.pipes)
    start: Clock = (-1,) * pipes
    now, clocks = [start] * pipes, [start] * len(instructions)
    for position in schedule:
        instruction = instructions[position]
        if instruction.kind == "wait":
            set_ = set_of[position]
            joined = [a if a > b else b for a, b in zip(now[instruction.pipe], clocks[set_], strict=True)]
            source = instructions[set_].pipe
            joined[source] = max(joined[source], set_)
            now[instruction.pipe] = tuple(joined)
        elif instruction.kind == "fence":
            now = [(position,) * pipes] * pipes
        clocks[position] = now[instruction.pipe]
    return clocks
