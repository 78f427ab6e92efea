"""Ways to cut a nest, each with an estimate of its cycles. A dynamic size counts as its hint."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from tilegate.ir import Function, Op, Shape
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops.layout import dense_bytes, tile_layout
from tilegate.ops.units import on_cube, vector_cycles
from tilegate.passes.tile.nests import Nest, Schedule, groups_of
from tilegate.targets import DDR, Target

Sizes = tuple[int, ...]
STEPS_A_PANEL = 4  # enough to hide a DDR copy's latency, and few enough that the cube starts early


@dataclass(frozen=True)
class Candidate:
    schedule: Schedule
    steps: int  # how many tiles it takes
    cycles: float


@dataclass(frozen=True)
class VectorWork:
    """What the part of a nest outside its matmul needs, for one tile."""

    bytes: int
    load: float
    compute: float
    store: float


def carve(sizes: Sequence[int], budget: int, granule: int = 8) -> Sizes:
    """A tile of at most `budget` elements: whole in the last axes, and an even share of the next."""
    tiles = []
    for size in reversed(sizes):
        share = math.ceil(size / math.ceil(size / budget))
        rounded = share + -share % granule
        tiles.append(rounded if share < size and not tiles and rounded <= min(budget, size) else share)
        budget = budget // size if share == size else 1
    return tuple(reversed(tiles))


def ladder(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, … up to `most`."""
    return sorted({min(base << shift, most) for shift in range(most.bit_length()) for base in (1, 3)} | {most})


