"""What each of PyPTO's computing ops makes of the valid parts of its operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilegate.adapters.pypto.dump import Operation
from tilegate.adapters.pypto.writer import Shape, Writer, shape_of
from tilegate.errors import Rejected
from tilegate.ir import Value

_NEUTRAL = {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}


@dataclass(frozen=True)
class Use:
    """One op, with the values of its operands and the valid shape of its result."""

    op: Operation
    operands: Sequence[Value]
    shape: Shape


def meaning_of(writer: Writer, use: Use) -> Value:
    """Write what an op computes. Raises `Rejected` for one that has no meaning here."""
    if use.op.opcode not in _MEANINGS:
        raise Rejected(f"{use.op.opcode} has no meaning here.")
    return _MEANINGS[use.op.opcode](writer, use)


def _elementwise(kind: str, writer: Writer, use: Use) -> Value:
    operands = [writer.spread(each, use.shape, _unit_axes(each)) for each in use.operands]
    return writer.emit(kind, *operands)


def _unchanged(writer: Writer, use: Use) -> Value:
    [operand] = use.operands
    return operand


def _with_scalar(kind: str, writer: Writer, use: Use) -> Value:
    [operand] = use.operands
    operands = [operand, writer.filled(shape_of(operand), _scalar(use.op))]
    return writer.emit(kind, *(reversed(operands) if use.op.option("reverseOperand") else operands))


def _reciprocal(of: str, writer: Writer, use: Use) -> Value:
    divisor = writer.emit(of, *use.operands)
    return writer.emit("div", writer.filled(shape_of(divisor), 1.0), divisor)


def _relu(writer: Writer, use: Use) -> Value:
    return writer.emit("max", *use.operands, writer.filled(shape_of(use.operands[0]), 0.0))


def _duplicate_scalar(writer: Writer, use: Use) -> Value:
    if use.operands:
        raise Rejected(f"{use.op.label} repeats a value that is known only at run time.")
    return writer.filled(use.shape, _scalar(use.op))


def _pairwise(kind: str, writer: Writer, use: Use) -> Value:
    """Combine two tiles of one reduction. Where the last, which is shorter, has ended, the other goes on alone."""
    longest = tuple(map(max, *map(shape_of, use.operands)))
    return writer.emit(kind, *(writer.resized(each, longest, _NEUTRAL[kind]) for each in use.operands))


def _reduction(kind: str, writer: Writer, use: Use) -> Value:
    [operand] = use.operands
    axis = range(operand.type.rank)[use.op.option("AXIS", -1)]
    return writer.emit("reduce", operand, axes=(axis,), combine=kind)


def _expand(writer: Writer, use: Use) -> Value:
    [operand] = use.operands
    named = use.op.option("EXPANDDIM")
    if named is None:
        return writer.spread(operand, use.shape, _unit_axes(operand))
    axes = [range(operand.type.rank)[axis] for axis in (named if isinstance(named, list) else [named])]
    return writer.spread(operand, use.shape, axes)


def _transpose(writer: Writer, use: Use) -> Value:
    [operand] = use.operands
    return writer.swapped(operand, *use.op.option("shape", (-2, -1)))


def _reshape(writer: Writer, use: Use) -> Value:
    return writer.emit("reshape", *use.operands, shape=use.shape)


def _matmul(addends: int, writer: Writer, use: Use) -> Value:
    left, right, *rest = use.operands
    if len(rest) != addends:
        raise Rejected(f"{use.op.label} has a bias or a scale, which has no meaning here.")
    if use.op.option("trans_a"):
        left = writer.swapped(left)
    if use.op.option("trans_b"):
        right = writer.swapped(right)
    *batch, rows, columns = use.shape
    depth = max(shape_of(left)[-1], shape_of(right)[-2])
    left, right = writer.resized(left, (*batch, rows, depth)), writer.resized(right, (*batch, depth, columns))
    rest = [writer.resized(each, use.shape) for each in rest]
    return writer.emit("matmul", left, right, *rest, batch=len(batch), contract=1)


def _unit_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(shape_of(value)) if size == 1]


def _scalar(op: Operation) -> float:
    scalar: Any = op.option("SCALAR")
    value = scalar.get("value") if isinstance(scalar, dict) else scalar
    if not isinstance(value, int | float):
        raise Rejected(f"{op.label} has a scalar that the dump does not give.")
    return float(value)


_ARITHMETIC = {"ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div"}
_FUNCTIONS = {"MAXIMUM": "max", "MINIMUM": "min", "ABS": "abs", "NEG": "neg", "EXP": "exp", "LN": "log", "SQRT": "sqrt"}
_COMBINING = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}

_MEANINGS: dict[str, Callable[[Writer, Use], Value]] = {
    **{opcode: partial(_elementwise, kind) for opcode, kind in (_ARITHMETIC | _FUNCTIONS).items()},
    **{f"{opcode}S": partial(_with_scalar, kind) for opcode, kind in _ARITHMETIC.items()},
    **{f"PAIR{name}": partial(_pairwise, kind) for name, kind in _COMBINING.items()},
    **{f"ROW{name}_SINGLE": partial(_reduction, kind) for name, kind in _COMBINING.items()},
    **{f"ROW{name}LINE": partial(_reduction, kind) for name, kind in _COMBINING.items()},
    **dict.fromkeys(["CAST", "CONVERT", "DUPLICATE", "REGISTER_COPY"], _unchanged),
    "MAXS": partial(_with_scalar, "max"),
    "MINS": partial(_with_scalar, "min"),
    "RECIPROCAL": partial(_reciprocal, "identity"),
    "RSQRT": partial(_reciprocal, "sqrt"),
    "RELU": _relu,
    "VEC_DUP": _duplicate_scalar,
    "EXPAND": _expand,
    "TRANSPOSE_VNCHWCONV": _transpose,
    "RESHAPE": _reshape,
    "A_MUL_B": partial(_matmul, 0),
    "A_MULACC_B": partial(_matmul, 1),
}
