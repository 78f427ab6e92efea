"""Ways to cut a nest for the vector unit, each with an estimate of its cycles. Sizes are one workload's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tilegate.ir import Function, Op, Shape
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trait, has
from tilegate.ops.layout import dense_bytes, tile_layout
from tilegate.ops.units import contiguous_runs, memory_of, vector_cycles
from tilegate.passes.indexing import STILL, Index
from tilegate.passes.tile.nests import Nest, Schedule
from tilegate.passes.tile.tile_sizes import Sizes, budgets_up_to, clipped, count, tile_within
from tilegate.targets import Target


@dataclass(frozen=True)
class Candidate:
    """A schedule, with what it is estimated to cost."""

    schedule: Schedule
    steps: int  # how many tiles it takes
    cycles: float


@dataclass(frozen=True)
class VectorWork:
    """What one tile needs, a matmul apart: room in the vector unit's tier, and cycles on each of three pipes."""

    bytes: int
    load: float
    compute: float
    store: float


class VectorSearch:
    """The schedules for a nest on the vector unit.

    With `overlap`, there must be room for two of each buffer that passes between pipes.
    """

    def __init__(self, kernel: Function, nest: Nest, target: Target, workload: Bindings, overlap: bool) -> None:
        self.kernel = kernel
        self.nest = nest
        self.target = target
        self.workload = workload
        self.space, self.copies = self.typical(nest.space), 2 if overlap else 1
        self.definitions = {op.result.name: op for op in kernel.body.ops}
        self.last_read = {name: op for op in nest.ops for name in op.operands}
        # Thousands of candidates are made of a few dozen tiles.
        self.room, self.move = cache(self._room), cache(self._move)
        self.load, self.store, self.work = cache(self._load), cache(self._store), cache(self._work)
        self.tile_of, self.compute, self.route = cache(self._tile_of), cache(self._compute), cache(target.route)

    def smallest(self) -> Schedule:
        return Schedule((1,) * len(self.space))

    def candidates(self) -> Iterator[Candidate]:
        capacity = self.target.tiers[self.target.vector.tier].capacity
        for tiles in self._shapes(capacity):
            candidate, room = self._costed(tiles)
            if room <= capacity:
                yield candidate

    def estimate(self, schedule: Schedule) -> Candidate:
        """Cost a schedule that was made for other sizes. Only the valid part of a tile takes time."""
        return self._costed(clipped(schedule.tiles, self.space))[0]

    def _costed(self, tiles: Sizes) -> tuple[Candidate, int]:
        nest, space = self.nest, self.space
        serial = count([space[axis] for axis in nest.swept], [tiles[axis] for axis in nest.swept])
        looped = any(nest.space[axis] != tiles[axis] for axis in nest.swept)
        trips = count(space, tiles) // serial
        cores = min(trips, self.target.cores) if nest.parallel else 1
        reductions = sum(op.kind == "reduce" for op in nest.ops)
        work = self.work(tiles, cores, sweeps=reductions + 1 if looped else 1)
        stages = work.load, work.compute, work.store
        cycles = (math.ceil(trips / cores) * serial - 1) * max(stages) + sum(stages)
        return Candidate(Schedule(tiles), trips * serial, cycles), work.bytes

    def _shapes(self, most: int) -> list[Sizes]:
        """List tiles that fill the last axes first, and tiles that fill the reduced axes first."""
        space, shapes = self.space, set()
        order = sorted(range(len(space)), key=lambda axis: axis in self.nest.swept)
        for budget in budgets_up_to(min(math.prod(space), most)):
            cut = dict(zip(order, tile_within([space[axis] for axis in order], budget), strict=True))
            shapes |= {tile_within(space, budget), tuple(cut[axis] for axis in range(len(space)))}
        return sorted(shapes)

    def typical(self, shape: Shape) -> Sizes:
        return tuple(max(1, size) for size in evaluate(shape, self.workload))

    def _room(self, dtype: str, tile: Sizes, tier: str) -> int:
        return tile_layout(dtype, tile, self.target.row_alignment(tier))[1]

    def _move(self, dtype: str, tile: Sizes, source: str, destination: str, cores: int, runs: int = 1) -> float:
        """Estimate a move's cycles, while this many cores share DDR."""
        target, size, cycles = self.target, dense_bytes(dtype, tile), 0.0
        for tier in self.route(source, destination) or ():
            path = target.path(source, tier)
            assert path is not None
            cycles += runs * path.cycles_per_run
            if target.off_chip in (source, tier):
                cycles += size / min(path.bytes_per_cycle, target.ddr_bytes_per_cycle / cores) + target.latency.ddr
            else:
                cycles += size / path.bytes_per_cycle + target.latency.other
            source, runs = tier, 1
        return cycles

    def source_of(self, name: str) -> tuple[str, list[Op]]:
        """Find the memory that a value is loaded from, and the movement ops on the way, the last first."""
        moves = []
        while (op := self.definitions.get(name)) is not None and has(op, Trait.MOVEMENT | Trait.INDEXED):
            moves.append(op)
            name = op.operands[0]
        return memory_of(self.kernel.types[name], self.target), moves

    def index_of(self, name: str, tile: Sizes) -> tuple[Shape, Index]:
        """Find the shape of the tensor that a tile of a value is read from, and how the tile walks that."""
        shape = self.kernel.types[name].shape
        index = Index((0,) * len(tile), tuple(STILL if size == 1 else (axis, 1) for axis, size in enumerate(tile)))
        for op in self.source_of(name)[1]:
            index = index.through(op, shape := self.kernel.types[op.operands[0]].shape)
        return shape, index

    def _load(self, name: str, tile: Sizes, tier: str, cores: int) -> float:
        """Estimate the cycles to bring a tile of a value on chip."""
        (memory, moves), types, runs = self.source_of(name), self.kernel.types, 1
        if self.target.pays_for_strides and not any(has(op, Trait.INDEXED) for op in moves):
            runs = self.runs(*self.index_of(name, tile), tile)
        return self.move(types[name].dtype, tile, memory, tier, cores, runs)

    def _store(self, tile: Sizes, tier: str, cores: int) -> float:
        """Estimate the cycles to write a tile of the kernel's result."""
        result = self.kernel.types[self.kernel.body.yields[0]]
        index = Index(self.nest.offset, tuple((axis, 1) for axis in self.nest.places))
        runs = self.runs(result.shape, index, tile) if self.target.pays_for_strides else 1
        return self.move(result.dtype, tile, tier, memory_of(result, self.target), cores, runs)

    def runs(self, tensor: Shape, index: Index, tile: Sizes) -> int:
        axes, steps = evaluate((index.attrs()["axes"], index.attrs()["steps"]), self.workload)
        return contiguous_runs(self.typical(tensor), axes, steps, tile)

    def _tile_of(self, name: str, tiles: Sizes) -> Sizes:
        shape = self.kernel.types[name].shape
        return tuple(1 if size == 1 else n for size, n in zip(shape, tiles[len(tiles) - len(shape) :], strict=True))

    def _compute(self, op: Op, elements: int) -> int:
        dtypes = [self.kernel.types[name].dtype for name in (*op.operands, op.result.name)]
        return vector_cycles(op, dtypes, elements, self.target) + self.target.latency.other

    def _work(self, tiles: Sizes, cores: int, sweeps: int = 1) -> VectorWork:
        nest, types, tier = self.nest, self.kernel.types, self.target.vector.tier

        def tile(name: str) -> Sizes:
            return self.tile_of(name, tiles)

        def room(name: str) -> int:
            return self.room(types[name].dtype, tile(name), tier)

        def moved(name: str) -> float:
            return self.load(name, tile(name), tier, cores)

        loads = [*nest.loads, *(op.result.name for op in nest.ops if op.kind == "gather")]
        passed = dict.fromkeys([*loads, nest.root, *(op.result.name for op in nest.ops if op.kind == "matmul")])
        live: dict[str, int] = {}
        peak, compute = 0, 0.0
        for op in (op for op in nest.ops if op.kind not in ("matmul", "gather")):
            if op.result.name not in passed:
                live[op.result.name] = room(op.result.name)
            peak = max(peak, sum(live.values()))
            for name in (name for name in op.operands if self.last_read[name] is op and types[name].rank):
                live.pop(name, None)
            compute += self.compute(op, math.prod(tile(op.operands[0] if op.kind == "reduce" else op.result.name)))
        buffered = sum(map(room, passed)) + (sweeps - 1) * sum(map(room, loads))  # each sweep loads into its own
        size = peak + self.copies * buffered + (2 * room(nest.root) if nest.finish else 0)
        return VectorWork(size, sweeps * sum(map(moved, loads)), compute, self.store(tile(nest.root), tier, cores))
