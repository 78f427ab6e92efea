"""One run of a module as a flat graph of steps, with every value kept.

Calls are expanded, branches chosen and loops unrolled. So an op inside a fused kernel, in a branch, or in the tenth
call of a shared function is a step like any other. Only a tiled kernel stays whole.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tilegate.cache import NO_CACHE, Cache
from tilegate.checks.numerics.keeping import Keeper, evict_spilled
from tilegate.checks.numerics.lineage import digest_of_step, digest_of_value
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.steps import Equivalence, Step, Term
from tilegate.frontends.source import Arrays
from tilegate.ir import Function, Op, Region, Value
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.simulator import bind
from tilegate.simulator.functional.control_flow import ControlFlow, Values
from tilegate.simulator.stream.unrolling import Launch


@dataclass(eq=False)
class Dataflow:
    runner: StepRunner
    sizes: Bindings
    cache: Cache = NO_CACHE
    inputs: dict[str, Term] = field(default_factory=dict)
    outputs: dict[str, Term] = field(default_factory=dict)
    named: dict[str, Term] = field(default_factory=dict)  # the values at the top of the entry function
    # Each step's results, by its key, in order.
    table: dict[tuple[Hashable, ...], tuple[Term, ...]] = field(default_factory=dict)
    hosted: dict[Op, tuple[Function, Step]] = field(default_factory=dict)  # equal host ops share a step
    launches: list[Launch] = field(default_factory=list)
    calls: list[tuple[Op, Bindings, list[Term]]] = field(default_factory=list)  # of tiled kernels, with their results
    _computing: set[tuple[str, ...]] = field(default_factory=set)
    _surveyed: int = 0

    @property
    def terms(self) -> Iterable[Term]:
        return (term for results in self.table.values() for term in results)

    def does_arithmetic(self, origin: tuple[str, ...]) -> bool:
        """Tell whether a node computes. A cast from any other is one that the graph's author asked for."""
        for terms in islice(self.table.values(), self._surveyed, None):
            if terms[0].made_by.is_arithmetic:
                self._computing.add(terms[0].made_by.origin)
        self._surveyed = len(self.table)
        return bool(origin) and origin in self._computing


