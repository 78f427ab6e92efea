"""Where in a tensor the wrong values lie."""

import math
from typing import NamedTuple

from tilegate.report.model import Mismatch

LEVELS = 4


class Cell(NamedTuple):
    column: int
    row: int
    level: int  # from 1 to LEVELS
    words: str


class HeatMap(NamedTuple):
    """A tensor folded into a grid, with the share of wrong values in each cell."""

    columns: int
    rows: int
    across: int  # elements: the last axis
    down: int  # and all the others together
    cells: list[Cell]
    worst: tuple[int, int] | None  # a column and a row


def heat_map(mismatch: Mismatch) -> HeatMap | None:
    heat, shape = mismatch.heat, mismatch.shape or [1]
    if not (heat and heat[0]):
        return None
    across, down, columns, rows = shape[-1], math.prod(shape[:-1]), len(heat[0]), len(heat)
    cells = [
        Cell(
            x,
            y,
            min(LEVELS, math.ceil(share * LEVELS)),
            f"[{_span(y, rows, down)}, {_span(x, columns, across)}] {share:.0%}",
        )
        for y, row in enumerate(heat)
        for x, share in enumerate(row)
        if share > 0
    ]
    worst = None
    if len(mismatch.index) == len(shape):
        flat = sum(at * math.prod(shape[axis + 1 : -1]) for axis, at in enumerate(mismatch.index[:-1]))
        worst = _cell_of(mismatch.index[-1], columns, across), _cell_of(flat, rows, down)
    return HeatMap(columns, rows, across, down, cells, worst)


def _span(cell: int, cells: int, size: int) -> str:
    first, stop = cell * size // cells, (cell + 1) * size // cells
    return str(first) if stop == first + 1 else f"{first}:{stop}"


def _cell_of(index: int, cells: int, size: int) -> int:
    return max(cell for cell in range(cells) if cell * size // cells <= index)
