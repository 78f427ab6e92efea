"""Arithmetic on tile sizes."""

import math
from collections.abc import Sequence
from functools import lru_cache

Sizes = tuple[int, ...]


def tile_within(sizes: Sequence[int], budget: int, granule: int = 8) -> Sizes:
    """Choose a tile of at most `budget` elements: whole in the last axes, and an even share of the next."""
    tiles: list[int] = []
    for size in reversed(sizes):
        share = math.ceil(size / math.ceil(size / budget))
        rounded = share + -share % granule
        tiles.append(rounded if share < size and not tiles and rounded <= min(budget, size) else share)
        budget = budget // size if share == size else 1
    return tuple(reversed(tiles))


@lru_cache(maxsize=1024)
def budgets_up_to(most: int) -> Sizes:
    """List 1, 2, 3, 4, 6, 8, 12, … up to `most`."""
    return tuple(sorted({min(base << shift, most) for shift in range(most.bit_length()) for base in (1, 3)} | {most}))


@lru_cache(maxsize=1 << 12)
def tiles_within(sizes: Sizes, most: int, granule: int) -> tuple[Sizes, ...]:
    """List the tile for each budget up to `most`, the largest first."""
    return tuple(dict.fromkeys(tile_within(sizes, budget, granule) for budget in reversed(budgets_up_to(most))))


def count(sizes: Sequence[int], tiles: Sequence[int]) -> int:
    """Count how many tiles it takes to cover `sizes`."""
    return math.prod([-(-size // tile) for size, tile in zip(sizes, tiles, strict=True)])


def clipped(tiles: Sequence[int], sizes: Sequence[int]) -> Sizes:
    return tuple(map(min, tiles, sizes))
