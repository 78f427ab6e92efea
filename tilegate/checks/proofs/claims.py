"""What is to be proved, as the conditions on sizes under which it would be false."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tilegate.checks.registry import Rule
from tilegate.ir import Function, Op, Size
from tilegate.ir.sizes import Bindings, evaluate

Clause: TypeAlias = tuple[Size, ...]  # it holds if any of these sizes is at least 0
Formula: TypeAlias = tuple[Clause, ...]  # it holds if every clause does


@dataclass(frozen=True)
class Claim:
    """It is proved if no sizes meet `breach`."""

    rule: Rule
    function: Function
    op: Op
    breach: Formula
    # Words the fault at sizes that meet the breach. None if, on a closer look, they do not show one.
    describe: Callable[[Bindings], str | None]


def at_most(a: Size, b: Size) -> Size:
    """Return the size that is at least 0 just where `a <= b`."""
    return b - a


def below(a: Size, b: Size) -> Size:
    """Return the size that is at least 0 just where `a < b`."""
    return b - a - 1


def all_of(sizes: Iterable[Size]) -> Formula:
    return tuple((size,) for size in sizes)


def is_met(formula: Formula, sizes: Bindings) -> bool:
    return all(any(value >= 0 for value in clause) for clause in evaluate(formula, sizes))
