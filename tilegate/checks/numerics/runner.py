"""Runs one step of a dataflow at a time, on any values of its operands."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tilegate.checks.numerics.steps import Step
from tilegate.ir import Function, Module, Op, Region, Value
from tilegate.ir.sizes import Bindings, names_in
from tilegate.ops import Trap
from tilegate.runtimes.host import run_on_host
from tilegate.simulator import ExecutionError, Interpreter, Mode, Observer
from tilegate.simulator.errors import diagnosed
from tilegate.simulator.functional.semantic_hash import semantic_hash
from tilegate.simulator.functional.semantics import widen
from tilegate.simulator.stream.unrolling import sizes_used
from tilegate.targets import Target


class StepRunner:
    """Serves one module, and remembers what it has worked out about it."""

    def __init__(self, module: Module, target: Target, float64: bool = False, observer: Observer | None = None) -> None:
        self.module, self.target, self.is_native = module, target, not float64
        self._interpreter = Interpreter(module, target, run_on_host, Mode(float64, by_reference=True), observer)
        self._live: dict[Region, list[Op]] = {}
        self._size_names: dict[Op | Function, list[str]] = {}
        self._codes: dict[Function, str] = {}

    @cached_property
    def in_float64(self) -> "StepRunner":
        return StepRunner(self.module, self.target, float64=True)

    def watched(self, observer: Observer) -> "StepRunner":
        return StepRunner(self.module, self.target, not self.is_native, observer)

    def typed(self, value: Any) -> Any:
        """Return a value in the type that this runner holds it in."""
        return value if self.is_native else widen(value)

    def run(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        """Return a step's results. Raises `ExecutionError`."""
        try:
            results = self._results(step, list(operands))
            for value, result in zip(step.results, results, strict=True):
                self._interpreter.require_declared(value, result, step.sizes)
        except Exception as problem:
            error = diagnosed(problem, step.function, step.op, operands, step.sizes)
            if isinstance(error, ExecutionError) and step.kernel is not None and error.op is not step.op:
                error.called_from(step.op)
            raise error from None
        return results

    def require_declared(self, function: Function, op: Op, value: Value, result: Any, sizes: Bindings) -> None:
        """Raise `ExecutionError` unless one of an op's results has the type that it is declared to have."""
        try:
            self._interpreter.require_declared(value, result, sizes)
        except Trap as trap:
            raise ExecutionError(trap, function, op) from None

    def live_ops(self, region: Region) -> list[Op]:
        """List the ops that the region's results need. Once tensors have addresses, any op can bear on another."""
        if self.module.has("allocated"):
            return list(region.ops)
        if region not in self._live:
            needed, live = set(region.yields), []
            for op in reversed(region.ops):
                if not op.results or any(value.name in needed for value in op.results):
                    live.append(op)
                    needed.update(op.reads)
            self._live[region] = live[::-1]
        return self._live[region]

    def bound_sizes(self, user: Op | Function, sizes: Bindings) -> tuple[int | None, ...]:
        """Return the values of the sizes that an op or a tiled kernel depends on."""
        if user not in self._size_names:
            if isinstance(user, Function):
                self._size_names[user] = sizes_used.compute(user.canonical)
            else:
                self._size_names[user] = sorted(names_in(tuple(user.attrs.values())))
        return tuple(map(sizes.get, self._size_names[user]))

    def code(self, kernel: Function) -> str:
        if kernel not in self._codes:
            self._codes[kernel] = semantic_hash(kernel)
        return self._codes[kernel]

    def _results(self, step: Step, operands: list[Any]) -> list[Any]:
        interpreter = self._interpreter
        if step.kernel is not None:
            return interpreter.launch(step.function, step.op, step.kernel, operands, step.sizes)
        if step.op.kind == "if":
            return operands[1:]
        if step.op.kind == "loop":
            return [interpreter.stack(step.function, step.op, step.results[0], operands, step.sizes)]
        return interpreter.leaf(step.function, step.op, operands, step.sizes)
