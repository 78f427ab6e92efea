"""The parts of a dataflow: steps, the terms that they make, and classes of terms that count as equal."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from tilegate.checks.registry import node_names
from tilegate.ir import Function, Op, Value
from tilegate.ir.dtypes import Array
from tilegate.ir.rewrite import fill_slots
from tilegate.ir.sizes import Bindings
from tilegate.ops import Trait, has


@dataclass(eq=False, slots=True)
class Deferred:
    """A value that is computed only if something reads it. Its step is known to run, and to give this type."""

    compute: Callable[[], Any]
    like: Array
    depth: int = 1  # how many steps in a row that may take


@dataclass(eq=False, slots=True)
class Equivalence:
    """Terms that were found to be the same, in one module or in several. Their readers are all given `value`."""

    held: Any
    digest: str | None = None  # of the term that first had the value
    sample: Array | None = None  # a few of its elements, once something has been matched against it

    @property
    def value(self) -> Any:
        return _value(self.held)

    @property
    def like(self) -> Any:
        return _like(self.held)


@dataclass(eq=False, slots=True)
class Term:
    """An input, or one result of one step."""

    step: Step | None
    index: int
    name: str
    held: Any
    equivalence: Equivalence
    from_inputs: bool  # it depends on the values of inputs, and not only on weights and sizes
    assumed: bool = False  # its step was not run, since another call of the same kernel stands for it
    digest: str | None = None  # of how `own` was made, if the cache is on

    @property
    def own(self) -> Any:
        """What its step gave, which may differ from its class's value by rounding."""
        return _value(self.held)

    @property
    def like(self) -> Any:
        """A value of its type, which costs nothing to get."""
        return _like(self.held)

    @property
    def value(self) -> Any:
        return self.equivalence.value

    @property
    def made_by(self) -> Step:
        assert self.step is not None
        return self.step


@dataclass(eq=False, slots=True)
class Step:
    """One execution of a primitive, a host op or a tiled kernel."""

    number: int
    key: tuple[Hashable, ...]  # what it computes, and then its operands' classes
    function: Function
    op: Op
    results: tuple[Value, ...]
    operands: tuple[Term, ...]
    sizes: Bindings
    calls: Sequence[Op]  # those that led here, the innermost first
    kernel: Function | None

    @property
    def classes(self) -> tuple[Equivalence, ...]:
        """Those that its operands had when it was made."""
        return cast(tuple[Equivalence, ...], self.key[1:])

    @property
    def held(self) -> list[Any]:
        return [each.held for each in self.classes]

    @property
    def origin(self) -> tuple[str, ...]:
        return self.origin_of(self.op.origin)

    @property
    def is_arithmetic(self) -> bool:
        return has(self.op, Trait.COMPUTE) and bool(self.operands) and self.op.kind not in ("cast", "identity")

    def origin_of(self, origin: Sequence[str | int]) -> tuple[str, ...]:
        """Name the submitted nodes behind an origin in this step's function."""
        for call in self.calls:
            origin = fill_slots(origin, call.origin)
        return tuple(node_names(origin))

    def term(
        self, index: int, held: Any, digest: str | None, equivalence: Equivalence | None = None, assumed: bool = False
    ) -> Term:
        """Make the term of one result. Unless it is given a class, it begins one."""
        name, from_inputs = self.results[index].name, any(operand.from_inputs for operand in self.operands)
        return Term(self, index, name, held, equivalence or Equivalence(held, digest), from_inputs, assumed, digest)


def _value(held: Any) -> Any:
    return held.compute() if type(held) is Deferred else held


def _like(held: Any) -> Any:
    return held.like if type(held) is Deferred else held
