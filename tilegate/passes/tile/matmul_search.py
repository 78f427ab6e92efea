"""Ways to cut a nest that has a matmul: its result's tile, the depth of a step and of a panel, and the loop order."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilegate.ir import Function, Op
from tilegate.ir.sizes import Bindings
from tilegate.ops.units import unit_or_default, vector_cycles
from tilegate.passes.tile.nests import Nest, Schedule, groups_of
from tilegate.passes.tile.tile_sizes import Sizes, budgets_up_to, clipped, count, tile_within
from tilegate.passes.tile.vector_search import Candidate, VectorSearch, VectorWork
from tilegate.targets import Cube, Target

STEPS_A_PANEL = (2, 4)  # enough to hide a DDR copy's latency, and few enough that the cube starts early


@dataclass(frozen=True)
class Face:
    """One tile of the result, and what it needs whatever the depth."""

    batch: Sizes
    rows: Sizes
    columns: Sizes
    epilogue: VectorWork
    bytes: Counter[str]  # by tier

    @property
    def tiles(self) -> Sizes:
        return self.batch + self.rows + self.columns

    def operands(self, depth: Sizes) -> tuple[Sizes, Sizes]:
        return self.batch + self.rows + depth, self.batch + depth + self.columns


class MatmulSearch(VectorSearch):
    """The schedules for a nest that has a matmul."""

    def __init__(self, op: Op, kernel: Function, nest: Nest, target: Target, sizes: Bindings, overlap: bool) -> None:
        super().__init__(kernel, nest, target, sizes, overlap)
        self.op, self.unit = op, unit_or_default(op, kernel.types, target)
        self.dtypes = [kernel.types[name].dtype for name in op.operands[:2]]
        self.batch, self.rows, self.depth, self.columns = map(self.typical, groups_of(op, kernel))
        unit, vector = self.unit, target.vector.tier
        self.block = unit.block if isinstance(unit, Cube) else target.cubes[0].block if target.cubes else 8
        self.ends = (unit.left, unit.right) if isinstance(unit, Cube) else (unit.tier,) * 2
        self.total = unit.accumulator if isinstance(unit, Cube) else unit.tier
        memories = (self.source_of(name)[0] for name in op.operands[:2])
        self.routes = [target.route(memory, end) or (end,) for memory, end in zip(memories, self.ends, strict=True)]
        self.direct = nest.root == op.result.name and self.total != vector  # stored without passing the vector unit
        first_row, first_column = len(self.batch), len(self.batch + self.rows)
        self.row_axes = tuple(range(first_row, first_column))
        self.column_axes = tuple(range(first_column, len(self.space)))

    def smallest(self) -> Schedule:
        return Schedule((1,) * len(self.space), (1,) * len(self.depth), (1,) * len(self.depth))

    def candidates(self) -> Iterator[Candidate]:
        most = self.target.tiers[self.total].capacity // 4
        narrowest = min(self.block, math.isqrt(most) // 2)

        def cuts(sizes: Sizes, least: int) -> list[Sizes]:
            tiles = {tile_within(sizes, budget, self.block) for budget in budgets_up_to(min(math.prod(sizes), most))}
            return sorted(tile for tile in tiles if 2 * math.prod(tile) > min(least, math.prod(sizes)))

        for least in (narrowest, 0):  # slivers waste the cube, so they are tried only when nothing else fits
            found = [
                candidate
                for m, n in product(cuts(self.rows, least), cuts(self.columns, least))
                for b in (cuts(self.batch, 0) if (m, n) == (self.rows, self.columns) else [(1,) * len(self.batch)])
                if math.prod(b + m + n) <= most
                for candidate in self._with_depth(self._face(b, m, n))
            ]
            if found:
                yield from found
                return

    def estimate(self, schedule: Schedule) -> Candidate:
        tiles = clipped(schedule.tiles, self.space)
        rows, columns = len(self.batch), len(self.batch + self.rows)
        face = self._face(tiles[:rows], tiles[rows:columns], tiles[columns:])
        step, panel = clipped(schedule.depth, self.depth), clipped(schedule.panel, self.depth)
        return self._candidate(face, Schedule(tiles, step, panel, schedule.inner))

    def _candidate(self, face: Face, schedule: Schedule) -> Candidate:
        steps = count(self.space + self.depth, face.tiles + schedule.depth)
        return Candidate(schedule, steps, self._cycles(face, schedule))

    def _face(self, batch: Sizes, rows: Sizes, columns: Sizes) -> Face:
        tiles, vector = batch + rows + columns, self.target.vector.tier
        epilogue = self.work(tiles, cores=min(count(self.space, tiles), self.target.cores))
        used = Counter({vector: 0 if self.direct else epilogue.bytes})
        if self.total != vector:
            used[self.total] += self.room(self.op.result.type.dtype, tiles, self.total)
        return Face(batch, rows, columns, epilogue, used)

    def _fits(self, face: Face, step: Sizes, panel: Sizes) -> bool:
        used = face.bytes.copy()
        sides = zip(self.dtypes, self.routes, face.operands(step), face.operands(panel), strict=True)
        for dtype, route, tile, held in sides:
            for tier in route:
                used[tier] += self.copies * self.room(dtype, tile if tier == route[-1] else held, tier)
        return all(size <= self.target.tiers[tier].capacity for tier, size in used.items())

    def _with_depth(self, face: Face) -> Iterator[Candidate]:
        ones = (1,) * len(self.depth)
        if not self._fits(face, ones, ones):
            return
        most = min(math.prod(self.depth), self.target.tiers[self.ends[0]].capacity // math.prod(face.batch + face.rows))
        steps = (tile_within(self.depth, budget, self.block) for budget in reversed(budgets_up_to(max(1, most))))
        step = next(each for each in steps if self._fits(face, each, each))
        panels = [step]
        if self.copies > 1 and all(len(route) > 1 for route in self.routes):
            panels += [*(self._panel(step, times) for times in STEPS_A_PANEL), self.depth]
        for panel in (each for each in dict.fromkeys(panels) if self._fits(face, step, each)):
            # A panel of the whole depth can stay while the other operand's tiles go by.
            reusing = [self.row_axes, self.column_axes] if panel == self.depth and self.copies > 1 else []
            for inner in ((), *reusing):
                yield self._candidate(face, Schedule(face.tiles, step, panel, inner))

    def _panel(self, step: Sizes, times: int) -> Sizes:
        """Take several steps along the innermost contracted axis that one step does not cover."""
        axis = max((k for k, size in enumerate(step) if size < self.depth[k]), default=None)
        return tuple(min(self.depth[k], size * times) if k == axis else size for k, size in enumerate(step))

    def _multiply(self, face: Face, step: Sizes) -> float:
        """Estimate the cycles for one tile of the result."""
        target, steps = self.target, count(self.depth, step)
        if not isinstance(self.unit, Cube):
            return steps * (
                vector_cycles(self.op, self.dtypes, math.prod(face.tiles + step), target) + target.latency.other
            )
        block = self.block
        rows, columns, depth = (size + -size % block for size in map(math.prod, (face.rows, face.columns, step)))
        layer = math.prod(face.batch) * rows * columns / (self.unit.rate(*self.dtypes) or 1)
        return steps * (layer * depth + target.latency.other) + (layer * block if steps > 1 else 0)

    def _cycles(self, face: Face, schedule: Schedule) -> float:
        """Estimate a schedule's cycles.

        Pipes overlap, so each tile costs what its busiest pipe does, plus filling and draining the whole once.
        """
        target, tiles, epilogue = self.target, face.tiles, face.epilogue
        inside = count([self.space[axis] for axis in schedule.inner], [tiles[axis] for axis in schedule.inner])
        spread = count(self.space, tiles) // inside
        cores = min(spread, target.cores)
        trips = math.ceil(spread / cores) * inside
        steps, panels = count(self.depth, schedule.depth), count(self.depth, schedule.panel)

        first = load = feed = 0.0
        for side, unused in enumerate((self.column_axes, self.row_axes)):
            route = self.routes[side]
            panel, step = (face.operands(depth)[side] for depth in (schedule.panel, schedule.depth))
            moving = {axis for axis, size in enumerate(self.nest.space) if size != tiles[axis] and axis not in unused}
            reused = 1 if panels > 1 or moving & set(schedule.inner) else inside if moving else trips
            first += (one := self.load(self.op.operands[side], panel, route[0], cores))
            load += one * panels / reused
            feed += steps * self.move(self.dtypes[side], step, route[0], route[-1], cores)

        result = self.op.result.type.dtype
        if self.direct:
            drain = self.store(tiles, self.total, cores)
        else:
            drain = self.move(result, tiles, self.total, target.vector.tier, cores)
        tail = (drain,) if self.direct else (drain, epilogue.compute, epilogue.store)
        room_for_two = 2 * self.room(result, tiles, self.total) <= target.tiers[self.total].capacity
        multiply = self._multiply(face, schedule.depth) + (0 if room_for_two else drain)
        return first + feed / steps + trips * max(multiply, load + epilogue.load, feed, *tail) + sum(tail)
