"""What the search needs of a graph, whatever its form."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Protocol, Self

from tilegate.frontends.source import Arrays


class TestCase(Protocol):
    """A graph with one input set. Its nodes are numbered in an order in which they can run."""

    inputs: Arrays
    expected: Arrays

    @property
    def graph(self) -> object:
        """As `tilegate.check` takes it."""

    @property
    def nodes(self) -> list[Collection[str]]:
        """For each, the names that a finding's origin knows it by."""

    def keeping(self, nodes: Collection[int]) -> Self | None:
        """Keep only these nodes. What they read of the others becomes an input, with the value that it had."""

    def simpler(self) -> Iterator[Self]:
        """Yield variants that are smaller in some other way, the boldest first."""

    def self_contained(self) -> Self | None:
        """Move the inputs' values into the graph, or return None if its form cannot hold them."""

    def save(self, path: Path) -> None: ...


def smaller_sizes(size: int) -> list[int]:
    return sorted({each for each in (1, 2, size // 2) if 0 < each < size})
