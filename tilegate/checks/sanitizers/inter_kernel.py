"""Races between cores that are in different calls of one phase."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilegate.checks.sanitizers.conflicts import conflicts_across_calls, report_core_race
from tilegate.checks.sanitizers.defects import Defects, common_bytes
from tilegate.checks.sanitizers.footprints import AccessedTensor
from tilegate.simulator.stream.arena import Arena
from tilegate.simulator.stream.phases import Call


class _Use(NamedTuple):
    """One of a call's operands or results, in the arena."""

    start: int
    end: int
    writes: bool
    call: Call
    tensor: str  # the kernel's name for it


def check_inter_kernel_races(phases: Sequence[Sequence[Call]], arena: Arena, defects: Defects) -> None:
    """Report the races between calls that share bytes of the arena, with no barrier between them."""
    compared: set[tuple[object, ...]] = set()  # so that a loop's trips are compared once
    for calls in phases:
        if len(calls) == 1 or all(len(call.unrolled.streams) <= 1 for call in calls):
            continue
        running: list[_Use] = []
        for call in calls:
            uses = list(_uses(call, arena))
            for new in uses:
                for old in (old for old in running if old.start < new.end and new.start < old.end):
                    key = new.start - old.start, *((use.call.op, use.call.unrolled, use.tensor) for use in (old, new))
                    if key not in compared:
                        compared.add(key)
                        _compare(old, new, defects)
            for new in (use for use in uses if use.writes):  # what would race with a covered use races with this
                running = [old for old in running if old.start < new.start or new.end < old.end]
            running += uses


def _uses(call: Call, arena: Arena) -> Iterator[_Use]:
    body = call.unrolled.kernel.body
    operands = ((name, param.name, False) for name, param in zip(call.op.operands, body.params, strict=True))
    results = ((value.name, name, True) for value, name in zip(call.op.results, body.yields, strict=True))
    for name, tensor, writes in (*operands, *results):
        if extent := arena.extent(name, call.sizes):
            yield _Use(*extent, writes, call, tensor)


def _compare(old: _Use, new: _Use, defects: Defects) -> None:
    if not (old.writes or new.writes) or all(len(use.call.unrolled.streams) <= 1 for use in (old, new)):
        return
    earlier, later = (AccessedTensor(use.call.unrolled, use.tensor) for use in (old, new))
    if old.writes:
        pairs = conflicts_across_calls(earlier, later, new.start - old.start)
    else:
        pairs = ((read, write) for write, read in conflicts_across_calls(later, earlier, old.start - new.start))
    for a, b in pairs:
        first = earlier.location(a, old.start)._replace(call=old.call.op)
        second = later.location(b, new.start)._replace(call=new.call.op)
        wrote, writes = earlier.accesses[a][0].writes, later.accesses[b][0].writes
        report_core_race(first, wrote, second, writes, common_bytes(first, second), defects)
