"""Runs a module on arrays: whole-tensor ops, and tiled kernels through the bytes of each tier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.ir import Function, Module, Op, Region, Type, Value
from tilegate.ir.dtypes import DTYPES, dtype_name, is_float, numpy_dtype
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trap
from tilegate.ops.elementwise import cast
from tilegate.simulator.errors import diagnosed
from tilegate.simulator.functional.control_flow import ControlFlow, Values
from tilegate.simulator.functional.kernel import Kernel, Observer
from tilegate.simulator.functional.memory import Memory, Packed, arena_bytes, poisoned, scratch_bytes
from tilegate.simulator.functional.semantics import Semantics, semantics, widen
from tilegate.targets import Target, builtin

# Runs a `host` op: from its serialised model and its operands to its results. It raises `Trap` if it cannot.
Host = Callable[[bytes, Sequence[Any]], list[Any]]


def no_host(model: bytes, operands: Sequence[Any]) -> list[Any]:
    raise RuntimeError("this interpreter was given no host")


@dataclass(frozen=True)
class Mode:
    """How an interpreter departs from running the program as it is written."""

    float64: bool = False  # every float is held in float64, and only a cast that narrows rounds
    by_reference: bool = False  # tensors pass between calls as arrays, whatever their addresses in the arena


class Interpreter(ControlFlow):
    def __init__(
        self,
        module: Module,
        target: Target | None = None,
        host: Host = no_host,
        mode: Mode | None = None,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(module)
        self.host, self.mode, self.observer = host, mode or Mode(), observer or Observer()
        target = target or builtin("default")
        self.memory = Memory(target, scratch_bytes(module, target))
        self.in_arena = module.has("allocated") and not self.mode.by_reference
        self._kernels: dict[str, Kernel] = {}
        self._semantics: dict[Op, Semantics] = {}

    def run(self, inputs: Mapping[str, Any], sizes: Bindings) -> list[Any]:
        """Return the entry function's results, on inputs that `bind` has accepted."""
        main = self.module.main
        if self.in_arena:
            self.memory.lay_out(arena_bytes(self.module, sizes))
        values = {param.name: self._typed(inputs[param.name]) for param in main.body.params}
        with np.errstate(all="ignore"):
            results = self.region(main, main.body, values, sizes)
        return [np.array(result, order="C") if isinstance(result, np.ndarray) else result for result in results]

    def run_op(self, function: Function, op: Op, values: Mapping[str, Any], sizes: Bindings) -> list[Any]:
        """Return one op's results, on given values of what it reads. An allocated module needs `by_reference`."""
        with np.errstate(all="ignore"):
            return self._op(function, op, {name: self._typed(values[name]) for name in op.reads}, sizes)

    def region(self, function: Function, region: Region, values: Values, sizes: Bindings) -> list[Any]:
        last_use = {name: op for op in region.ops for name in op.reads if name not in region.yields}
        for op in region.ops:
            results = self._op(function, op, values, sizes)
            values.update(zip((value.name for value in op.results), results, strict=True))
            for name in op.reads:
                if last_use.get(name) is op:
                    del values[name]
        yields = [self._current(function, name, values, sizes) for name in region.yields]
        # A loop's next trip may write where this one's row lies.
        return [self._detached(each) for each in yields] if region is not function.body else yields

    def leaf(self, function: Function, op: Op, operands: list[Any], sizes: Bindings) -> list[Any]:
        if op.kind == "barrier":
            if self.observer.launch:
                self.observer.launch(op, sizes)
            return []
        if op.kind == "host":
            return self._on_host(function, op, operands)
        if op not in self._semantics:
            self._semantics[op] = semantics(op, function.types, self.mode.float64)
        result = self._semantics[op](sizes, *operands)
        # numpy gives a view for a slice or a transpose, and the arena may reuse the operand's bytes.
        is_own = self._placed(op.result.type) or not any(self._placed(function.types[name]) for name in op.operands)
        return [result if is_own else self._detached(result)]

    def launch(self, function: Function, op: Op, kernel: Function, arguments: list[Any], sizes: Bindings) -> list[Any]:
        if kernel.name not in self._kernels:
            self._kernels[kernel.name] = Kernel(kernel, self.memory, self.mode.float64, self.observer)
        if self.observer.launch:
            self.observer.launch(op, sizes)
        types = [value.type for value in op.results]
        homes = [self.memory.tensor(type_, sizes) if self._placed(type_) else None for type_ in types]
        outputs = [
            home if isinstance(home, np.ndarray) else poisoned(evaluate(type_.shape, sizes), self._dtype(type_))
            for home, type_ in zip(homes, types, strict=True)
        ]
        self._kernels[kernel.name].run([np.asarray(x, order="C") for x in arguments], outputs, sizes)
        for home, output in zip(homes, outputs, strict=True):
            if isinstance(home, Packed):
                home[...] = output.reshape(-1)
        return outputs

    def truth(self, function: Function, op: Op, condition: Any) -> bool:
        return bool(condition.item())

    def stack(self, function: Function, op: Op, result: Value, rows: Sequence[Any], sizes: Bindings) -> Any:
        return np.stack(rows) if rows else np.empty(evaluate(result.type.shape, sizes), self._dtype(result.type))

    def _op(self, function: Function, op: Op, values: Values, sizes: Bindings) -> list[Any]:
        operands: list[Any] = []
        try:
            operands = [self._current(function, name, values, sizes) for name in op.operands]
            results = self.dispatch(function, op, operands, values, sizes)
            for value, result in zip(op.results, results, strict=True):
                self.require_declared(value, result, sizes)
            return results
        except Exception as problem:
            raise diagnosed(problem, function, op, operands, sizes) from None

    def require_declared(self, value: Value, result: Any, sizes: Bindings) -> None:
        """Raise a `Trap` unless the result has the value's type."""
        if value.type.dtype not in DTYPES:
            return
        dtype, shape = self._dtype(value.type), evaluate(value.type.shape, sizes)
        is_tensor = isinstance(result, np.ndarray)
        if not is_tensor or result.shape != shape or result.dtype != dtype:
            made = f"{dtype_name(result.dtype)}{list(result.shape)}" if is_tensor else "no tensor"
            raise Trap("result-has-its-type", f"makes {made}, but is declared to make {dtype}{list(shape)}")

    def _on_host(self, function: Function, op: Op, operands: list[Any]) -> list[Any]:
        dtypes = [function.types[name].dtype for name in op.operands]
        operands = [cast(x, dtype) if is_float(dtype) else x for x, dtype in zip(operands, dtypes, strict=True)]
        # The host may keep an operand inside a sequence, long after the arena has reused its bytes.
        results = self.host(op.attrs["model"].array.tobytes(), [self._detached(x) for x in operands])
        if len(results) != len(op.results):
            raise Trap("host-op-failed", f"gives {len(results)} results, and is declared to give {len(op.results)}")
        return [self._typed(result) for result in results]

    def _current(self, function: Function, name: str, values: Values, sizes: Bindings) -> Any:
        """Read a value. One with an address is whatever the arena holds there now."""
        type_ = function.types[name]
        if not self._placed(type_):
            return values[name]
        return np.asarray(self.memory.tensor(type_, sizes)).reshape(evaluate(type_.shape, sizes))

    def _placed(self, type_: Type) -> bool:
        return self.in_arena and type_.address is not None

    def _detached(self, value: Any) -> Any:
        return value.copy() if self.in_arena and isinstance(value, np.ndarray) else value

    def _typed(self, value: Any) -> Any:
        return widen(value) if self.mode.float64 else value

    def _dtype(self, type_: Type) -> np.dtype[Any]:
        return numpy_dtype("float64" if self.mode.float64 and is_float(type_.dtype) else type_.dtype)
