"""Races between one core's pipes, on its own tiers."""

from collections.abc import Iterator
from typing import TypeAlias

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.intervals import cells_of
from tilegate.checks.sanitizers.violations import RACES, Faults, Site, common_bytes, site_at, verb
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


def dependences(stream: Stream) -> list[Dependence]:
    """Of each access on the last write to its bytes, and of each write on the reads since. These imply the rest."""
    cells, count = cells_of(stream)
    footprints = {
        each: ([cell for span in each.reads for cell in cells[span]], cells[each.write] if each.write else ())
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
        for cell in read:
            earlier.add(writer[cell])
            readers[cell][pipe] = position
        for cell in written:
            earlier.add(writer[cell])
            earlier.update(readers[cell].values())
            writer[cell], readers[cell] = position, {}
        found += [(other, position) for other in earlier if other >= 0 and pipes[other] != pipe]
    return found


def check_races(order: Order, needed: list[Dependence], faults: Faults) -> None:
    stream = order.stream
    for earlier, later in needed:
        if order.before(earlier, later):
            continue
        first, second = stream.instructions[earlier], stream.instructions[later]
        if not faults.has(PIPE_RACE, first.op, second.op):
            (old, wrote), (new, writes) = next(_conflicts(first, second))
            sites = site_at(stream, earlier, old), site_at(stream, later, new)
            report_race(sites[0], wrote, sites[1], writes, common_bytes(*sites), faults)


def report_race(first: Site, wrote: bool, second: Site, writes: bool, what: str, faults: Faults) -> None:
    message = (
        f"{verb(writes)} {what} on {second.pipe}, which {{other}} {verb(wrote)} on "
        f"{first.pipe} with no flag from {first.pipe} to {second.pipe} between them: a {RACES[wrote, writes]} race"
    )
    faults.add(PIPE_RACE, message, second, first)


def _conflicts(first: Instruction, second: Instruction) -> Iterator[tuple[tuple[Span, bool], tuple[Span, bool]]]:
    for old, wrote in _accesses(first):
        for new, writes in _accesses(second):
            if (wrote or writes) and old.tier == new.tier and old.start < new.end and new.start < old.end:
                yield (old, wrote), (new, writes)


def _accesses(instruction: Instruction) -> Iterator[tuple[Span, bool]]:
    yield from ((span, False) for span in instruction.reads)
    if instruction.write:
        yield instruction.write, True
