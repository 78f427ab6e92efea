"""Ways to cut attention: a tile of queries, a tile of keys, and the depth of a step of the first matmul."""

import math
from collections.abc import Iterator
from itertools import product

from tilegate.ir import Function, Op
from tilegate.ir.sizes import Bindings
from tilegate.ops.units import dtypes_of, macs, operand_tiers, result_tier, unit_or_default, vector_cycles
from tilegate.passes.attention import Attention
from tilegate.passes.tile.nests import Nest, Schedule, groups_of
from tilegate.passes.tile.tile_sizes import Sizes, budgets_up_to, clipped, count, tile_within
from tilegate.passes.tile.vector_search import Candidate, VectorSearch
from tilegate.targets import Cube, Target

GRANULE = 16
LIVE_TILES = 3  # of scores, in the vector unit's tier at once


class AttentionSearch(VectorSearch):
    """A schedule's depths are those of the second matmul, which is the keys, and then of the first."""

    def __init__(
        self, attention: Attention, kernel: Function, nest: Nest, target: Target, sizes: Bindings, overlap: bool
    ) -> None:
        super().__init__(kernel, nest, target, sizes, overlap)
        self.attention = attention
        self.batch, self.rows, (self.keys,), self.columns = map(self.typical, groups_of(attention.mix, kernel))
        [self.depth] = self.typical(groups_of(attention.scores, kernel)[2])
        # Without an online softmax, each reduction and then the second matmul make the scores anew.
        self.sweeps = 1 if nest.softmax else 1 + sum(op.kind == "reduce" for op in attention.between)

    def smallest(self) -> Schedule:
        return Schedule((1,) * len(self.space), (1, 1), (1, 1))

    def candidates(self) -> Iterator[Candidate]:
        def cuts(sizes: Sizes) -> list[Sizes]:
            return sorted({tile_within(sizes, budget, GRANULE) for budget in budgets_up_to(math.prod(sizes))})

        for rows, (keys,) in product(cuts(self.rows), cuts((self.keys,))):
            for columns, (depth,) in zip(*_halvings(self.columns, (self.depth,)), strict=True):
                schedule = Schedule((1,) * len(self.batch) + rows + columns, (keys, depth), (keys, depth))
                if self._fits(schedule):
                    yield self.estimate(schedule)
                    break

    def estimate(self, schedule: Schedule) -> Candidate:
        """A tile of keys goes from the cube to the vector unit and back, so only its loads overlap the last one."""
        tiles = clipped(schedule.tiles, self.space)
        keys, depth = clipped(schedule.depth, (self.keys, self.depth))
        trips, key_tiles = count(self.space, tiles), count((self.keys,), (keys,))
        cores, vector = min(trips, self.target.cores), self.target.vector.tier
        scores, mix = self.attention.scores, self.attention.mix
        face = (*tiles[: -len(self.columns) or None], keys)
        first = self._multiply(scores, face, depth, cores)
        second = self._multiply(mix, tiles, keys, cores)
        steps = count((self.depth,), (depth,))
        between = sum(self._elementwise(op, face) for op in self.attention.between)
        masks = sum(self.load(name, self.tile_of(name, face), vector, cores) for name in self.nest.score_loads)
        sweeps = self.sweeps if self.nest.softmax or self.nest.keys != keys else 1
        work = sweeps * (steps * first[1] + between) + second[1] + self._rescaling(tiles)
        loads = sweeps * (steps * first[0] + masks) + second[0]
        epilogue = self.work(tiles, cores)
        per_trip = key_tiles * max(work, loads) + epilogue.compute
        cycles = loads + math.ceil(trips / cores) * per_trip + epilogue.store
        return Candidate(Schedule(tiles, (keys, depth), (keys, depth)), trips * key_tiles * steps, cycles)

    def _operands(self, op: Op, face: Sizes, depth: int) -> tuple[Sizes, Sizes]:
        batch, split = op.attrs["batch"], self.kernel.types[op.operands[0]].rank - 1
        return (*face[:split], depth), (*face[:batch], depth, *face[split:])

    def _multiply(self, op: Op, face: Sizes, depth: int, cores: int) -> tuple[float, float]:
        """Estimate one step of a matmul: its loads, and all else that it takes on its way to the vector unit."""
        types, target, vector = self.kernel.types, self.target, self.target.vector.tier
        unit, dtypes = unit_or_default(op, types, target), dtypes_of(op, types)
        shapes, loads, work = self._operands(op, face, depth), 0.0, float(target.latency.other)
        for name, dtype, shape, tier in zip(
            op.operands, dtypes, shapes, operand_tiers(op, types, target) or (), strict=False
        ):
            if name == self.attention.mix.operands[0]:
                work += self.move(dtype, shape, vector, tier, cores)
            else:
                loads += self.load(name, shape, tier, cores)
        if isinstance(unit, Cube):
            work += macs(op.attrs, *shapes, unit.block) / (unit.rate(*dtypes[:2]) or 1)
        else:
            work += vector_cycles(op, dtypes, macs(op.attrs, *shapes), target)
        return loads, work + self.move(dtypes[-1], face, result_tier(op, types, target), vector, cores)

    def _elementwise(self, op: Op, face: Sizes) -> float:
        tile = self.tile_of(op.operands[0] if op.kind == "reduce" else op.result.name, face)
        dtypes = dtypes_of(op, self.kernel.types)
        return vector_cycles(op, dtypes, math.prod(tile), self.target) + self.target.latency.other

    def _rescaling(self, tiles: Sizes) -> float:
        one = vector_cycles(Op("mul"), [self.attention.mix.result.type.dtype], math.prod(tiles), self.target)
        return 2 * one + 8 * self.target.latency.other if self.nest.softmax else 0

    def _fits(self, schedule: Schedule) -> bool:
        """Rule out what plainly cannot. The planner lays out the others for real."""
        types, target, (keys, depth) = self.kernel.types, self.target, schedule.depth
        face, vector = (*schedule.tiles[: -len(self.columns) or None], keys), target.vector.tier
        scores, mix = self.attention.scores, self.attention.mix
        tiles = LIVE_TILES + self.copies * len(self.nest.score_loads)
        used = {vector: tiles * self.room(scores.result.type.dtype, face, vector) + self.work(schedule.tiles, 1).bytes}
        for op, shapes in (
            (scores, self._operands(scores, face, depth)),
            (mix, self._operands(mix, schedule.tiles, keys)),
        ):
            for name, shape, tier in zip(op.operands, shapes, operand_tiers(op, types, target) or (), strict=False):
                room = self.room(types[name].dtype, shape, tier)
                used[tier] = used.get(tier, 0) + room if tier == vector else max(used.get(tier, 0), room)
        return all(size <= target.tiers[tier].capacity for tier, size in used.items())


def _halvings(*groups: Sizes) -> list[list[Sizes]]:
    """Cut several groups of axes in step: whole, in halves, in quarters, and so on down to single elements."""
    rounds = range(max(map(math.prod, groups)).bit_length() + 1)
    return [[tile_within(sizes, max(1, math.prod(sizes) >> shift), GRANULE) for shift in rounds] for sizes in groups]
