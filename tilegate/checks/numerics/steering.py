"""Works back from a case that no input has taken to an input that may take it, through ops that can be undone."""

import math
from collections.abc import Callable

import numpy as np

from tilegate.checks.numerics.comparison import holds_floats, is_numeric
from tilegate.checks.numerics.coverage import ABOVE, BELOW, TIE, Site
from tilegate.checks.numerics.steps import Step, Term
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array, dtype_name, limits
from tilegate.ir.sizes import evaluate
from tilegate.ops import PRIMITIVES, Trait, has
from tilegate.ops.elementwise import cast

# From the result that is wanted and the other operand, to the first operand and to the second.
_BINARY: dict[str, tuple[Callable[[Array, Array], Array], ...]] = {
    "add": (np.subtract, np.subtract),
    "sub": (np.add, lambda wanted, other: other - wanted),
    "mul": (np.divide, np.divide),
    "div": (np.multiply, lambda wanted, other: other / wanted),
}
_UNARY: dict[str, Callable[[Array], Array]] = {
    "neg": np.negative,
    "sqrt": np.square,
    "exp": np.log,
    "log": np.exp,
    "tanh": np.arctanh,
}
_PASSING = ("cast", "identity", "abs", "min", "max", "round", "floor", "select")


def steer(site: Site, case: str) -> Arrays | None:
    """Return the inputs of the site's run with one changed, or None if there is no way back to an input."""
    step = site.step
    if step.op.kind == "round" and case == TIE:
        term, wanted = step.operands[0], np.floor(_floats(step.operands[0])) + 0.5
    elif case in (BELOW, ABOVE, TIE) and (side := _free_operand(step, step.operands)) is not None:
        term = step.operands[side]
        other = np.broadcast_to(_floats(step.operands[1 - side]), term.value.shape)
        wanted = _beside(other, case, side, holds_floats(term.value))
    else:
        return None
    with np.errstate(all="ignore"):
        while term.step is not None:
            if (undone := _undo(term.step, wanted)) is None:
                return None
            term, wanted = undone
        dtype = dtype_name(term.value.dtype)
        wanted = np.clip(np.where(np.isfinite(wanted), wanted, _floats(term)), *limits(dtype))
        changed = cast(np.asarray(wanted if holds_floats(term.value) else np.rint(wanted)), dtype)
    return {name: changed if each is term else each.value for name, each in site.flow.inputs.items()}


def _beside(other: Array, case: str, side: int, is_float: bool) -> Array:
    """Return values that tie with the other operand, or lie on one side of it: some far, and some only just."""
    if case == TIE:
        return other
    direction = 1 if (case == ABOVE) == (side == 0) else -1
    gaps = np.resize([0.5, 1e-3, 3] if is_float else [1], other.shape)
    return np.asarray(other + direction * gaps * (np.abs(other) + 1 if is_float else 1))


def _undo(step: Step, wanted: Array) -> tuple[Term, Array] | None:
    kind = step.op.kind
    if step.kernel is not None or not step.operands or not all(is_numeric(each.value) for each in step.operands):
        return None
    first = step.operands[0]
    if has(step.op, Trait.MOVEMENT):
        return first, _unmoved(step, wanted)
    if kind == "reduce" and step.op.attrs["combine"] != "mul":
        count = math.prod(first.value.shape[axis] for axis in step.op.attrs["axes"])
        share = wanted / max(1, count) if step.op.attrs["combine"] == "add" else wanted
        return first, np.broadcast_to(share, first.value.shape)
    if kind in _UNARY:
        return first, _UNARY[kind](wanted)
    candidates = step.operands[1:] if kind == "select" else step.operands
    if (kind not in _BINARY and kind not in _PASSING) or (side := _free_operand(step, candidates)) is None:
        return None
    if kind in _PASSING:
        return candidates[side], wanted
    return candidates[side], _BINARY[kind][side](wanted, _floats(candidates[1 - side]))


def _free_operand(step: Step, operands: tuple[Term, ...]) -> int | None:
    """Find an operand that the inputs decide, and that is not broadcast."""
    shape = np.broadcast_shapes(*(operand.value.shape for operand in step.operands))
    return next((k for k, each in enumerate(operands) if each.from_inputs and each.value.shape == shape), None)


def _unmoved(step: Step, wanted: Array) -> Array:
    """Move the operand's positions as the op moves its elements, and so learn where each wanted one comes from."""
    operand, move = step.operands[0], PRIMITIVES[step.op.kind].evaluate
    assert move is not None
    attrs = {key: evaluate(value, step.sizes) for key, value in step.op.attrs.items()} | {"value": -1}
    sources = move(attrs, np.arange(operand.value.size).reshape(operand.value.shape))
    result = _floats(operand).reshape(-1).copy()
    result[sources[sources >= 0]] = np.asarray(wanted)[sources >= 0]
    return result.reshape(operand.value.shape)


def _floats(term: Term) -> Array:
    return np.asarray(term.value, np.float64)
