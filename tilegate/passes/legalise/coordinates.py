"""Finds index arithmetic that is done in floats, as a resize does to find where each output lies in its input."""

from tilegate.ir import Function, Op
from tilegate.ir.dtypes import is_float
from tilegate.ir.sizes import names_in
from tilegate.ops import PRIMITIVES
from tilegate.ops.attributes import Const

MOST_COORDINATES = 16  # in a constant such as a resize's scales; a larger one is a weight, unless it holds indices


def coordinates_in(function: Function) -> set[str]:
    """Name the values that no input or weight bears on, and that lead to a rounding or follow from those.

    A size that the graph gives as a float counts too.
    """
    fixed: dict[str, Op] = {}
    sizes: set[str] = set()
    for op in function.ops:
        if PRIMITIVES[op.kind].evaluate and not _is_a_weight(op) and all(name in fixed for name in op.operands):
            fixed[op.result.name] = op
            if names_in(op.attrs.get("value")) or sizes.intersection(op.operands):
                sizes.add(op.result.name)
    roundings = (op.result for op in fixed.values() if op.kind in ("floor", "round", "rem"))
    found = {value.name for value in roundings if is_float(value.type.dtype)}
    found |= {name for name in sizes.intersection(function.body.yields) if is_float(function.types[name].dtype)}
    for name, op in reversed(fixed.items()):
        if name in found:
            found.update(op.operands)
    for name, op in fixed.items():
        # Not from a literal, which anything may share.
        if any(each in found and fixed[each].operands for each in op.operands):
            found.add(name)
    return found


def _is_a_weight(op: Op) -> bool:
    return op.kind == "const" and op.result.type.dtype != "int64" and Const(op).value.array.size > MOST_COORDINATES
