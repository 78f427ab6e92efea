"""What passes between tilegate and a compiler's Python. None of it needs numpy, whose version may differ there."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Packed(NamedTuple):
    """A tensor, with its elements in row-major order."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


class Ref(NamedTuple):
    """A tensor of a listing, by its number."""

    number: int


class Call(NamedTuple):
    """One op of a listing. Its arguments are tensors, plain values, and lists of those."""

    op: str
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[tuple[Ref, str, tuple[int, ...]]]  # each with its dtype and shape
    node: str  # of the snapshot


@dataclass
class Listing:
    """A snapshot as a straight line of its compiler's ops, at fixed sizes. No op changes its operands."""

    inputs: dict[str, Ref] = field(default_factory=dict)
    constants: dict[Ref, Packed] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    nodes: dict[str, Ref] = field(default_factory=dict)  # the result of each node that makes one tensor
    outputs: dict[str, Ref] = field(default_factory=dict)


class Unsupported(Exception):
    """The request cannot be served here, which is no fault of the snapshot's."""
