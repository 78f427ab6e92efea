"""What is to be proved, as the conditions on sizes under which it would be false."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from tilegate.ir import Op, Size
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.report import Finding

Clause: TypeAlias = tuple[Size, ...]  # it holds if any of these sizes is at least 0
Formula: TypeAlias = tuple[Clause, ...]  # it holds if every clause does
NEVER: Formula = ((),)


class Topic(StrEnum):
    """What a claim is about, as reports say it."""

    BOUNDS = "Copies stay inside their tensors"
    SHAPES = "Valid shapes fit and agree"
    STORES = "Each output element is stored"
    CORES = "Cores keep apart"
    CAPACITY = "Tiles stay inside their tiers"
    ALIGNMENT = "Tensors are aligned"
    ARENA = "Live tensors keep apart"
    FLAGS = "Flags order the pipes"


@dataclass(frozen=True)
class Breach:
    """How a claim fails, in words that read on from an op's label."""

    rule: str
    op: Op
    message: str


@dataclass(frozen=True)
class Claim:
    """It is proved if no sizes meet `breach`."""

    topic: Topic
    breach: Formula
    # Words the fault at sizes that meet the breach. Where that takes a closer look, it gives None, and a run decides.
    describe: Callable[[Bindings], Breach | None] = lambda sizes: None
    # If the smallest sizes that meet the breach show no fault after all, each of these is added to it in turn.
    narrowings: Sequence[Formula] = ()


def no_more(a: Size, b: Size) -> Size:
    """Return the size that is at least 0 just where `a <= b`."""
    return b - a


def below(a: Size, b: Size) -> Size:
    """Return the size that is at least 0 just where `a < b`."""
    return b - a - 1


def equal(a: Size, b: Size) -> Formula:
    return (no_more(a, b),), (no_more(b, a),)


def unequal(a: Size, b: Size) -> Clause:
    return below(a, b), below(b, a)


def all_of(sizes: Iterable[Size]) -> Formula:
    return tuple((size,) for size in sizes)


def is_met(formula: Formula, sizes: Bindings) -> bool:
    return all(any(value >= 0 for value in clause) for clause in evaluate(formula, sizes))


def from_sizes(finding: Finding, by_label: Bindings) -> Finding:
    """Add to a finding the smallest sizes that show it. Its message leaves out those that are 1, unless all are."""
    telling = {label: size for label, size in by_label.items() if size != 1} or by_label
    message = f"{finding.message} (from {', '.join(f'{label}={size}' for label, size in telling.items())})"
    return finding.model_copy(update={"message": message, "sizes": dict(by_label)})
