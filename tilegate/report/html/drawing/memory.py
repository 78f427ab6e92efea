"""A tier as address against time."""

from typing import NamedTuple

from tilegate.report.details.records import Block, MemoryMap
from tilegate.report.html.drawing.axes import Scale

LEAST_SHARE = 0.25  # a tier that is emptier than this is magnified, or its buffers would be hairlines


class TierMap(NamedTuple):
    """One tier's buffers, with the scales to draw them on."""

    tier: str
    peak: int
    capacity: int | None
    time: Scale
    address: Scale
    blocks: list[Block]
    loops: list[tuple[int, int]]

    @property
    def magnified(self) -> bool:
        return self.capacity is None or self.address.high < self.capacity


def tier_maps(found: MemoryMap, peaks: dict[str, int], capacities: dict[str, int]) -> list[TierMap]:
    maps = []
    for tier in (tier for tier in dict.fromkeys([*capacities, *peaks]) if tier in peaks):
        peak, capacity = peaks[tier], capacities.get(tier)
        top = max(peak, capacity) if capacity and peak >= LEAST_SHARE * capacity else peak
        blocks = sorted(found.tiers[tier], key=lambda block: (block.blamed, block.born, block.start))
        maps.append(TierMap(tier, peak, capacity, Scale(0, found.ops), Scale(0, 1.1 * top), blocks, found.loops[:40]))
    return maps


def largest_first(found: MemoryMap) -> list[tuple[str, Block]]:
    """List the buffers of all tiers, each with its tier."""
    listed = [(tier, block) for tier, blocks in found.tiers.items() for block in blocks]
    return sorted(listed, key=lambda each: (each[1].start - each[1].end, each[1].born))
