"""What is known of a module's dynamic dimensions: the range of each, and which of them count a batch."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tilegate.errors import Rejected
from tilegate.ir.nodes import Dim, Guard, Module, Shape
from tilegate.ir.sizes import Interval, Size, symbol, terms_of

T = TypeVar("T")


class Range(NamedTuple):
    """The sizes from `low` to `high`, both included. With no `high`, there is no end."""

    low: int = 0
    high: int | None = None

    def __str__(self) -> str:
        return f"{self.low}..{'' if self.high is None else self.high}"

    @property
    def interval(self) -> Interval:
        return self.low, math.inf if self.high is None else self.high

    def nearest(self, size: int) -> int:
        return max(self.low, size if self.high is None else min(size, self.high))

    def within(self, other: "Range") -> "Range":
        highs = [high for high in (self.high, other.high) if high is not None]
        return Range(max(self.low, other.low), min(highs, default=None))


def by_name(dims: Sequence[Dim], by_label: Mapping[str, T]) -> dict[str, T]:
    """Key by each dimension's name what the user has said of it. Raises `Rejected` for one that is not among these."""
    names = {dim.name: dim.name for dim in dims} | {dim.label: dim.name for dim in dims}
    if unknown := [label for label in by_label if label not in names]:
        listing = ", ".join(repr(dim.label) for dim in dims) or "none"
        raise Rejected(f"The graph has no dynamic dimension {unknown[0]!r}. Those that it has are: {listing}.")
    return {names[label]: value for label, value in by_label.items()}


def ranges_of(module: Module) -> dict[str, Range]:
    """Read each dimension's range off the guards that are linear in it alone."""
    ranges = {dim.name: Range() for dim in module.dims}
    for slack in (slack for guard in module.guards for slack in slacks_of(guard)):
        terms = dict(terms_of(slack))
        constant = terms.pop((), 0)
        match list(terms.items()):
            case [((atom,), factor)] if atom.text in ranges:
                found = Range(low=-(constant // factor)) if factor > 0 else Range(high=constant // -factor)
                ranges[atom.text] = ranges[atom.text].within(found)
    return ranges


def is_a_range(guard: Guard) -> bool:
    """Tell whether a guard only bounds one dimension."""
    atoms = [atom for monomial in terms_of(guard.right - guard.left) for atom in monomial]
    return len(atoms) == 1 and atoms[0].kind == "name"


def slacks_of(guard: Guard) -> tuple[Size, ...]:
    """List the sizes that are all at least 0 just where a guard holds."""
    slack = guard.right - guard.left
    return (slack, -slack) if guard.relation == "==" else (slack,)


def bounded(module: Module, ranges: Mapping[str, Range]) -> Module:
    """Add the guards that make a module refuse sizes outside these ranges, which are by the dimensions' names."""
    guards, known = list(module.guards), ranges_of(module)
    for dim in (dim for dim in module.dims if dim.name in ranges):
        wanted, size = ranges[dim.name], symbol(dim.name)
        reason = f"for the range {dim.label}={wanted}"
        if wanted.low > known[dim.name].low:
            guards.append(Guard(wanted.low, "<=", size, reason))
        if wanted.high is not None and wanted.high < known[dim.name].interval[1]:
            guards.append(Guard(size, "<=", wanted.high, reason))
    return module if len(guards) == len(module.guards) else replace(module, guards=tuple(guards))


def is_batch(dim: Dim, input_shapes: Iterable[Shape]) -> bool:
    """Guess whether a dimension counts a batch: by its label, or because it only ever comes first."""
    size, label = symbol(dim.name), dim.label.lower()
    leads = all(len(shape) > 1 and size not in shape[1:] for shape in input_shapes if size in shape)
    return "batch" in label or (leads and not re.search("seq|len|time", label))
