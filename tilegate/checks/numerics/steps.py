"""The parts of a dataflow: steps, the terms that they make, and classes of terms that count as equal."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tilegate.checks.registry import node_names
from tilegate.ir import Function, Op, Value
from tilegate.ir.dtypes import Array
from tilegate.ir.rewrite import fill_slots
from tilegate.ir.sizes import Bindings
from tilegate.ops import Trait, has


@dataclass(eq=False, slots=True)
class Equivalence:
    """Terms that were found to be the same, in one module or in several. Their readers are all given `value`."""

    value: Any
    sample: Array | None = None  # a few of its elements, once something has been matched against it


@dataclass(eq=False, slots=True)
class Term:
    """An input, or one result of one step."""

    step: Step | None
    index: int
    name: str
    own: Any  # what its step gave, which may differ from its class's value by rounding
    equivalence: Equivalence
    from_inputs: bool  # it depends on the values of inputs, and not only on weights and sizes
    assumed: bool = False  # its step was not run, since another call of the same kernel stands for it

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

    def term(self, index: int, own: Any, equivalence: Equivalence | None = None, assumed: bool = False) -> Term:
        from_inputs = any(operand.from_inputs for operand in self.operands)
        return Term(self, index, self.results[index].name, own, equivalence or Equivalence(own), from_inputs, assumed)