def count(sizes: Sequence[int], tiles: Sequence[int]) -> int:
    return math.prod(-(-size // tile) for size, tile in zip(sizes, tiles, strict=True))


class Search:
    """With `overlap`, there must be room for two of each buffer that passes between pipes."""

    def __init__(self, kernel: Function, nest: Nest, target: Target, hints: Bindings, overlap: bool) -> None:
        self.kernel, self.nest, self.target, self.hints = kernel, nest, target, hints
        self.space, self.copies = self._typical(nest.space), 2 if overlap else 1
        self.sweeps = sum(op.kind == "reduce" for op in nest.ops)
        self.last_read = {name: op for op in nest.ops for name in op.operands}

    def candidates(self) -> Iterator[Candidate]:
        return self._for_matmul(self.nest.matmul) if self.nest.matmul else self._for_vector()

    def smallest(self) -> Schedule:
        ones = (1,) * self.nest.matmul.attrs["contract"] if self.nest.matmul else ()
        return Schedule((1,) * len(self.space), ones, ones)

    def _typical(self, shape: Shape) -> Sizes:
        return tuple(max(1, size) for size in evaluate(shape, self.hints))

    def _bytes(self, dtype: str, tile: Sizes, tier: str) -> int:
        return tile_layout(dtype, tile, self.target.row_alignment(tier))[1]

    def _move(self, size: int, source: str, destination: str, cores: int) -> float:
        target, cycles = self.target, 0.0
        for tier in target.route(source, destination) or ():
            path = target.path(source, tier)
            assert path is not None
            shared = DDR in (source, tier)
            rate = min(path.bytes_per_cycle, target.ddr_bytes_per_cycle / cores) if shared else path.bytes_per_cycle
            cycles, source = cycles + size / rate + (target.latency.ddr if shared else target.latency.other), tier
        return cycles

    def _vector_work(self, tiles: Sizes, cores: int, sweeps: int = 1) -> VectorWork:
        nest, types, tier = self.nest, self.kernel.types, self.target.vector.tier

        def tile(name: str) -> Sizes:
            shape = types[name].shape
            return tuple(1 if size == 1 else n for size, n in zip(shape, tiles[len(tiles) - len(shape) :], strict=True))

        def room(name: str) -> int:
            return self._bytes(types[name].dtype, tile(name), tier)

        def moved(name: str) -> float:
            return self._move(dense_bytes(types[name].dtype, tile(name)), DDR, tier, cores)

        loads = [*nest.loads, *(op.result.name for op in nest.ops if op.kind == "gather")]
        passed = [*loads * sweeps, nest.root, *(op.result.name for op in nest.ops if op.kind == "matmul")]
        live: dict[str, int] = {}
        peak, compute = 0, 0.0
        for op in nest.ops:
            if op.kind in ("matmul", "gather"):
                continue
            if op.result.name not in passed:
                live[op.result.name] = room(op.result.name)
            peak = max(peak, sum(live.values()))
            live = {
                name: size for name, size in live.items() if self.last_read.get(name) is not op or not types[name].rank
            }
            elements = math.prod(tile(op.operands[0] if op.kind == "reduce" else op.result.name))
            dtypes = [types[name].dtype for name in (*op.operands, op.result.name)]
            compute += vector_cycles(op, dtypes, elements, self.target) + self.target.latency.other
        scans = 2 * room(nest.root) if nest.finish else 0
        size = peak + scans + self.copies * sum(map(room, dict.fromkeys(passed) if sweeps == 1 else passed))
        return VectorWork(size, sweeps * sum(map(moved, loads)), compute, moved(nest.root))

    def _for_vector(self) -> Iterator[Candidate]:
        nest, space, target = self.nest, self.space, self.target
        capacity = target.tiers[target.vector.tier].capacity
        rows_first = sorted(range(len(space)), key=lambda axis: axis in nest.swept)
        shapes = set()
        for budget in ladder(min(math.prod(space), capacity)):
            carved = dict(zip(rows_first, carve([space[axis] for axis in rows_first], budget), strict=True))
            shapes |= {carve(space, budget), tuple(carved[axis] for axis in range(len(space)))}
        for tiles in sorted(shapes):
            serial = count([space[axis] for axis in nest.swept], [tiles[axis] for axis in nest.swept])
            looped = any(nest.space[axis] != tiles[axis] for axis in nest.swept)
            trips = count(space, tiles) // serial
            cores = min(trips, target.cores) if nest.parallel else 1
            work = self._vector_work(tiles, cores, sweeps=self.sweeps + 1 if looped else 1)
            if work.bytes <= capacity:
                stages = work.load, work.compute, work.store
                cycles = (math.ceil(trips / cores) * serial - 1) * max(stages) + sum(stages)
                yield Candidate(Schedule(tiles), trips * serial, cycles)

    def _for_matmul(self, op: Op) -> Iterator[Candidate]:
        batches, rows, depth, columns = map(self._typical, groups_of(op, self.kernel))
        target, cube = self.target, on_cube(op, self.kernel.types, self.target)
        most = target.tiers[target.cube.accumulator if cube else target.vector.tier].capacity // 4

        def cuts(sizes: Sizes) -> list[Sizes]:
            return sorted({carve(sizes, budget, target.cube.block) for budget in ladder(min(math.prod(sizes), most))})

        pairs = [(m, n) for m, n in product(cuts(rows), cuts(columns)) if math.prod(m + n) <= most]
        # Slivers waste the cube, so they are tried only when nothing else fits.
        floor = min(target.cube.block, math.isqrt(most) // 2)
        broad = [
            (m, n)
            for m, n in pairs
            if 2 * math.prod(m) > min(floor, math.prod(rows)) and 2 * math.prod(n) > min(floor, math.prod(columns))
        ]
        for tried in (broad, pairs):
            found = False
            for m, n in tried:
                for b in cuts(batches) if (m, n) == (rows, columns) else [(1,) * len(batches)]:
                    for candidate in self._with_depth(op, cube, b, m, n, depth):
                        found = True
                        yield candidate
            if found:
                return

    def _with_depth(self, op: Op, cube: bool, b: Sizes, m: Sizes, n: Sizes, depth: Sizes) -> Iterator[Candidate]:
        target, vector, types = self.target, self.target.vector.tier, self.kernel.types
        left, right, total = (target.cube.left, target.cube.right, target.cube.accumulator) if cube else (vector,) * 3
        dtype, tiles = types[op.operands[0]].dtype, b + m + n
        cores = min(count(self.space, tiles), target.cores)
        work = self._vector_work(tiles, cores)
        direct = self.nest.root == op.result.name and total != vector  # stored without passing the vector unit
        fixed = Counter({vector: 0 if direct else work.bytes})
        fixed[total] += (result := self._bytes(op.result.type.dtype, tiles, total)) * (total != vector)
        stages = [[tier for tier in target.route(DDR, end) or () if tier != end] for end in (left, right)]

        def fits(step: Sizes, panel: Sizes) -> bool:
            used = fixed.copy()
            for end, before, tile, held in zip(
                (left, right), stages, (b + m + step, b + step + n), (b + m + panel, b + panel + n), strict=True
            ):
                used[end] += self.copies * self._bytes(dtype, tile, end)
                for tier in before:
                    used[tier] += self.copies * self._bytes(dtype, held, tier)
            return all(size <= target.tiers[tier].capacity for tier, size in used.items())

        most = min(
            math.prod(depth), target.tiers[left].capacity * 8 // (DTYPES[dtype].bits * math.prod(b + m) * self.copies)
        )
        budgets = ladder(max(1, most))[::-1]
        if any(size > target.tiers[tier].capacity for tier, size in fixed.items()):
            return
        step = next((k for budget in budgets if fits(k := carve(depth, budget, target.cube.block), k)), None)
        if step is None:
            return
        panels = [step]
        if self.copies > 1 and all(stages):
            panels += [_panel(depth, step, steps) for steps in (2, STEPS_A_PANEL)] + [depth]
        room_for_two = fixed[total] + result <= target.tiers[total].capacity or total == vector
        for panel in dict.fromkeys(panel for panel in panels if fits(step, panel)):
            axes = list(range(len(tiles)))
            reusing = [tuple(axes[len(b) : len(b + m)]), tuple(axes[len(b + m) :])] if panel == depth else []
            for inner in [(), *(reusing if self.copies > 1 else [])]:
                schedule = Schedule(tiles, step, panel, inner)
                cycles = self._matmul_cycles(op, cube, schedule, (b, m, n), depth, work, direct, room_for_two)
                yield Candidate(schedule, count(self.space + depth, tiles + step), cycles)

    def _matmul_cycles(
        self,
        op: Op,
        cube: bool,
        schedule: Schedule,
        groups: tuple[Sizes, ...],
        depth: Sizes,
        work: VectorWork,
        direct: bool,
        room_for_two: bool,
    ) -> float:
        target, (b, m, n), step, panel = self.target, groups, schedule.depth, schedule.panel
        dtype, tiles = self.kernel.types[op.operands[0]].dtype, schedule.tiles
        inside = count([self.space[axis] for axis in schedule.inner], [tiles[axis] for axis in schedule.inner])
        spread = count(self.space, tiles) // inside
        cores = min(spread, target.cores)
        trips, steps, panels = math.ceil(spread / cores) * inside, count(depth, step), count(depth, panel)
        if cube:
            block, rate = target.cube.block, target.cube.macs_per_cycle[dtype]
            rows, columns, deep = (math.prod(sizes) + -math.prod(sizes) % block for sizes in (m, n, step))
            face = math.prod(b) * rows * columns / rate
            multiply = steps * (face * deep + target.latency.other) + (face * block if steps > 1 else 0)
        else:
            multiply = steps * (vector_cycles(op, [dtype], math.prod(tiles + step), target) + target.latency.other)
        ends = (target.cube.left, target.cube.right) if cube else (target.vector.tier,) * 2
        first = load = feed = 0.0
        sides = (b + m, range(len(b + m))), (b + n, [*range(len(b)), *range(len(b + m), len(tiles))])
        for end, (side, axes) in zip(ends, sides, strict=True):
            near = (target.route(DDR, end) or (end,))[0]
            one = self._move(dense_bytes(dtype, side + panel), DDR, near, cores)
            moving = {axis for axis in axes if self.nest.space[axis] != tiles[axis]}
            reused = 1 if panels > 1 or moving & set(schedule.inner) else inside if moving else trips
            first, load = first + one, load + one * panels / reused
            feed += steps * self._move(dense_bytes(dtype, side + step), near, end, cores)
        total = target.cube.accumulator if cube else target.vector.tier
        drain = self._move(
            dense_bytes(op.result.type.dtype, tiles), total, DDR if direct else target.vector.tier, cores
        )
        tail = (drain,) if direct else (drain, work.compute, work.store)
        each = max(multiply + (0 if room_for_two else drain), load + work.load, feed, *tail)
        return first + feed / steps + trips * each + sum(tail)


def _panel(depth: Sizes, step: Sizes, steps: int) -> Sizes:
    """Several steps along the innermost contracted axis that one step does not cover."""
    axis = max((k for k in range(len(depth)) if step[k] < depth[k]), default=None)
    return tuple(min(depth[k], size * steps) if k == axis else size for k, size in enumerate(step))
