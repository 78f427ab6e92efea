"""Ways to cut a nest that has a matmul: its result's tile, the depth of a step and of a panel, and the loop order."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from operator import attrgetter

from tilegate.ir import Function, Op
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trait, has
from tilegate.ops.units import unit_or_default, vector_cycles
from tilegate.passes.indexing import Index, patch_of
from tilegate.passes.tile.epilogues import Epilogue, epilogues, in_chunks
from tilegate.passes.tile.nests import Nest, Schedule, groups_of
from tilegate.passes.tile.tile_sizes import Sizes, budgets_up_to, clipped, count, tile_within, tiles_within
from tilegate.passes.tile.vector_search import Candidate, VectorSearch
from tilegate.targets import Cube, Target

STEPS_A_PANEL = (2, 4)  # enough to hide a DDR copy's latency, and few enough that the cube starts early
PATCH_PANELS = (1, 2, 4, 8)  # into which the channels under a patch are cut
VECTOR_GRANULE = 8


@dataclass(frozen=True)
class Face:
    """One tile of the result, and what it needs whatever the depth."""

    batch: Sizes
    rows: Sizes
    columns: Sizes
    epilogue: Epilogue
    free: dict[str, int]  # the bytes that it leaves for the operands, by tier
    moving: tuple[set[int], ...]  # for each operand, the axes along which its tile changes

    @cached_property
    def tiles(self) -> Sizes:
        return self.batch + self.rows + self.columns

    def operand(self, side: int, depth: Sizes) -> Sizes:
        return self.batch + depth + self.columns if side else self.batch + self.rows + depth


class MatmulSearch(VectorSearch):
    """The schedules for a nest that has a matmul."""

    def __init__(self, op: Op, kernel: Function, nest: Nest, target: Target, sizes: Bindings, overlap: bool) -> None:
        super().__init__(kernel, nest, target, sizes, overlap)
        self.op, self.unit = op, unit_or_default(op, kernel.types, target)
        self.dtypes = [kernel.types[name].dtype for name in op.operands[:2]]
        self.batch, self.rows, self.depth, self.columns = map(self.typical, groups_of(op, kernel))
        unit, vector = self.unit, target.vector.tier
        self.block = unit.block if isinstance(unit, Cube) else VECTOR_GRANULE
        self.ends = (unit.left, unit.right) if isinstance(unit, Cube) else (unit.tier,) * 2
        self.total = unit.accumulator if isinstance(unit, Cube) else unit.tier
        self.memories = [self.source_of(name)[0] for name in op.operands[:2]]
        self.routes = [target.route(*ends) or ends[1:] for ends in zip(self.memories, self.ends, strict=True)]
        self.direct = nest.root == op.result.name and self.total != vector  # stored without passing the vector unit
        first_row, first_column = len(self.batch), len(self.batch + self.rows)
        self.row_axes = tuple(range(first_row, first_column))
        self.column_axes = tuple(range(first_column, len(self.space)))
        self.capacities = {name: tier.capacity for name, tier in target.tiers.items()}
        self.patch, self.needs = cache(self._patch), cache(self._needs)
        self.windowed = self._windowed() if overlap else None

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
                for face in self._faces(b + m + n)
                for candidate in self._with_depth(face)
            ]
            if found:
                yield from found
                return

    def estimate(self, schedule: Schedule) -> Candidate:
        tiles = clipped(schedule.tiles, self.space)
        face = self._face(tiles, clipped(schedule.chunk or tiles, tiles))
        step, panel = clipped(schedule.depth, self.depth), clipped(schedule.panel, self.depth)
        return self._candidate(face, schedule._replace(tiles=tiles, depth=step, panel=panel))

    def _candidate(self, face: Face, schedule: Schedule) -> Candidate:
        steps = count(self.space, face.tiles) * (count(self.depth, schedule.depth) + face.epilogue.chunks - 1)
        return Candidate(schedule, steps, self._cycles(face, schedule))

    # What fits.

    def _faces(self, tiles: Sizes) -> list[Face]:
        """Make a tile's faces: with the fewest chunks that fit, and with those that end soonest."""
        target, vector = self.target, self.target.vector.tier
        if self.direct or self.copies == 1:
            return [self._face(tiles, tiles)]
        groups = self.row_axes, self.column_axes
        axes = [axis for group in groups for axis in [each for each in group if tiles[each] > 1][:1]]
        ways = epilogues(self, tiles, axes, self.total, min(count(self.space, tiles), target.cores))
        room = target.tiers[vector].capacity // (2 if vector in self.ends else 1)  # the operands may need it too
        fitting = [each for each in ways if each.bytes <= room]
        chosen = (min(fitting, key=attrgetter(key)).chunk for key in ("chunks", "tail") if fitting)
        return [self._face(tiles, chunk or tiles) for chunk in dict.fromkeys(chosen)] or [self._face(tiles, tiles)]

    def _face(self, tiles: Sizes, chunk: Sizes) -> Face:
        vector, cores = self.target.vector.tier, min(count(self.space, tiles), self.target.cores)
        total = self.room(self.op.result.type.dtype, tiles, self.total)
        if self.direct:
            epilogue = Epilogue((), 1, 0, 0, False, (self.store(tiles, self.total, cores),))
        else:
            epilogue = in_chunks(self, tiles, chunk, self.total, cores)
        free = dict(self.capacities)
        free[vector] -= epilogue.bytes
        if self.total != vector or epilogue.chunk:
            free[self.total] -= total
        cut = {axis for axis, size in enumerate(self.nest.space) if size != tiles[axis]}
        moving = cut.difference(self.column_axes), cut.difference(self.row_axes)
        rows, columns = len(self.batch), len(self.batch + self.rows)
        return Face(tiles[:rows], tiles[rows:columns], tiles[columns:], epilogue, free, moving)

    def _fits(self, face: Face, schedule: Schedule) -> bool:
        free = face.free.copy()
        for side in (0, 1):
            step, panel = face.operand(side, schedule.depth), face.operand(side, schedule.panel)
            for tier, size in self.needs(
                side, step, panel, side in schedule.patches, self._stays(face, schedule, side)
            ):
                free[tier] -= size
        return min(free.values()) >= 0

    def _needs(self, side: int, step: Sizes, panel: Sizes, is_patch: bool, stays: bool) -> list[tuple[str, int]]:
        """List the bytes that an operand takes in each tier of its route: a step in the last, and panels before it."""
        dtype, (*before, last) = self.dtypes[side], self.routes[side]
        held = self.patch(side, panel)[0] if is_patch else panel
        panels = [(tier, (1 if stays else self.copies) * self.room(dtype, held, tier)) for tier in before]
        return [*panels, (last, self.copies * self.room(dtype, step if before else held, last))]

    def _stays(self, face: Face, schedule: Schedule, side: int) -> bool:
        """Tell whether an operand's panel serves several tiles of the result."""
        moving = face.moving[side]
        return schedule.panel == self.depth and moving.isdisjoint(schedule.inner) and bool(schedule.inner or not moving)

    def _with_depth(self, face: Face) -> Iterator[Candidate]:
        ones = (1,) * len(self.depth)
        plain = Schedule(face.tiles, ones, ones, chunk=face.epilogue.chunk)
        if not self._fits(face, plain):
            return
        for schedule in (*self._in_panels(face, plain), *self._in_patches(face, plain)):
            # A panel of the whole depth can stay while the other operand's tiles go by.
            reusing = [self.row_axes, self.column_axes] if schedule.panel == self.depth and self.copies > 1 else []
            for each in (schedule, *(schedule._replace(inner=inner) for inner in reusing)):
                if self._fits(face, each):
                    yield self._candidate(face, each)

    def _steps_within(self, face: Face, depth: Sizes) -> Sequence[Sizes]:
        most = min(math.prod(depth), self.target.tiers[self.ends[0]].capacity // math.prod(face.batch + face.rows))
        return tiles_within(depth, max(1, most), self.block)

    def _in_panels(self, face: Face, plain: Schedule) -> list[Schedule]:
        steps = self._steps_within(face, self.depth)
        step = next(each for each in steps if self._fits(face, plain._replace(depth=each, panel=each)))
        panels = [step]
        if self.copies > 1 and all(len(route) > 1 for route in self.routes):
            panels += [*(self._panel(step, times) for times in STEPS_A_PANEL), self.depth]
        return [plain._replace(depth=step, panel=panel) for panel in dict.fromkeys(panels)]

    def _panel(self, step: Sizes, times: int) -> Sizes:
        """Take several steps along the innermost contracted axis that one step does not cover."""
        axis = max((k for k, size in enumerate(step) if size < self.depth[k]), default=None)
        return tuple(min(self.depth[k], size * times) if k == axis else size for k, size in enumerate(step))

    # Windows that overlap.

    def _windowed(self) -> tuple[int, set[int]] | None:
        """Find an operand whose windows overlap, and the contracted axes that run within a window."""
        for side, first in enumerate((len(self.batch + self.rows), len(self.batch))):
            name = self.op.operands[side]
            shape = self.typical(self.kernel.types[name].shape)
            if any(has(op, Trait.INDEXED) for op in self.source_of(name)[1]):
                continue
            index = self.index_of(name, shape)[1]
            patch = patch_of(index, shape)
            if patch is not None and math.prod(evaluate(patch.shape, {})) < math.prod(shape):
                walked = Counter(axis for axis, step in index.walks if step != 0)
                walks = index.walks[first : first + len(self.depth)]
                return side, {k for k, (axis, step) in enumerate(walks) if step != 0 and walked[axis] > 1}
        return None

    def _in_patches(self, face: Face, plain: Schedule) -> Iterator[Schedule]:
        if self.windowed is None:
            return
        side, within = self.windowed
        channels = [size for k, size in enumerate(self.depth) if k not in within]
        for cut in dict.fromkeys(tile_within(channels, -(-math.prod(channels) // n), self.block) for n in PATCH_PANELS):
            sizes = iter(cut)
            panel = tuple(size if k in within else next(sizes) for k, size in enumerate(self.depth))
            steps = self._steps_within(face, panel) if len(self.routes[side]) > 1 else [panel]
            schedules = (plain._replace(depth=step, panel=panel, patches=(side,)) for step in steps)
            if fitting := next((each for each in schedules if self._fits(face, each)), None):
                yield fitting

    def _patch(self, side: int, panel: Sizes) -> tuple[Sizes, int]:
        """Find the shape of a panel's patch, and in how many runs it is read."""
        tensor, index = self.index_of(self.op.operands[side], panel)
        patch = patch_of(index, panel)
        assert patch is not None
        shape = evaluate(patch.shape, {})
        return shape, self.runs(tensor, Index(index.offset, tuple(enumerate(patch.steps))), shape)

    # What it costs.

    def _multiply(self, face: Face, step: Sizes) -> float:
        """Estimate the cycles for one tile of the result."""
        target, steps = self.target, count(self.depth, step)
        if not isinstance(self.unit, Cube):
            one = vector_cycles(self.op, self.dtypes, math.prod(face.tiles + step), target)
            return steps * (one + target.latency.other)
        block = self.block
        rows, columns, depth = (size + -size % block for size in map(math.prod, (face.rows, face.columns, step)))
        layer = math.prod(face.batch) * rows * columns / (self.unit.rate(*self.dtypes) or 1)
        return steps * (layer * depth + target.latency.other) + (layer * block / 8 if steps > 1 else 0)

    def _load_of(self, face: Face, schedule: Schedule, side: int, cores: int) -> float:
        panel, tier = face.operand(side, schedule.panel), self.routes[side][0]
        if side not in schedule.patches:
            return self.load(self.op.operands[side], panel, tier, cores)
        shape, runs = self.patch(side, panel)
        return self.move(self.dtypes[side], shape, self.memories[side], tier, cores, runs)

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
        for side, route in enumerate(self.routes):
            reused = 1 if not self._stays(face, schedule, side) else inside if face.moving[side] else trips
            first += (one := self._load_of(face, schedule, side, cores))
            load += one * panels / reused
            feed += steps * self.move(self.dtypes[side], face.operand(side, schedule.depth), route[0], route[-1], cores)
        multiply = self._multiply(face, schedule.depth)
        room_for_two = 2 * self.room(self.op.result.type.dtype, tiles, self.total) <= target.tiers[self.total].capacity
        stalled = 0 if room_for_two else epilogue.tail if epilogue.chunk else epilogue.stages[0]
        if epilogue.holds_up_loads:
            stalled = epilogue.tail + load / panels
        steady = max(max(multiply, feed) + stalled, load + epilogue.load, *epilogue.stages)
        # The last panel is multiplied only once it is there.
        early_loads = 0 if epilogue.holds_up_loads else epilogue.load
        last = max(multiply, feed, load - first + max(max(multiply, feed) / panels, early_loads))
        return first + feed / steps + (trips - 1) * steady + last + epilogue.tail
