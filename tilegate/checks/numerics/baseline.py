"""One whole run of a module on one input set, with every value of the entry function kept."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilegate.checks.registry import reported
from tilegate.ir import Module, Op
from tilegate.ir.dtypes import is_float
from tilegate.ir.sizes import Bindings
from tilegate.ops import Trait, has
from tilegate.report import Finding
from tilegate.simulator import Interpreter
from tilegate.simulator.binding import bind, derive
from tilegate.simulator.functional.interpreter import Observer
from tilegate.targets import Target

IN_MEMORY_BYTES = 256 << 20  # kept values past this go to a mapped file

NOT_FINITE = reported(
    "values-stay-finite",
    "VALUE_NOT_FINITE",
    """This is the first op to make a NaN or an infinity from finite operands, as half precision does past 65,504.

    That may be meant, as in a mask. If not, scale the operands or compute in a wider type.""",
    "warning",
)


@dataclass(frozen=True)
class Case:
    index: int  # among the user's input sets
    inputs: dict[str, Any]
    dims: Bindings

    def sizes(self, module: Module) -> Bindings:
        named = all(dim.name in self.dims for dim in module.dims)  # another compiler may have its own names for them
        return derive(module, self.dims) if named else bind(module, self.inputs)


@dataclass
class Baseline:
    case: Case
    values: dict[str, Any]
    outputs: list[Any]
    launches: list[tuple[Op, Bindings]] = field(default_factory=list)
    # Tiling moves roundings. After it, `values` are only operands, and what a call makes of them is here, by its
    # result's name and its kernel's code.
    since: dict[tuple[str, str | None], Any] | None = None


def run_whole(module: Module, case: Case, target: Target, wide: bool = False, keeps: bool = True) -> Baseline:
    baseline, spill = Baseline(case, dict(case.inputs), []), _Spill()
    in_arena = module.has("allocated")

    def keep(op: Op, results: list[Any]) -> None:
        for index, value in enumerate(op.results):
            kept = results[index]
            if op.kind == "reshape" and in_arena:
                kept = baseline.values[op.operands[0]].reshape(kept.shape)
            elif isinstance(kept, np.ndarray) and op.kind != "const" and not has(op, Trait.MOVEMENT):
                kept = spill.keep(kept, copy=in_arena)
                results[index] = results[index] if in_arena else kept
            baseline.values[value.name] = kept

    observer = Observer(value=keep if keeps else None, launch=lambda op, sizes: baseline.launches.append((op, sizes)))
    baseline.outputs = Interpreter(module, target, wide, observer).run(case.inputs, case.sizes(module))
    return baseline


class _Spill:
    def __init__(self) -> None:
        self.held = 0

    def keep(self, array: Any, copy: bool) -> Any:
        self.held += array.nbytes
        if self.held <= IN_MEMORY_BYTES or array.nbytes < 1 << 20 or array.dtype.hasobject:
            return array.copy() if copy else array
        with tempfile.TemporaryFile() as file:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r")).view(array.dtype).reshape(array.shape)


def first_not_finite(module: Module, baseline: Baseline) -> Iterator[Finding]:
    """The first op to make a NaN, and the first to make an infinity, from operands that had none."""
    main, tests = module.main, {"a NaN": np.isnan, "an infinity": np.isinf}

    def floats(names: Iterable[str]) -> list[Any]:
        return [baseline.values[name] for name in names if is_float(main.types[name].dtype)]

    for op in (op for op in main.body.ops if op.operands and not has(op, Trait.MOVEMENT)):
        for result in (x for x in floats(value.name for value in op.results) if not np.isfinite(x).all()):
            for what, test in list(tests.items()):
                if test(result).any() and not any(test(operand).any() for operand in floats(op.reads)):
                    del tests[what]
                    message = f"makes {what} in {result.dtype}, on input set {baseline.case.index}"
                    yield NOT_FINITE.at(module, main, op, message)