class Evaluation(ControlFlow):
    """Builds a dataflow. Steps with equal keys are run once. A subclass can give a value another's class."""

    def __init__(self, runner: StepRunner, inputs: Arrays, cache: Cache = NO_CACHE) -> None:
        super().__init__(runner.module)
        self.runner, self.inputs = runner, inputs
        self.flow = Dataflow(runner, bind(runner.module, inputs), cache)
        self._calls: tuple[Op, ...] = ()
        self.keeper = Keeper(partial(_run, runner))
        self._read: set[Term] = set()

    def run(self) -> Dataflow:
        """Run the module. Raises `ExecutionError`."""
        main, flow = self.module.main, self.flow
        flow.inputs = {param.name: self.input(param.name) for param in main.body.params}
        with np.errstate(all="ignore"):
            results = self.region(main, main.body, dict(flow.inputs), flow.sizes)
        flow.outputs = dict(zip(self.module.output_names, results, strict=True))
        return flow

    def input(self, name: str) -> Term:
        value = self.inputs[name]
        digest = digest_of_value(value) if self.flow.cache.is_on else None
        return Term(None, 0, name, value, Equivalence(value, digest), from_inputs=True, digest=digest)

    def results(self, step: Step) -> tuple[Term, ...]:
        """Make the terms of a step whose key this run has not met."""
        return self.terms(step, self.keeper.results(step))

    def terms(self, step: Step, values: Sequence[Any]) -> tuple[Term, ...]:
        """Make a term, in a class of its own, of each of a step's results."""
        if not self.flow.cache.is_on:
            digests: Sequence[str | None] = [None] * len(values)
        elif step.op.kind == "host":  # which need not give the same twice
            digests = list(map(digest_of_value, values))
        else:
            made = digest_of_step(step)
            digests = [made and f"{made}/{index}" for index in range(len(values))]
        return tuple(step.term(index, *each) for index, each in enumerate(zip(values, digests, strict=True)))

    def bound(self, name: str, term: Term) -> Term:
        """Hear that an op at the top of the entry function has given a value its term. Return what readers get."""
        return term

    def unshared(self, term: Term) -> Term:
        """Return a term whose class may be changed: a copy, if steps have been run on the value that it has now."""
        return replace(term) if term in self._read else term

    def region(self, function: Function, region: Region, values: Values, sizes: Bindings) -> list[Any]:
        is_top = region is self.module.main.body
        for op in self.runner.live_ops(region):
            results = self.dispatch(function, op, [values[name] for name in op.operands], values, sizes)
            for value, result in zip(op.results, results, strict=True):
                values[value.name] = result
                if isinstance(result, Term) and op.kind in ("let", "call"):  # they pass on what another step made
                    self.runner.require_declared(function, op, value, result.like, sizes)
                if is_top and isinstance(result, Term):
                    values[value.name] = self.flow.named[value.name] = self.bound(value.name, result)
        return [values[name] for name in region.yields]

    def call(self, function: Function, op: Op, callee: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        if callee.primitive and self.module.has("tiled"):
            return self.launch(function, op, callee, arguments, sizes)
        outer, self._calls = self._calls, (op, *self._calls)
        try:
            return super().call(function, op, callee, arguments, sizes)
        finally:
            self._calls = outer

    def leaf(self, function: Function, op: Op, operands: list[Any], sizes: Bindings) -> list[Any]:
        if not op.results:
            self.flow.launches.append((op, sizes))
            return []
        work = op.work, self.runner.bound_sizes(op, sizes)
        terms = self._step(function, op, work, op.results, operands, sizes)
        if op.kind == "host":
            self.flow.hosted[op] = function, terms[0].made_by
        return terms

    def launch(self, function: Function, op: Op, kernel: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        self.flow.launches.append((op, sizes))
        work = self.runner.code(kernel), self.runner.bound_sizes(kernel, sizes)
        terms = self._step(function, op, work, op.results, arguments, sizes, kernel)
        self.flow.calls.append((op, sizes, terms))
        return terms

    def array(self, value: Any) -> Any:
        return value.value if isinstance(value, Term) else value

    def truth(self, function: Function, op: Op, condition: Any) -> bool:
        return bool(condition.value.item())

    def branch(self, function: Function, op: Op, condition: Any, values: Values, sizes: Bindings) -> list[Any]:
        """Pass each result through a step that also reads the condition, so that a wrong choice can be traced."""
        results = zip(op.results, super().branch(function, op, condition, values, sizes), strict=True)
        return [self._step(function, op, "if", (value,), [condition, term], sizes)[0] for value, term in results]

    def stack(self, function: Function, op: Op, result: Value, rows: Sequence[Any], sizes: Bindings) -> Any:
        work = "stack", result.type.dtype, evaluate(result.type.shape, sizes)
        return self._step(function, op, work, (result,), rows, sizes)[0]

    def _step(
        self,
        function: Function,
        op: Op,
        work: Hashable,
        results: tuple[Value, ...],
        operands: Sequence[Term],
        sizes: Bindings,
        kernel: Function | None = None,
    ) -> list[Any]:
        key = work, *[operand.equivalence for operand in operands]
        if (terms := self.flow.table.get(key)) is None:
            number = len(self.flow.table)
            self._read.update(operands)
            evict_spilled(number)
            step = Step(number, key, function, op, results, tuple(operands), sizes, self._calls, kernel)
            terms = self.flow.table[key] = self.results(step)
        return list(terms)


def _run(runner: StepRunner, step: Step) -> list[Any]:
    with np.errstate(all="ignore"):
        return runner.run(step, [each.value for each in step.classes])


def backward_slice(terms: Iterable[Term], is_cut: Callable[[Term], bool]) -> list[Term]:
    """List the terms that these are made from, themselves included, in order. Cut points and inputs are left out."""
    found: set[Term] = set()
    waiting = list(terms)
    while waiting:
        term = waiting.pop()
        if term not in found and term.step is not None and not is_cut(term):
            found.add(term)
            waiting += term.step.operands
    return sorted(found, key=lambda term: (term.made_by.number, term.index))
