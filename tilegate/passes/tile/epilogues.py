"""Estimates what follows a matmul's tile, and chooses the chunks in which that goes through the vector unit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilegate.passes.tile.tile_sizes import Sizes, count
from tilegate.passes.tile.vector_search import VectorSearch

CHUNKS = (2, 4, 8, 16)


@dataclass(frozen=True)
class Epilogue:
    """For one whole tile: room in the vector unit's tier, and cycles on each of four pipes."""

    chunk: Sizes  # empty if the tile goes whole
    chunks: int
    bytes: int
    load: float
    holds_up_loads: bool  # its own wait for the matmul, and the next tile's are behind them on their pipe
    stages: tuple[float, ...]  # out of the accumulator, through the vector unit, and into the tensor

    @property
    def tail(self) -> float:
        """Its cycles with nothing else to overlap. Only its own chunks do."""
        busiest = max(self.stages)
        return max(busiest, self.load if self.holds_up_loads else 0) + (sum(self.stages) - busiest) / self.chunks


def epilogues(
    search: VectorSearch, tiles: Sizes, axes: Sequence[int], accumulator: str, cores: int
) -> Iterator[Epilogue]:
    """List the ways to finish a tile: whole, or in chunks along one of these axes."""
    yield in_chunks(search, tiles, tiles, accumulator, cores)
    for axis in axes:
        for size in dict.fromkeys(-(-tiles[axis] // times) for times in CHUNKS if tiles[axis] > 1):
            yield in_chunks(search, tiles, (*tiles[:axis], size, *tiles[axis + 1 :]), accumulator, cores)


def in_chunks(search: VectorSearch, tiles: Sizes, chunk: Sizes, accumulator: str, cores: int) -> Epilogue:
    matmul, vector = search.nest.matmul, search.target.vector.tier
    assert matmul is not None
    work, chunks = search.work(chunk, cores), count(tiles, chunk)
    # What does not change from chunk to chunk, such as a bias, is loaded once.
    loads = ((name, search.tile_of(name, chunk)) for name in search.nest.loads)
    once = sum(search.load(name, tile, vector, cores) for name, tile in loads if tile == search.tile_of(name, tiles))
    drain = search.move(matmul.result.type.dtype, chunk, accumulator, vector, cores)
    stages = tuple(chunks * each for each in (drain, work.compute, work.store))
    load, holds_up_loads = once + chunks * (work.load - once), chunks > search.copies and work.load > once + 1
    return Epilogue(() if chunks == 1 else chunk, chunks, work.bytes, load, holds_up_loads, stages)
