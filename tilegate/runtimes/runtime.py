"""The protocol of a runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array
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
    is_under_test: bool = False  # it goes through the compiler that is being checked, so it cannot overrule our IR
    may_crash: bool = False  # it runs native code in this process

    @abstractmethod
    def load(self, inner: Sequence[str] = ()) -> AbstractContextManager[Run]:
        """Make the graph ready to run until the block ends. Loading and running raise `NoAnswer`.

        Each answer also holds those of the `inner` values that the runtime can show.
        """

    def warm_up(self) -> None:  # noqa: B027  (most need nothing)
        """Import what `load` needs, so that each forked copy of this process does not."""

    def steps(self, inputs: Arrays) -> Sequence[tuple[str, Array]]:
        """Run the graph, and return each value that it makes, in order, with the name of what made it."""
        raise Unimplemented("it shows no inner values")

    def with_draws(self, draws: Arrays) -> "Runtime":
        """Return a runtime that takes these values for the graph's random tensors, if it can be given them."""
        return self

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> Arrays:
        """Load the graph, run it once, and free it."""
        with self.load(inner) as run:
            return run(inputs)
