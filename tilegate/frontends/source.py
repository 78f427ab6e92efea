"""What the rest of tilegate needs from a submitted graph, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tilegate.ir import Module
from tilegate.options import CheckOptions

Arrays = dict[str, Any]  # by name: arrays, and for the host also lists of them and None


@dataclass(frozen=True)
class Imported:
    module: Module
    nodes: int  # how many the submitted graph has
    # The submitted graph's inner tensors, in its order, and the entry function's values that hold them.
    tensors: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


class NoAnswer(Exception):
    """A witness cannot run this graph, or these inputs."""


@dataclass(frozen=True)
class Witness:
    """An implementation that shares no code with tilegate."""

    name: str
    # The outputs for each input set, and with them the inner tensors named. Frees all it loaded before it returns.
    run: Callable[[Sequence[Arrays], Sequence[str]], list[Arrays]]


class Source(Protocol):
    """A graph that has been read and found sound. Every method raises `Rejected` for what is the user's to mend."""

    @property
    def own_form(self) -> bool:
        """Whether it was IR already, so that a fault found in it is the input's and not the importer's."""

    def generate_inputs(self, options: CheckOptions, given: Sequence[Arrays]) -> list[Arrays]:
        """The input sets to add to those given: one if there are none, and the harsh ones if they are asked for."""

    def read_inputs(self, given: object) -> Arrays:
        """One input set, from a mapping, a file or a folder, checked against the graph's inputs."""

    def read_expected(self, given: object) -> Arrays:
        """Expected values for some or all of the graph's outputs."""

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        """A module that `bind` accepts for as many of these sets as can share one, and always for at least one."""

    def witnesses(self) -> list[Witness]:
        """The most trusted first. None, if the graph's results are random or no other tool reads its format."""
