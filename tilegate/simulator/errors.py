"""Tells a program that cannot go on from a simulator that broke."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilegate.ir import Function, Op, Type
from tilegate.ir.dtypes import dtype_name, is_float
from tilegate.ir.rewrite import fill_slots
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import PRIMITIVES, IllTyped, Trap
from tilegate.ops.tiles import clamped


class ExecutionError(Exception):
    """The program is at fault: this op cannot run. Any other exception from the simulator is the simulator's own."""

    def __init__(self, trap: Trap, function: Function, op: Op) -> None:
        super().__init__(str(trap))
        self.rule, self.function, self.op = trap.rule, function, op
        self.origin = op.origin  # each call on the way out fills its slots

    def called_from(self, call: Op) -> None:
        self.origin = fill_slots(self.origin, call.origin)


def diagnosed(problem: Exception, function: Function, op: Op, operands: Sequence[Any], sizes: Bindings) -> Exception:
    """Return the `ExecutionError` that explains why an op raised, or the problem itself if the op is sound.

    Holding every op to its type rule before it runs would be slow, so that is done only once numpy has refused it.
    """
    if isinstance(problem, ExecutionError | MemoryError):
        return problem
    trap = problem if isinstance(problem, Trap) else _misfit(function, op, operands, sizes)
    return problem if trap is None else ExecutionError(trap, function, op)


def _misfit(function: Function, op: Op, operands: Sequence[Any], sizes: Bindings) -> Trap | None:
    places = tuple((value.type.shape, value.type.valid, value.type.address) for value in op.results)
    if unbound := names_in((tuple(op.attrs.values()), places)) - sizes.keys():
        return Trap("op-cannot-run", f"uses the size `{min(unbound)}`, which has no value here")
    attrs = {key: evaluate(value, sizes) for key, value in op.attrs.items()}
    if "shape" in attrs:
        attrs["shape"] = evaluate(clamped(op), sizes)
        if min(attrs["shape"], default=0) < 0:
            return Trap("op-cannot-run", f"has the negative extent {list(attrs['shape'])}")
    infer = PRIMITIVES[op.kind].infer
    if infer is None or len(operands) != len(op.operands):
        return None
    types = [_actual_type(x, function.types[name]) for x, name in zip(operands, op.operands, strict=True)]
    try:
        infer(replace(op, attrs=attrs), *types)
    except IllTyped as reason:
        return Trap("op-cannot-run", f"cannot run at these sizes: {reason}")
    return None


def _actual_type(operand: Any, declared: Type) -> Type:
    """Return an operand's type in the run. A float keeps its declared dtype, since it may be held in float64."""
    array = np.asarray(operand)
    dtype = dtype_name(array.dtype)
    return Type(declared.dtype if is_float(dtype) and is_float(declared.dtype) else dtype, array.shape)
