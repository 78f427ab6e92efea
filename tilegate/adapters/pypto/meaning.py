"""Runs a dumped function in float64, if its shapes and offsets are all static and each op is one of the few here.

Casts between floats are taken to be exact, so that two tilings of one computation agree to rounding.
"""

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from tilegate.adapters.pypto.dump import Function, Operation, Tensor, concrete
from tilegate.ir.dtypes import Array, is_float

MAX_ELEMENTS = 1 << 26  # in all of a function's tensors

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "PAIRMAX": np.maximum,
    "PAIRSUM": np.add,
    "ABS": np.abs,
    "EXP": np.exp,
    "SQRT": np.sqrt,
    **dict.fromkeys(["CAST", "CONVERT", "DUPLICATE", "REGISTER_COPY"], np.positive),
}
_ROWWISE: dict[str, Callable[..., Any]] = {"ROWMAX_SINGLE": np.max, "ROWSUM_SINGLE": np.sum}


class NoMeaning(Exception):
    """Why the function cannot be run."""


def run(function: Function, seed: int) -> dict[int, Array]:
    """Every tensor's values. Inputs are drawn from the seed and their position, and what nothing writes is NaN."""
    for tensor in function.listed:
        if tensor.size is None or [concrete(each) for each in tensor.dynvalidshape] not in ([], tensor.shape):
            raise NoMeaning(f"tensor {tensor.magic} has a dynamic shape")
        if not is_float(function.dtype(tensor) or ""):
            raise NoMeaning(f"tensor {tensor.magic} holds no floats")
    if sum(tensor.size or 0 for tensor in function.listed) > MAX_ELEMENTS:
        raise NoMeaning("its tensors are too large")
    values = {tensor.magic: np.full(tensor.shape, np.nan) for tensor in function.listed}
    for position, magic in enumerate(function.incasts):
        values[magic] = np.random.default_rng([seed, position]).uniform(0.5, 1.5, function.tensors[magic].shape)
    ops = {id(op): op for op in function.operations if op.ooperands}
    needs = {
        key: [id(maker) for magic in op.ioperands for maker in function.producers[magic]] for key, op in ops.items()
    }
    with np.errstate(all="ignore"):
        for op in map(ops.__getitem__, TopologicalSorter(needs).static_order()):
            try:
                _run(op, function, values)
            except (ValueError, TypeError, IndexError):
                raise NoMeaning(f"{op.label} has operands that it has no meaning for here") from None
    return values


def _run(op: Operation, function: Function, values: dict[int, Array]) -> None:
    sources, result = [function.tensors[magic] for magic in op.ioperands], function.tensors[op.ooperands[0]]
    operands, out = [values[tensor.magic] for tensor in sources], values[result.magic]
    if sources[0].magic not in function.incasts and not function.producers[sources[0].magic]:
        raise NoMeaning(f"{op.label} reads a tensor that is written under another name")
    match op.opcode:
        case "VIEW":
            out[...] = operands[0][_window(op, sources[0], result)]
        case "ASSEMBLE":
            out[_window(op, result, sources[0])] = operands[0]
        case "RESHAPE":
            out[...] = operands[0].reshape(out.shape)
        case "A_MUL_B" | "A_MULACC_B" if not _has_options(op) and len(operands) == 2 + (op.opcode == "A_MULACC_B"):
            out[...] = operands[0] @ operands[1] + sum(operands[2:])
        case opcode if opcode in _ELEMENTWISE:
            out[...] = _ELEMENTWISE[opcode](*operands, out=None)
        case opcode if opcode in _ROWWISE and out.shape == (*operands[0].shape[:-1], 1):
            out[...] = _ROWWISE[opcode](operands[0], axis=-1, keepdims=True)
        case _:
            raise NoMeaning(f"{op.opcode} has no meaning here")


def _has_options(op: Operation) -> bool:
    """Whether a matmul transposes or applies an activation."""
    attrs = op.op_attr if isinstance(op.op_attr, dict) else {}
    return any(value for key, value in attrs.items() if "trans" in key.lower() or "relu" in key.lower())


def _window(op: Operation, whole: Tensor, part: Tensor) -> tuple[slice, ...]:
    """`attr` is a tier, then lists of static and symbolic offsets into the raw tensor, counted in newer files."""
    rank = len(whole.shape)
    offsets: list[Any] = op.attr[1:]
    symbolic = []
    if len(offsets) != rank:
        offsets, symbolic = op.attr[2 : 2 + rank], op.attr[3 + rank :][: sum(op.attr[2 + rank : 3 + rank])]
    offsets = list(map(concrete, symbolic)) or offsets
    if not all(isinstance(offset, int) for offset in offsets):
        raise NoMeaning(f"{op.label} has a dynamic offset")
    starts = [offset - base for offset, base in zip(offsets, whole.offset or [0] * rank, strict=True)]
    axes = list(zip(starts, part.shape, whole.shape, strict=True))
    if any(start < 0 or start + size > limit for start, size, limit in axes):
        raise NoMeaning(f"{op.label} reaches outside tensor {whole.magic}")
    return tuple(slice(start, start + size) for start, size, _ in axes)
