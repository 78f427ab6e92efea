"""Walks graph-level functions: calls, branches and loops. A subclass says what a value is, and how an op makes one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any

from tilegate.ir import Function, Module, Op, Region, Value
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trap
from tilegate.simulator.errors import ExecutionError
from tilegate.simulator.functional.rehearsal import lasts
from tilegate.simulator.limits import MAX_LOOP_TRIPS, LoopBudget, unending

REHEARSED_AFTER = 2000  # trips; a loop that has taken so many may never end

Values = dict[str, Any]


class ControlFlow(ABC):
    def __init__(self, module: Module) -> None:
        self.module = module
        self._loop_budget: LoopBudget | None = None  # of the outermost loop that is running

    @abstractmethod
    def region(self, function: Function, region: Region, values: Values, sizes: Bindings) -> list[Any]:
        """Run a region's ops, each through `dispatch`, and return what it yields."""

    @abstractmethod
    def leaf(self, function: Function, op: Op, operands: list[Any], sizes: Bindings) -> list[Any]:
        """Return the results of a primitive, a host op or a barrier."""

    @abstractmethod
    def launch(self, function: Function, op: Op, kernel: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        """Return the results of a call of a tiled kernel."""

    @abstractmethod
    def truth(self, function: Function, op: Op, condition: Any) -> bool:
        """Read the condition of a branch or a loop."""

    @abstractmethod
    def stack(self, function: Function, op: Op, result: Value, rows: Sequence[Any], sizes: Bindings) -> Any:
        """Join what a loop's trips yielded for one of its results."""

    def array(self, value: Any) -> Any:
        """Return the array that a value stands for."""
        return value

    def dispatch(self, function: Function, op: Op, operands: list[Any], values: Values, sizes: Bindings) -> list[Any]:
        """Return any op's results. `values` holds what its regions capture."""
        match op.kind:
            case "let":
                return operands or [self.module.functions[str(op.callee)]]
            case "call":
                callee = operands.pop(0) if op.callee is None else self.module.functions[op.callee]
                return self.call(function, op, callee, operands, sizes)
            case "if":
                return self.branch(function, op, operands[0], values, sizes)
            case "loop":
                return self._loop(function, op, operands, values, sizes)
        return self.leaf(function, op, operands, sizes)

    def call(self, function: Function, op: Op, callee: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        try:
            if callee.primitive and self.module.has("tiled"):
                return self.launch(function, op, callee, arguments, sizes)
            values = dict(zip((param.name for param in callee.body.params), arguments, strict=True))
            return self.region(callee, callee.body, values, sizes)
        except ExecutionError as error:
            if error.op is not op:
                error.called_from(op)
            raise

    def branch(self, function: Function, op: Op, condition: Any, values: Values, sizes: Bindings) -> list[Any]:
        taken = op.regions[0 if self.truth(function, op, condition) else 1]
        return self.region(function, taken, {name: values[name] for name in taken.captures}, sizes)

    def _loop(self, function: Function, op: Op, carried: list[Any], values: Values, sizes: Bindings) -> list[Any]:
        outer = self._loop_budget
        self._loop_budget = budget = outer or LoopBudget()
        try:
            return self._trips(function, op, carried, values, sizes, budget)
        except Trap as trap:
            raise ExecutionError(trap, function, op) from None
        finally:
            self._loop_budget = outer

    def _trips(
        self, function: Function, op: Op, carried: list[Any], values: Values, sizes: Bindings, budget: LoopBudget
    ) -> list[Any]:
        cost = budget.enter(op, sizes)
        body, limit = op.regions[0], evaluate(op.attrs.get("trips"), sizes)
        captured = {name: values[name] for name in body.captures}
        stacked = op.results[len(carried) :]
        stacks: list[list[Any]] = [[] for _ in stacked]
        for trip in count() if limit is None else range(limit):
            if op.attrs.get("conditional") and not self.truth(function, op, carried[0]):
                break
            budget.begin_trip(op, trip, cost, limit)
            scope = captured | dict(zip((param.name for param in body.params), carried, strict=True))
            if trip == REHEARSED_AFTER and op.attrs.get("conditional") and budget.may_reach_the_limit(cost, limit):
                arrays = {name: self.array(value) for name, value in scope.items()}
                if lasts(function, op, arrays, sizes, range(trip, MAX_LOOP_TRIPS)):
                    raise unending()
            yields = self.region(function, body, scope, {**sizes, op.attrs["var"]: trip})
            carried = yields[: len(carried)]
            for rows, row in zip(stacks, yields[len(carried) :], strict=True):
                rows.append(row)
        return carried + [self.stack(function, op, *each, sizes) for each in zip(stacked, stacks, strict=True)]
