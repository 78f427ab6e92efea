"""Runs a module's graph-level functions: whole-tensor ops, calls and control flow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from tilegate.ir import Function, Module, Op, Region, Type, Value
from tilegate.ir.dtypes import DTYPES, dtype_name, is_float, numpy_dtype
from tilegate.ir.rewrite import fill_slots
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trap, host
from tilegate.ops.elementwise import cast
from tilegate.simulator.errors import PROGRAM_ERRORS, Stopped
from tilegate.simulator.functional.kernel import Kernel, StoreWatcher, Watcher
from tilegate.simulator.functional.memory import Memory, Packed, arena_bytes, poisoned, scratch_bytes
from tilegate.simulator.functional.semantics import meaning, widen
from tilegate.targets import Target, builtin

MAX_LOOP_TRIPS = 100_000

Values = dict[str, Any]


@dataclass
class Observer:
    """What a caller can ask to be shown during a run."""

    # After each op at the top of the entry function, with its results. It may swap them for equal arrays.
    value: Callable[[Op, list[Any]], None] | None = None
    # Before each kernel call and at each barrier, wherever they stand, with the sizes in force.
    launch: Callable[[Op, Bindings], None] | None = None
    # After each op inside a kernel, with its result.
    inside: Watcher | None = None
    # Each box of an output that a kernel stores, and the core that stores it.
    stored: StoreWatcher | None = None


class Interpreter:
    def __init__(
        self, module: Module, target: Target | None = None, wide: bool = False, observer: Observer | None = None
    ) -> None:
        self.module, self.wide, self.observer = module, wide, observer or Observer()
        self.memory = Memory(target or builtin("default"), scratch_bytes(module))
        self.kernels: dict[str, Kernel] = {}
        self.in_arena = False

    def run(self, inputs: Mapping[str, Any], sizes: Bindings) -> list[Any]:
        """The entry function's results, on inputs that `bind` has accepted."""
        main = self.module.main
        self.in_arena = self.module.has("allocated")
        if self.in_arena:
            self.memory.lay_out(arena_bytes(self.module, sizes))
        values = {param.name: self._typed(inputs[param.name]) for param in main.body.params}
        with np.errstate(all="ignore"):
            results = self._region(main, main.body, values, sizes)
        return [np.array(result, order="C") if isinstance(result, np.ndarray) else result for result in results]

    def run_op(self, function: Function, op: Op, values: Mapping[str, Any], sizes: Bindings) -> list[Any]:
        """One op's results, on given values of what it reads. They pass by reference, not through the arena."""
        self.in_arena = False
        with np.errstate(all="ignore"):
            return self._op(function, op, {name: self._typed(values[name]) for name in op.reads}, sizes)

    def _typed(self, value: Any) -> Any:
        return widen(value) if self.wide else value

    def _region(self, function: Function, region: Region, values: Values, sizes: Bindings) -> list[Any]:
        last_use = {name: op for op in region.ops for name in op.reads if name not in region.yields}
        watch = self.observer.value if region is self.module.main.body else None
        inside = self.observer.inside if function.primitive else None
        for op in region.ops:
            results = self._op(function, op, values, sizes)
            if watch:
                watch(op, results)
            values.update(zip((value.name for value in op.results), results, strict=True))
            if inside:
                inside(op, results[0])
            for name in op.reads:
                if last_use.get(name) is op:
                    del values[name]
        return [self._current(function, name, values, sizes) for name in region.yields]

    def _current(self, function: Function, name: str, values: Values, sizes: Bindings) -> Any:
        """A value with an address is whatever the arena holds there now."""
        return self._at(function.types[name], sizes) if self._placed(function.types[name]) else values[name]

    def _placed(self, type_: Type) -> bool:
        return self.in_arena and type_.address is not None

    def _at(self, type_: Type, sizes: Bindings) -> Any:
        return np.asarray(self.memory.tensor(type_, sizes)).reshape(evaluate(type_.shape, sizes))

    def _op(self, function: Function, op: Op, values: Values, sizes: Bindings) -> list[Any]:
        try:
            operands = [self._current(function, name, values, sizes) for name in op.operands]
            results = self._dispatch(function, op, operands, values, sizes)
            for value, result in zip(op.results, results, strict=True):
                self._require_declared(value, result, sizes)
            return results
        except PROGRAM_ERRORS as problem:
            raise Stopped(problem, function, op) from problem

    def _dispatch(self, function: Function, op: Op, operands: list[Any], values: Values, sizes: Bindings) -> list[Any]:
        match op.kind:
            case "let":
                return operands or [self.module.functions[op.attrs["callee"]]]
            case "call":
                callee = operands.pop(0) if op.callee is None else self.module.functions[op.callee]
                return self._call(op, callee, operands, sizes)
            case "if":
                branch = op.regions[0 if operands[0].item() else 1]
                return self._region(function, branch, {name: values[name] for name in branch.captures}, sizes)
            case "loop":
                return self._loop(function, op, operands, values, sizes)
            case "host":
                dtypes = [function.types[name].dtype for name in op.operands]
                operands = [cast(x, dtype) if is_float(dtype) else x for x, dtype in zip(operands, dtypes, strict=True)]
                # The host may keep an operand inside a sequence, long after the arena has reused its bytes.
                operands = [x.copy() if self.in_arena and isinstance(x, np.ndarray) else x for x in operands]
                return list(map(self._typed, host.run(op.attrs, operands)))
            case "barrier":
                if self.observer.launch:
                    self.observer.launch(op, sizes)
                return []
        return [meaning(op, function.types, self.wide)(sizes, *operands)]

    def _require_declared(self, value: Value, result: Any, sizes: Bindings) -> None:
        if value.type.dtype not in DTYPES:
            return
        dtype, shape = self._dtype(value.type), evaluate(value.type.shape, sizes)
        if result.shape != shape or result.dtype != dtype:
            made, declared = f"{dtype_name(result.dtype)}{list(result.shape)}", f"{dtype}{list(shape)}"
            raise Trap("result-has-its-type", f"makes {made}, but is declared to make {declared}")

    def _dtype(self, type_: Type) -> np.dtype[Any]:
        return numpy_dtype("float64" if self.wide and is_float(type_.dtype) else type_.dtype)

    def _call(self, op: Op, callee: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        try:
            if callee.primitive and self.module.has("tiled"):
                return self._launch(op, callee, arguments, sizes)
            values = dict(zip((param.name for param in callee.body.params), arguments, strict=True))
            return self._region(callee, callee.body, values, sizes)
        except Stopped as stopped:
            stopped.origin = fill_slots(stopped.origin, op.origin)
            raise

    def _launch(self, op: Op, callee: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        if callee.name not in self.kernels:
            self.kernels[callee.name] = Kernel(
                callee, self.memory, self.wide, self.observer.inside, self.observer.stored
            )
        if self.observer.launch:
            self.observer.launch(op, sizes)
        types = [value.type for value in op.results]
        homes = [self.memory.tensor(type_, sizes) if self._placed(type_) else None for type_ in types]
        outputs = [
            home if isinstance(home, np.ndarray) else poisoned(evaluate(type_.shape, sizes), self._dtype(type_))
            for home, type_ in zip(homes, types, strict=True)
        ]
        self.kernels[callee.name].run([np.asarray(x, order="C") for x in arguments], outputs, sizes)
        for home, output in zip(homes, outputs, strict=True):
            if isinstance(home, Packed):
                home[...] = output.reshape(-1)
        return outputs

    def _loop(self, function: Function, op: Op, carried: list[Any], values: Values, sizes: Bindings) -> list[Any]:
        body, limit = op.regions[0], evaluate(op.attrs.get("trips"), sizes)
        captured = {name: values[name] for name in body.captures}
        stacks = [value.type for value in op.results[len(carried) :]]
        stacked = [np.empty(evaluate(type_.shape, sizes), self._dtype(type_)) for type_ in stacks]
        for trip in count() if limit is None else range(limit):
            if op.attrs.get("conditional") and not carried[0].item():
                break
            if trip == MAX_LOOP_TRIPS:
                raise Trap("too-many-trips", f"has not ended within the limit of {MAX_LOOP_TRIPS:,} trips")
            scope = captured | dict(zip((param.name for param in body.params), carried, strict=True))
            yields: Sequence[Any] = self._region(function, body, scope, {**sizes, op.attrs["var"]: trip})
            carried = list(yields[: len(carried)])
            for stack, row in zip(stacked, yields[len(carried) :], strict=True):
                stack[trip] = row
        return carried + stacked
