"""The protocol of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tilegate.frontends.source import Arrays
from tilegate.options import Precision

Run = Callable[[Arrays], Arrays]  # from one input set to the outputs, by name


class NoAnswer(Exception):
    """A runtime cannot run this graph, or these inputs."""


class Unimplemented(NoAnswer):
    """The runtime lacks something that the graph uses, which is no fault of the graph's."""


class Runtime(ABC):
    """One implementation, with the graph that it is to run."""

    name: str
    precision: Precision | None = None  # the float type that it computes in, if not the graph's own

    @abstractmethod
    def load(self, inner: Sequence[str] = ()) -> AbstractContextManager[Run]:
        """Make the graph ready to run until the block ends. Loading and running raise `NoAnswer`.

        Each answer also holds those of the `inner` values that the runtime can show.
        """

    def with_draws(self, draws: Arrays) -> "Runtime":
        """Return a runtime that takes these values for the graph's random tensors, if it can be given them."""
        return self

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> Arrays:
        """Load the graph, run it once, and free it."""
        with self.load(inner) as run:
            return run(inputs)
