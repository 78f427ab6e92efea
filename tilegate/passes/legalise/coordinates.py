"""Finds index arithmetic that is done in floats, as a resize does to find where each output lies in its input."""

from tilegate.ir import Function, Op
from tilegate.ops import PRIMITIVES


def coordinates_in(function: Function) -> set[str]:
    """Name the values that no input bears on, and that lead from an `iota` to a rounding or follow from those."""
    fixed: dict[str, Op] = {}
    positional: set[str] = set()
    for op in function.ops:
        if PRIMITIVES[op.kind].evaluate is not None and all(name in fixed for name in op.operands):
            fixed[op.result.name] = op
            if op.kind == "iota" or positional.intersection(op.operands):
                positional.add(op.result.name)
    found = {name for name in positional if fixed[name].kind in ("floor", "round")}
    for name, op in reversed(fixed.items()):
        if name in found:
            found.update(op.operands)
    for name, op in fixed.items():
        if any(each in found and each in positional for each in op.operands):
            found.add(name)
    return found
