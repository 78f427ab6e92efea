"""The cycle model's view of one run: every call in outline, and a bounded number of instructions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilegate.driver.capture.lanes import MAX_SLICES, Piece, find_races, schedule_of
from tilegate.driver.record import Served, Specialisation
from tilegate.pipeline import Context
from tilegate.report import Finding
from tilegate.report.details.archive import Writer
from tilegate.report.details.records import Kernel, Timeline
from tilegate.simulator.stream.phases import Call, phases
from tilegate.simulator.stream.unrolling import is_straight, launches_of
from tilegate.simulator.timing.cycles import CallTime, time_phase

COLUMNS = 240
MAX_CALLS = 1200
MAX_SCHEDULES = 40
MAX_RECORDED = 400_000  # instructions that are timed a second time, for all kernels together


class Phase(NamedTuple):
    calls: list[Call]
    times: list[CallTime]
    start: int
    end: int

    @property
    def instructions(self) -> int:
        return sum(len(stream.instructions) for call in self.calls for stream in call.unrolled.distinct)

    def pieces(self, context: Context, kernels: set[str] | None = None) -> list[Piece]:
        """Time the instructions of every call, or of the first call of each of these kernels."""
        wanted, pieces = kernels, []
        recorded = time_phase([call.unrolled for call in self.calls], context, record=True)
        for call, time in zip(self.calls, recorded, strict=True):
            kernel = call.unrolled.kernel
            if wanted is None or kernel.name in wanted:
                pieces += [Piece(kernel, self.start + each.start, self.start + each.end, each) for each in time.slices]
                wanted = wanted and wanted - {kernel.name}
        return pieces


def timeline_of(program: Specialisation, errors: list[Finding], writer: Writer) -> Timeline | None:
    if not (program.module.has("synchronized") and (first := _first_run(program))):
        return None
    (input_set, served), context = first, program.analyses
    pipes = context.target.pipes
    run = list(_phases(phases(program.module, served.launches, context), context))
    if not run or not run[-1].end:
        return None
    bounds = {kernel.name: kernel.bound for kernel in served.run.kernels} if served.run else {}
    kernels = list(_with_schedules(_ranked(run, bounds), run, context, writer))
    whole = None
    if sum(phase.instructions for phase in run) <= 2 * MAX_SLICES:  # over half are flags, which take no time
        pieces = [piece for phase in run for piece in phase.pieces(context)]
        schedule = schedule_of("The whole run", pieces, pipes)
        whole = writer.add(schedule) if schedule and not schedule.left_out else None
    calls, load = _calls(run, kernels), _load(run, context)
    race = _race(run, errors, context, writer)
    return Timeline(input_set, run[-1].end, context.target.clock_mhz, kernels, calls, load, whole, race)


def _first_run(program: Specialisation) -> tuple[int, Served] | None:
    """Return the first input set's index and run.

    A program that breaks a rule is not run. But if it has no branch or loop, its calls are known all the same.
    """
    if program.served:
        return min(program.served.items(), key=lambda each: each[0])
    if not is_straight(program.module):
        return None
    return program.first_input_set, Served({}, launches_of(program.module, program.sizes))


def _phases(between_barriers: Iterator[list[Call]], context: Context) -> Iterator[Phase]:
    now = 0
    for calls in between_barriers:
        if calls := [call for call in calls if call.unrolled.streams]:
            times = time_phase([call.unrolled for call in calls], context)
            start, now = now, now + max(time.last_cycle for time in times)
            yield Phase(calls, times, start, now)


def _spans(run: Sequence[Phase]) -> Iterator[tuple[Call, CallTime, int, int]]:
    """Yield each call with its start and end. As in the report, it has the cycles by which it prolonged its phase."""
    for phase in run:
        now = phase.start
        for call, time in zip(phase.calls, phase.times, strict=True):
            start, now = now, max(now, phase.start + time.last_cycle)
            yield call, time, start, now


def _ranked(run: Sequence[Phase], bounds: dict[str, str]) -> list[Kernel]:
    kernels: dict[str, Kernel] = {}
    for call, time, start, end in _spans(run):
        name, origin = call.unrolled.kernel.name, [node for node in call.op.origin if isinstance(node, str)]
        old = kernels.get(name) or Kernel(name, 0, 0, 0, 0, bounds.get(name), origin, None)
        kernels[name] = old._replace(
            calls=old.calls + 1,
            cycles=old.cycles + end - start,
            busy=round(old.busy + sum(time.busy.values())),
            stalled=round(old.stalled + sum(time.stalled.values())),
        )
    return sorted(kernels.values(), key=lambda kernel: -kernel.cycles)


def _with_schedules(kernels: list[Kernel], run: Sequence[Phase], context: Context, writer: Writer) -> Iterator[Kernel]:
    first = {call.unrolled.kernel.name: phase for phase in reversed(run) for call in phase.calls}
    budget, paid = MAX_RECORDED, set()
    for rank, kernel in enumerate(kernels):
        phase, schedule = first[kernel.name], None
        cost = 0 if id(phase) in paid else phase.instructions
        if rank < MAX_SCHEDULES and cost <= budget:
            budget -= cost
            paid.add(id(phase))
            title = f"@{kernel.name}" + (f", the first of {kernel.calls:,} calls" if kernel.calls > 1 else "")
            schedule = schedule_of(title, phase.pieces(context, {kernel.name}), context.target.pipes)
        yield kernel._replace(schedule=writer.add(schedule) if schedule else None)


def _race(run: Sequence[Phase], errors: list[Finding], context: Context, writer: Writer) -> int | None:
    """Write the schedule of the first phase that holds both sides of the first race, and return its number.

    Other races between the same kernels are drawn too.
    """
    racing = [error for error in errors if error.rule.endswith("-race") and len(error.accesses) == 2]
    names = {access.function for error in racing[:1] for access in error.accesses}
    for phase in run if names else ():
        called = [call.unrolled.kernel.name for call in phase.calls]
        if names <= set(called):
            pieces = [piece for piece in phase.pieces(context) if piece.kernel.name in names]
            title = " and ".join(f"@{name}" for name in dict.fromkeys(called) if name in names)
            races = find_races(pieces, racing)
            if races and (schedule := schedule_of(title, pieces, context.target.pipes, races)):
                return writer.add(schedule)
    return None


def _calls(run: Sequence[Phase], kernels: list[Kernel]) -> list[tuple[int, int, int]]:
    ranks = {kernel.name: rank for rank, kernel in enumerate(kernels)}
    calls = [(ranks[call.unrolled.kernel.name], start, end) for call, _, start, end in _spans(run)]
    longest = sorted(calls, key=lambda call: call[1] - call[2])[:MAX_CALLS]
    return sorted(longest, key=lambda call: call[1])


def _load(run: Sequence[Phase], context: Context) -> dict[str, list[tuple[float, float]]]:
    """Compute each pipe's busy and stalled share, column by column. A phase's work is spread evenly over it."""
    width, cores = run[-1].end / COLUMNS, context.target.cores
    columns: defaultdict[str, list[list[float]]] = defaultdict(lambda: [[0.0, 0.0] for _ in range(COLUMNS)])
    for phase in (phase for phase in run if phase.end > phase.start):
        for column in range(int(phase.start / width), min(COLUMNS, int(phase.end / width) + 1)):
            overlap = min(phase.end, (column + 1) * width) - max(phase.start, column * width)
            weight = max(0.0, overlap) / (phase.end - phase.start) / width / cores
            for time in phase.times:
                for pipe, busy in time.busy.items():
                    columns[pipe][column][0] += weight * busy
                    columns[pipe][column][1] += weight * time.stalled.get(pipe, 0)
    used = [pipe for pipe in dict.fromkeys([*context.target.pipes, *columns]) if pipe in columns]
    return {pipe: [(round(busy, 3), round(stalled, 3)) for busy, stalled in columns[pipe]] for pipe in used}
