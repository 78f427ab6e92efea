"""Finds the kernel behind a mismatch. Each call is given the model's own values, so no error reaches the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilegate.checks.numerics import locating
from tilegate.checks.numerics.alignment import RARE
from tilegate.checks.numerics.comparison import Comparison, compare
from tilegate.checks.numerics.tolerances import QUANTISED, is_quantised_type, tolerances
from tilegate.devices.driver import Call, Session
from tilegate.devices.order import Sample
from tilegate.frontends.source import Arrays
from tilegate.ir import Function, Module, Op, Region, Value
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.report.model import KernelFault
from tilegate.simulator import Interpreter, bind
from tilegate.simulator.functional.interpreter import Observer
from tilegate.targets import Target


@dataclass
class Replay:
    fault: KernelFault | None = None
    flips: int = 0  # roundings that went the other way
    complete: bool = True  # every result of every call was compared


def replay(session: Session, module: Module, sample: Sample, target: Target) -> Replay:
    calls, found = model_calls(module, sample.inputs, target), Replay()
    for call, results in zip(calls, session.replay(sample.inputs, calls), strict=True):
        alone = _alone(module, call.op)
        strict, loose = tolerances(alone, quantised=0.0), tolerances(alone)
        for value, got, want in zip(call.op.results, results, call.results, strict=True):
            if got is None:
                found.complete = False
            elif (difference := compare(got, want, strict[value.name])).wrong is None:
                continue
            elif loose[value.name] >= QUANTISED and _only_flipped(difference, got, want):
                found.flips += int(np.count_nonzero(difference.wrong))
            else:
                mismatch = difference.mismatch(value.name, sample.index, locating.pattern(difference.wrong, got, want))
                origin = [node for node in call.op.origin if isinstance(node, str)]
                function, op = str(call.op.callee), module.main.label(call.op)
                return Replay(KernelFault(function=function, op=op, origin=origin, mismatch=mismatch))
    return found


def model_calls(module: Module, inputs: Arrays, target: Target) -> Sequence[Call]:
    """Every kernel call of one simulated run, in order, those in loops and branches included."""
    calls: list[Call] = []
    running: list[tuple[Op, Bindings]] = []

    def collect() -> None:
        """Until the next call starts, the last one's results are still in the arena."""
        if running:
            op, sizes = running.pop()
            calls.append(Call(op, [kept(value, sizes) for value in op.results], sizes))

    def kept(value: Value, sizes: Bindings) -> Array:
        return np.array(interpreter.memory.tensor(value.type, sizes)).reshape(evaluate(value.type.shape, sizes))

    def launch(op: Op, sizes: Bindings) -> None:
        collect()
        if op.kind == "call":
            running.append((op, sizes))

    interpreter = Interpreter(module, target, observer=Observer(launch=launch))
    interpreter.run(inputs, bind(module, inputs))
    collect()
    return calls


def _alone(module: Module, call: Op) -> Module:
    """A module that makes this one call, so that its tolerances owe nothing to what came before."""
    params = tuple(Value(name, module.main.types[name]) for name in call.operands)
    main = Function(module.entry, Region(params, (call,), tuple(value.name for value in call.results)))
    return replace(module, functions={**module.functions, module.entry: main})


def _only_flipped(difference: Comparison, got: Array, want: Array) -> bool:
    """A float a hair from a rounding boundary may go either way. That is rare, and a single step."""
    assert difference.wrong is not None
    small = difference.error <= 1 if is_quantised_type(want.dtype.name) else compare(got, want, QUANTISED).agrees
    return small and int(np.count_nonzero(difference.wrong)) <= 1 + want.size // RARE
