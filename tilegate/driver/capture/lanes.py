"""Puts timed instructions on lanes, and finds the two that a race is between."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tilegate.ir import Function, Op
from tilegate.report.details.records import Race, Schedule, Slice, Task
from tilegate.report.model import Access, Finding
from tilegate.simulator.timing import cycles as timing

MAX_SLICES = 3000
MAX_RACES = 4


class Piece(NamedTuple):
    kernel: Function
    start: float
    end: float
    timed: timing.Slice


class Collision(NamedTuple):
    finding: Finding
    first: Piece  # that of the finding's last access, which the program means to come first
    second: Piece


def find_races(pieces: Sequence[Piece], findings: Sequence[Finding]) -> list[Collision]:
    """Find the two timed instructions that each race is between.

    A finding names ops, and an op in a loop runs many times, so this takes the two runs that start closest together.
    """
    found = []
    for finding in findings[:MAX_RACES]:
        seconds, firsts = (_runs_of(access, pieces) for access in finding.accesses)
        starts = [piece.start for piece in seconds]
        near = ((first, bisect_left(starts, first.start)) for first in firsts)
        pairs = [(a, b) for a, at in near for b in seconds[max(0, at - 1) : at + 2]]
        apart = finding.accesses[0].core != finding.accesses[1].core
        if pairs := [(a, b) for a, b in pairs if apart or a is not b]:
            found.append(Collision(finding, *min(pairs, key=lambda pair: round(abs(pair[0].start - pair[1].start)))))
    return found


def _runs_of(access: Access, pieces: Sequence[Piece]) -> list[Piece]:
    def same_bytes(piece: Piece) -> bool:
        spans = (*piece.timed.instruction.reads, piece.timed.instruction.write)
        return any(span and (span.tier, (span.start, span.end)) == (access.tier, access.bytes) for span in spans)

    own = (piece for piece in pieces if piece.kernel.name == access.function and access.core in piece.timed.cores)
    runs = [piece for piece in own if piece.kernel.label(piece.timed.instruction.op) == access.op]
    return sorted(list(filter(same_bytes, runs)) or runs, key=lambda piece: piece.start)


def schedule_of(
    title: str, pieces: Sequence[Piece], pipes: Sequence[str], races: Sequence[Collision] = ()
) -> Schedule | None:
    """Lay the pieces out on one lane for each pipe of each team of cores. Return None if nothing took time."""
    if not pieces:
        return None
    teams = _teams(pieces, {access.core for race in races for access in race.finding.accesses})
    shown = _window(sorted(pieces, key=lambda piece: piece.start), teams, races)
    start, end = shown[0].start, max(piece.end for piece in shown)
    if len(shown) < len(pieces):  # past the last start, lanes would look idle when they are only cut
        end = max([shown[-1].start, start + 1, *(piece.end for race in races[:1] for piece in race[1:])])
    races = [race for race in races if all(start <= piece.start <= end for piece in race[1:])]
    order = {pipe: number for number, pipe in enumerate(pipes)}
    drawn = [*shown, *(piece for race in races for piece in race[1:])]
    used = {(core, piece.timed.pipe) for piece in drawn for core in piece.timed.cores if core in teams}
    lanes = {lane: k for k, lane in enumerate(sorted(used, key=lambda u: (u[0], order.get(u[1], len(order)), u[1])))}
    numbers: dict[tuple[Function, Op], int] = {}
    tasks: list[Task] = []

    def slice_of(piece: Piece, core: int) -> Slice:
        if (key := (piece.kernel, piece.timed.instruction.op)) not in numbers:
            numbers[key] = len(tasks)
            tasks.append(_task(piece))
        return Slice(lanes[core, piece.timed.pipe], numbers[key], round(piece.start, 1), round(min(piece.end, end), 1))

    slices = [slice_of(piece, core) for piece in shown for core in piece.timed.cores if core in teams]
    arrows = [
        Race(found.rule, found.message, slice_of(a, found.accesses[1].core), slice_of(b, found.accesses[0].core))
        for found, a, b in races
    ]
    named = [(teams[core], pipe) for core, pipe in lanes]
    return Schedule(title, start, end, named, tasks, slices, arrows, len(pieces) - len(shown))


def _teams(pieces: Sequence[Piece], alone: set[int]) -> dict[int, list[int]]:
    """Group the cores that keep step throughout, by the first of each team."""
    groups = {tuple(cores) for cores in {id(piece.timed.cores): piece.timed.cores for piece in pieces}.values()}
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for core in sorted({core for group in groups for core in group}):
        alike[core if core in alone else frozenset(group for group in groups if core in group)].append(core)
    return {team[0]: team for team in alike.values()}


def _window(pieces: list[Piece], teams: dict[int, list[int]], races: Sequence[Collision]) -> list[Piece]:
    """Select as many pieces as may be drawn: from the start, or around the first race."""
    first = 0
    if races and len(pieces) * len(teams) > MAX_SLICES:
        at = bisect_left(pieces, min(races[0].first.start, races[0].second.start), key=lambda piece: piece.start)
        first = max(0, at - MAX_SLICES // 4 // len(teams))
    pieces = pieces[first : first + MAX_SLICES]
    totals = list(accumulate(sum(core in teams for core in piece.timed.cores) for piece in pieces))
    return pieces[: max(1, bisect_left(totals, MAX_SLICES + 1))]


def _task(piece: Piece) -> Task:
    instruction, kernel = piece.timed.instruction, piece.kernel
    where = kernel.name, kernel.label(instruction.op)
    if instruction.kind == "wait":
        return Task("stall", f"stalls for {instruction.flag.source}", *where)
    if instruction.cost.path:
        return Task("copy", instruction.cost.path.replace("->", " → "), *where)
    return Task("compute", instruction.op.kind, *where)
