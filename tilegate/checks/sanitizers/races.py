"""Races between one core's pipes, on its own tiers."""

from collections.abc import Collection, Iterator
from typing import TypeAlias

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.defects import RACES, Defects, Location, common_bytes, location_at, verb
from tilegate.checks.sanitizers.intervals import interval_partition
from tilegate.simulator.stream.decoding import Instruction, Span
from tilegate.simulator.stream.happens_before import Order
from tilegate.simulator.stream.unrolling import Stream

Dependence: TypeAlias = tuple[int, int]  # two positions on different pipes, which must run in this order

PIPE_RACE = reported(
    "pipe-race",
    "SYNC_PIPE_RACE",
    """Two pipes of one core touch the same bytes, at least one writes, and no flag or fence keeps them in program
    order. Set a flag after the first instruction, and wait for it before the second.""",
)


def dependences(stream: Stream, overlapping: Collection[int] = ()) -> list[Dependence]:
    """List the dependences of each access on the last write to its bytes, and of each write on the reads since.

    These imply the rest. A pipe keeps its own instructions in order, unless it is one of the `overlapping`.
    """
    intervals, count = interval_partition(stream)
    footprints = {
        each: (
            [interval for span in each.reads for interval in intervals[span]],
            intervals[each.write] if each.write else (),
        )
        for each in stream.counts
        if each.kind == "work"
    }
    pipes = [instruction.pipe for instruction in stream.instructions]
    writer = [-1] * count
    readers: list[dict[int, int]] = [{} for _ in range(count)]  # each pipe's last read since that write
    found: list[Dependence] = []
    for position, instruction in enumerate(stream.instructions):
        if instruction.kind != "work":
            continue
        (read, written), pipe, earlier = footprints[instruction], instruction.pipe, set()
        for interval in read:
            earlier.add(writer[interval])
            readers[interval][pipe] = position
        for interval in written:
            earlier.add(writer[interval])
            earlier.update(readers[interval].values())
            writer[interval], readers[interval] = position, {}
        earlier -= {-1, position}
        found += [(other, position) for other in earlier if pipes[other] != pipe or pipe in overlapping]
    return found


def check_races(order: Order, needed: list[Dependence], defects: Defects) -> None:
    """Report each dependence that no flag or fence orders."""
    stream = order.stream
    for earlier, later in needed:
        if order.before(earlier, later):
            continue
        first, second = stream.instructions[earlier], stream.instructions[later]
        if not defects.has(PIPE_RACE, first.op, second.op):
            (old, wrote), (new, writes) = next(conflicts(first, second))
            locations = location_at(stream, earlier, old), location_at(stream, later, new)
            report_race(locations[0], wrote, locations[1], writes, common_bytes(*locations), defects)


def report_race(first: Location, wrote: bool, second: Location, writes: bool, what: str, defects: Defects) -> None:
    """Report two pipes' accesses to `what`, with no flag between them."""
    message = (
        f"{verb(writes)} {what} on {second.pipe}, which {{other}} {verb(wrote)} on "
        f"{first.pipe} with no flag from {first.pipe} to {second.pipe} between them: a {RACES[wrote, writes]} race"
    )
    defects.add(PIPE_RACE, message, second, first)


def conflicts(first: Instruction, second: Instruction) -> Iterator[tuple[tuple[Span, bool], tuple[Span, bool]]]:
    """Yield each pair of spans that overlap, one of them written, each with whether it is."""
    for old, wrote in _accesses(first):
        for new, writes in _accesses(second):
            if (wrote or writes) and old.tier == new.tier and old.start < new.end and new.start < old.end:
                yield (old, wrote), (new, writes)


def _accesses(instruction: Instruction) -> Iterator[tuple[Span, bool]]:
    yield from ((span, False) for span in instruction.reads)
    if instruction.write:
        yield instruction.write, True
