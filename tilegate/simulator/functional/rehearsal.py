"""Finds out quickly that a long `while` loop will not end, by running only the ops that decide its condition."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilegate.ir import Function, Op, Region
from tilegate.ir.dtypes import dtype_name
from tilegate.ir.sizes import Bindings
from tilegate.ops import PRIMITIVES, Trap
from tilegate.ops.attributes import GraphLoop
from tilegate.simulator.functional.semantics import semantics


def lasts(function: Function, loop: Op, scope: Mapping[str, Any], sizes: Bindings, trips: range) -> bool:
    """Tell whether a conditional loop is sure to go on after these trips. `scope` has what the first of them reads."""
    view = GraphLoop(loop)
    ops, carries = _deciding(view.body)
    read = {name for op in ops for name in op.operands} | set(carries.values())
    values = {name: value for name, value in scope.items() if name in read}
    if not all(PRIMITIVES[op.kind].evaluate for op in ops) or not _are_as_declared(function, values):
        return False
    steps = [(op.result.name, semantics(op, function.types, False), op.operands) for op in ops]
    var, condition, sizes = view.var, view.body.params[0].name, dict(sizes)
    try:
        for trip in trips:
            sizes[var] = trip
            for name, compute, operands in steps:
                values[name] = compute(sizes, *[values[each] for each in operands])
            values.update([(param, values[name]) for param, name in carries.items()])
            if not values[condition]:
                return False
    except (Trap, ValueError, LookupError):
        return False  # the run itself will come to that op, and say what is wrong with it
    return True


def _deciding(body: Region) -> tuple[list[Op], dict[str, str]]:
    """Find the ops that the condition depends on, over any number of trips, and what each carried value becomes."""
    nexts = dict(zip((param.name for param in body.params), body.yields, strict=False))
    makers = {value.name: op for op in body.ops for value in op.results}
    needed: set[str] = set()
    waiting = [body.params[0].name]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            if name in nexts:
                waiting.append(nexts[name])
            elif name in makers:
                waiting += makers[name].reads
    ops = [op for op in body.ops if any(value.name in needed for value in op.results)]
    return ops, {param: name for param, name in nexts.items() if param in needed}


def _are_as_declared(function: Function, values: Mapping[str, Any]) -> bool:
    """Tell whether the values are arrays of their own types, as they are not in a run in float64."""
    return all(
        isinstance(value, np.ndarray) and dtype_name(value.dtype) == function.types[name].dtype
        for name, value in values.items()
    )
