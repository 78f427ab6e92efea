"""How much rounding can move each element of one op's result: the model behind the noise.

Each amount also covers a rounding of the operands, so a rewrite is sound if it gives the exact answer for operands
that are off by one rounding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tilegate.ir import Op
from tilegate.ir.dtypes import DTYPES, Array, is_float, numpy_dtype
from tilegate.ops import PRIMITIVES

_RELATIVE = ("mul", "div", "sqrt")
_ABSOLUTE_NEAR_ZERO = ("log", "erf", "tanh", "atan")
_COMBINING = ("reduce", "scan", "scatter")
_INEXACT = {"add", "sub", "sin", "cos", "exp", "pow", "matmul", "host", *_RELATIVE, *_ABSOLUTE_NEAR_ZERO, *_COMBINING}
_EXACT_IF_WHOLE = {"add", "sub", "mul", "matmul", *_COMBINING}
_WHOLE_ERROR = 0.25  # up to here, the type holds every whole number on the way
_LONG_SUM = 256  # terms; in a shorter one, roundings that all go one way stay within the margin
_HOST_ROUNDINGS = 8  # nothing is known of what a host op does


@dataclass(frozen=True)
class Format:
    unit: float = 0.0  # the unit roundoff
    tiny: float = 0.0  # below this size, the error of a rounding no longer shrinks

    def coarsest(self, other: "Format") -> "Format":
        return Format(max(self.unit, other.unit), max(self.tiny, other.tiny))


@cache
def format_of(dtype: str | None) -> Format:
    """Return how a float rounds. A type of under 16 bits is a grid, like an integer, and has no noise of its own."""
    if dtype is None or not is_float(dtype) or DTYPES[dtype].bits < 16:
        return Format()
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    unit, tiny = float(info.eps) / 2, float(info.smallest_normal)
    if DTYPES[dtype].bits == 16:
        # Arithmetic on these is done in a wider type and rounded once, so they need less of a margin.
        return Format(unit / 2, tiny)
    return Format(unit, tiny / unit)  # many machines flush subnormal numbers to zero


def magnitude(x: Array, form: Format) -> Array:
    sizes = np.asarray(np.abs(np.asarray(x, np.float64 if x.dtype == np.float64 else np.float32), order="C"))
    sizes += form.tiny
    return sizes


class Formats(NamedTuple):
    """How an op's values round."""

    result: Format
    operands: Format
    sums: Format  # its partial sums, which a declared precision leaves as they are


def roundoff(op: Op, operands: Sequence[Array], result: Array, formats: Formats) -> Array | None:
    """Return the typical error of each element, or None for an op that is exact."""
    if op.kind not in _INEXACT:
        return None
    error = _typical_error(op, operands, result, formats)
    # Whole numbers add and multiply exactly, as zero points and lengths do. Noise in one would cost a cast a step.
    if error is not None and op.kind in _EXACT_IF_WHOLE and all(map(_is_whole, operands)):
        return None if error.max(initial=0) <= _WHOLE_ERROR else error
    return error


def _typical_error(op: Op, operands: Sequence[Array], result: Array, formats: Formats) -> Array | None:
    kind, form = op.kind, formats.result
    if kind in ("add", "sub"):
        return np.asarray(form.unit * (magnitude(operands[0], form) + magnitude(operands[1], form)))
    size = magnitude(result, form)
    if kind == "matmul":
        return _of_matmul(op, operands, size, formats)
    if kind in _COMBINING:
        return _of_combining(op, operands, size, formats)
    if kind in _RELATIVE:
        # A product with 0 is 0 on any machine. The least noise in it would be ruinous beside a mask of -3e38.
        amount = 1.5 * size * (operands[0] != 0) * (operands[-1] != 0)
    elif kind in _ABSOLUTE_NEAR_ZERO:
        amount = size + 1
    elif kind in ("sin", "cos"):
        amount = magnitude(operands[0], form) + 1
    elif kind == "exp":
        amount = size + (size - form.tiny) * magnitude(operands[0], form)
    elif kind == "pow":
        amount = size * (1 + magnitude(operands[1], form) + np.abs(np.log(size)))
    else:
        amount = _HOST_ROUNDINGS * (size + np.median(size) if size.size else size)
    return np.asarray(form.unit * amount)


def _is_whole(x: Array) -> bool:
    return all(np.array_equal(part, np.floor(part)) for part in (x.flat[:8], x))


def _of_matmul(op: Op, operands: Sequence[Array], size: Array, formats: Formats) -> Array:
    evaluate = PRIMITIVES["matmul"].evaluate
    assert evaluate is not None
    (a, scale_a), (b, scale_b) = (_squares(x, formats.operands) for x in operands[:2])
    terms = np.sqrt(evaluate(op.attrs, a, b)) * (scale_a * scale_b)
    depth = math.prod(a.shape[a.ndim - op.attrs["contract"] :])
    addend = sum(magnitude(x, formats.result) for x in operands[2:])
    return np.asarray(_of_sum(size, terms, depth, formats) + formats.result.unit * addend)


def _of_combining(op: Op, operands: Sequence[Array], size: Array, formats: Formats) -> Array | None:
    form, combine = formats.result, op.attrs["combine"]
    if combine not in ("add", "mul"):
        return None
    if op.kind == "scatter":
        largest_update = magnitude(operands[2], form).max(initial=0)
        return np.asarray(2 * form.unit * (size + magnitude(operands[0], form) + largest_update))
    x, axes = operands[0], op.attrs["axes"] if op.kind == "reduce" else (op.attrs["axis"],)
    count = math.prod(x.shape[axis] for axis in axes)
    if combine == "mul":
        return form.unit * math.sqrt(count) * size
    squares, scale = _squares(x, form)
    sums = squares.sum(axes, keepdims=True) if op.kind == "reduce" else squares.cumsum(axes[0])
    error = _of_sum(size, np.sqrt(sums) * scale, count, formats)
    return np.fmax(error, _drift(x, axes) / 4) if op.kind == "reduce" and count > _LONG_SUM else error


def _drift(x: Array, axes: Sequence[int]) -> Array:
    """Measure how far a sum moves if its terms are added one by one. Equal terms all round the same way."""
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = rows.reshape(*rows.shape[: -len(axes)], math.prod(rows.shape[-len(axes) :]))
    apart = np.abs(np.add.accumulate(rows, -1)[..., -1] - rows.sum(-1))
    return np.expand_dims(np.where(np.isfinite(apart), apart, 0), tuple(sorted(axes)))


def _of_sum(size: Array, terms: Array, count: int, formats: Formats) -> Array:
    """Return a sum's error. It follows the norm of its terms, and not only its result, which may cancel to nothing."""
    adding = formats.sums.unit * count**0.25
    return np.asarray(max(adding, formats.result.unit) * size + (adding + formats.operands.unit) * terms)


def _squares(x: Array, form: Format) -> tuple[Array, float]:
    """Return the squares of `x / scale`, and a scale for which they neither overflow nor all vanish."""
    if x.dtype == np.float32 and form == format_of("float32"):  # whose `tiny` is lost in a square
        squares = np.asarray(np.square(x, order="C"))
        if 1e-12 < squares.max(initial=0) < 1e12:
            return squares, 1.0
    sizes = magnitude(x, form)
    largest = float(sizes.max(initial=0))
    if not math.isfinite(largest):
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        largest = float(sizes.max(initial=0))
    scale = 1.0 if 1e-6 < largest < 1e6 or not largest else largest
    if scale != 1.0:
        sizes = sizes.astype(np.float64) / scale
    return np.square(sizes, out=sizes), scale
