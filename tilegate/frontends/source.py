"""What the rest of tilegate needs from a submitted graph, whatever its format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from tilegate.ir import Module

if TYPE_CHECKING:
    from tilegate.frontends.inputs import Signature

Arrays = dict[str, Any]  # by name: arrays, and for the host also lists of them and None


@dataclass(frozen=True)
class Imported:
    """A graph in our IR, and how its tensors answer to the module's values."""

    module: Module
    nodes: int = 0  # how many the submitted graph has
    # The submitted graph's inner tensors, in its order, and the entry function's values that hold them.
    tensors: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # What the graph leaves open: tensors drawn at random, and those that may be in any order along an axis.
    random: Collection[str] = ()
    unordered: Mapping[str, int] = field(default_factory=dict)
    spectra: Collection[str] = ()  # Fourier transforms, which an FFT gets right only beside their largest elements
    has_branches: bool = False  # the module may lack them, where the import has chosen one and added a guard
    has_loops: bool = False  # of the kind that a witness may never finish


class Source(Protocol):
    """A graph that has been read and found sound."""

    @property
    def signature(self) -> Signature: ...

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        """Import for as many of these sets as can share a module, and always for the first. Raises `Rejected`."""
