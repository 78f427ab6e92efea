"""A schedule as lanes, and a run's load as outlines."""

from collections import defaultdict
from typing import NamedTuple

from tilegate.report.details.records import Schedule, Slice, Task
from tilegate.report.html.drawing.axes import Scale

LANE, HEADING = 22, 26  # pixels


class Lanes(NamedTuple):
    """A schedule, laid out in pixels."""

    schedule: Schedule
    time: Scale
    height: int
    tops: list[int]  # by lane
    headings: list[tuple[int, list[int]]]  # where each team of cores begins
    tasks: list[tuple[Task, list[Slice]]]


def lanes_of(schedule: Schedule) -> Lanes:
    tops: list[int] = []
    headings: list[tuple[int, list[int]]] = []
    y = 0
    for cores, _ in schedule.lanes:
        if not headings or headings[-1][1] != cores:
            headings.append((y, cores))
            y += HEADING
        tops.append(y)
        y += LANE
    by_task: defaultdict[int, list[Slice]] = defaultdict(list)
    for each in schedule.slices:
        by_task[each.task].append(each)
    tasks = [(schedule.tasks[task], slices) for task, slices in by_task.items()]
    return Lanes(schedule, Scale(schedule.start, schedule.end), y + 6, tops, headings, tasks)


def outline(columns: list[tuple[float, float]], with_stalls: bool) -> str:
    """Draw the load as a path in a box that is one unit wide for each column, and 100 high."""
    shares = (busy + stalled if with_stalls else busy for busy, stalled in columns)
    heights = (round(100 * min(1, share)) for share in shares)
    return f"M0 100{''.join(f'V{100 - height}h1' for height in heights)}V100z"
