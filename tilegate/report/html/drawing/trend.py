"""One measure over commits."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from tilegate.report.html.drawing.axes import Scale, from_zero


class Point(NamedTuple):
    position: int
    x: float
    y: float
    value: float


class Series(NamedTuple):
    """One chart's line, with its scale."""

    title: str
    say: Callable[[float | None], str]
    scale: Scale
    ticks: list[float]
    values: Sequence[float | None]  # these two are by commit
    places: list[float]
    points: list[Point]

    @property
    def segments(self) -> list[tuple[Point, Point]]:
        return list(pairwise(self.points))


def series(
    title: str, values: Sequence[float | None], say: Callable[[float | None], str], binary: bool = False
) -> Series:
    known = [(position, value) for position, value in enumerate(values) if value is not None]
    scale = from_zero((value for _, value in known), binary)
    places = [100 * (position + 0.5) / len(values) for position in range(len(values))]
    points = [Point(position, places[position], 100 - scale.at(value), value) for position, value in known]
    return Series(title, say, scale, scale.ticks(4, binary, whole=False), values, places, points)
