"""Runs a step with its result moved at random, by the amounts that `roundoff` gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np

from tilegate.checks.numerics.comparison import holds_floats, is_numeric
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.roundoff import Format, Formats, format_of, magnitude, roundoff
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.steps import Step, Term
from tilegate.ir import Function, Op
from tilegate.ir.dtypes import DTYPES, Array, dtype_name, holds, is_float, is_integer, numpy_dtype
from tilegate.options import Precision
from tilegate.simulator import ExecutionError, Observer

# Results are moved by this many roundoffs. A single one would mostly be rounded away, and would seldom cross a tie
# that a real rounding error crosses.
GAIN = 4
SMALLEST_DRAW = 0.6
# Of its 255 steps, a quantised activation takes at least this many. Its range was calibrated on other inputs.
FEWEST_STEPS = 16
_FEWEST_WEIGHT_STEPS = 100  # a weight that takes fewer gets less noise, in proportion
_MOST_COORDINATES = 16  # in a constant such as the scales or the region of a resize
_COMPARING = ("lt", "le", "eq", "rem")  # a remainder wraps where one operand passes a multiple of the other
_DECIDING = ("floor", "round", "bitcast", *_COMPARING)
_TABLE = 1_048_573


class Perturbation:
    """Which steps of a dataflow are inexact, and by how much."""

    def __init__(
        self,
        flow: Dataflow,
        precision: Precision | None = None,
        runner: StepRunner | None = None,
        is_changed: Callable[[Step], bool] | None = None,
        finest: Format | None = None,
    ) -> None:
        """With `is_changed`, only those steps are moved, weights among them. `finest` overrules every other format."""
        self.flow, self.runner = flow, runner or flow.runner
        self.declared = None if precision == "int8" else precision
        self.quantised = precision == "int8"
        self.is_changed, self.finest = is_changed, finest

    def runs(self, step: Step, operands: Sequence[Sequence[Any]], terms: Sequence[Term]) -> list[list[Any]]:
        """Return for each term its value, and then its samples. `operands` has the exact ones first, likewise."""
        exact, *moved = operands
        if self.runner.is_native:
            centres = {term.index: term.own for term in terms}
        else:
            centres = dict(enumerate(self.runner.run(step, exact)))
        if decides(step.op, step.function) and not self._decides_on_data(step):
            moved = [exact] * len(moved)  # index arithmetic that happens to be in floats lands on ties on purpose
        samples = [self._run(step, each, exact, centres) for each in moved]
        runs = []
        for term in terms:
            centre, values = centres[term.index], [each[term.index] for each in samples]
            if step.kernel is None and (amount := self.amount(step, exact, centre)) is not None:
                values = [self._moved(value, amount) for value in values]
            runs.append([centre, *values])
        return runs

    def as_declared(self, value: Any) -> Any:
        """Round floats to the declared type, if there is one, as far as its range goes."""
        if self.declared is None or not holds_floats(value) or value.itemsize * 8 <= DTYPES[self.declared].bits:
            return value
        with np.errstate(over="ignore"):
            rounded = value.astype(numpy_dtype(self.declared)).astype(value.dtype)
        return np.where(np.isfinite(rounded), rounded, value)

    def rounded_throughout(self, between: Sequence[Term], last: Term, keeps_epsilons: bool = False) -> Any:
        """Return a term's value if all that a slice reads, and every result in it, has the declared type.

        With `keeps_epsilons`, a constant that is too small for that type becomes its least number, and not 0.
        """
        values: dict[Term, Any] = {}

        def rounded(term: Term) -> Any:
            value = values.get(term, term.value)
            if keeps_epsilons and self.declared and not term.from_inputs and holds_floats(value):
                value = _kept_from_zero(value, self.declared)
            return self.as_declared(value)

        for term in between:
            step = term.made_by
            if decides(step.op, step.function) and not self._decides_on_data(step):
                continue
            with suppress(ExecutionError), np.errstate(all="ignore"):
                values[term] = self.runner.run(step, list(map(rounded, step.operands)))[term.index]
        return rounded(last)

    def _decides_on_data(self, step: Step) -> bool:
        """Tell whether a step's operands come from inputs, or from weights that a declared type rounds."""
        if any(operand.from_inputs for operand in step.operands):
            return True
        return bool(self.declared) and any(map(_is_weight, backward_slice(step.operands, lambda _: False)))

    def _run(self, step: Step, operands: Sequence[Any], exact: Sequence[Any], centres: dict[int, Any]) -> Any:
        is_noisy_kernel = step.kernel is not None and (self.is_changed is None or self.is_changed(step))
        if not is_noisy_kernel and all(a is b for a, b in zip(operands, exact, strict=True)):
            return centres
        try:
            return (self._noisy_runner if is_noisy_kernel else self.runner).run(step, operands)
        except ExecutionError:  # an index, or a shape that depends on data, has moved too far
            return centres

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @cached_property
    def _noisy_runner(self) -> StepRunner:
        def perturb(kernel: Function, op: Op, operands: Sequence[Array], result: Array) -> Array:
            amount = self._of_op(kernel, op, operands, result) if op in _reading_tensors(kernel) else None
            return result if amount is None else self._moved(result, amount)

        return self.runner.watched(Observer(perturb=perturb))

    def amount(self, step: Step, operands: Sequence[Any], result: Any) -> Array | None:
        """Return the error that a result has from its own step alone, which is no kernel. None if that is exact."""
        op = step.op
        if not isinstance(result, np.ndarray):
            return None
        if op.kind == "round" and self.quantised and _is_too_coarse(step, result):
            return None
        if op.kind == "cast":
            if not (self.quantised or self.declared or self._is_implicit(step)):
                return None  # the graph asks for this very rounding
        elif self.is_changed is not None and op.kind != "host" and not self.is_changed(step):
            return None
        if not step.operands and self.is_changed is not None and holds_floats(result):
            form = self._format(step.results[0].type.dtype)
            return form.unit * magnitude(result, form)
        amount = self._of_op(step.function, op, operands, result)
        if amount is not None and _is_logistic(step):
            # Runtimes approximate it to an absolute error, as does any rewrite in terms of tanh.
            form = self._format(op.result.type.dtype)
            is_scaled = step.operands[0].step is None or step.operands[0].step.op.kind != "select"
            amount = amount + form.unit * (magnitude(operands[0], form) if is_scaled else 1)
        return amount

    def _is_implicit(self, cast: Step) -> bool:
        is_float_to_float = holds_floats(cast.operands[0].value) and is_float(cast.op.result.type.dtype)
        return is_float_to_float and self.flow.does_arithmetic(cast.origin)

    def _of_op(self, function: Function, op: Op, operands: Sequence[Array], result: Array) -> Array | None:
        dtype = op.result.type.dtype if op.kind != "host" else result.dtype.name
        source = function.types[op.operands[0]].dtype if op.operands else dtype
        if self.quantised and (op.kind == "round" or (op.kind == "const" and dtype in ("int8", "uint8"))):
            steps = 0.5 if op.kind == "round" else min(1, steps_taken(result) / _FEWEST_WEIGHT_STEPS)
            return np.full(result.shape, steps / GAIN)
        if not format_of(dtype).unit:
            return None
        if op.kind == "cast":
            return self._of_cast(source, dtype, result)
        formats = Formats(self._format(dtype), self._format(source), self.finest or format_of(dtype))
        return roundoff(op, operands, result, formats)

    def _of_cast(self, source: str, dtype: str, result: Array) -> Array | None:
        """A cast that widens stands for the rounding that its operand might have been spared."""
        if not is_float(source) and holds(dtype, source):
            return None
        form = self._format(dtype).coarsest(self._format(source))
        sizes = magnitude(result, form)
        return form.unit * (sizes if is_float(source) else np.where(sizes * form.unit >= 0.5, sizes, 0))

    def _format(self, dtype: str) -> Format:
        return self.finest or format_of(dtype).coarsest(format_of(self.declared))

    def _moved(self, value: Any, amount: Array) -> Any:
        if np.shape(value) != np.broadcast_shapes(np.shape(value), amount.shape):
            return value
        start = int(self._random.integers(_TABLE))
        draws = _draws()[start : start + min(value.size, _TABLE)]
        if value.size > _TABLE:
            draws = np.tile(draws, value.size // _TABLE + 1)[: value.size]
        return shifted(value, np.asarray(draws.reshape(value.shape) * amount))


def shifted(value: Array, shift: Array) -> Array:
    """Move each element, as far as its type's range allows."""
    if not holds_floats(value):
        limits = np.iinfo(value.dtype)
        steps = np.rint(np.nan_to_num(shift, posinf=0, neginf=0))
        return np.asarray(np.clip(value + steps, limits.min, limits.max), value.dtype)
    moved = np.asarray(np.asarray(value, shift.dtype if value.itemsize < 4 else None) + shift, value.dtype)
    is_finite = np.isfinite(moved)
    return moved if is_finite.all() else np.where(is_finite, moved, value)


def _kept_from_zero(value: Array, dtype: str) -> Array:
    least = float(ml_dtypes.finfo(numpy_dtype(dtype)).smallest_subnormal)
    return np.where(np.abs(value) < least, np.sign(value) * least, value).astype(value.dtype)


def _is_weight(term: Term) -> bool:
    return term.made_by.op.kind == "const" and holds_floats(term.own) and term.own.size > _MOST_COORDINATES


def _is_too_coarse(rounding: Step, result: Array) -> bool:
    """Tell whether a quantiser leaves nearly all its steps unused. It gets no noise, or it would widen its own bound.

    A probability or a tanh has a fixed scale, however little of its range it takes.
    """
    scaling = rounding.operands[0].step
    if scaling is not None and scaling.op.kind == "div":
        steps_in_one = 1 / np.asarray(scaling.operands[1].value, np.float64)
        if np.all((steps_in_one > 126) & (steps_in_one < 257)):
            return False
    return steps_taken(result) < FEWEST_STEPS


def steps_taken(quantised: Array) -> float:
    finite = quantised[np.isfinite(quantised)].astype(np.float64)
    return float(np.ptp(finite)) if finite.size else 0.0


def decides(op: Op, function: Function) -> bool:
    """Tell whether an op turns the least change of a float into a whole step."""
    if not op.operands or not is_float(function.types[op.operands[0]].dtype):
        return False
    if op.kind == "cast":
        dtype = op.result.type.dtype
        return not is_float(dtype) or DTYPES[dtype].bits < 16
    return op.kind in _DECIDING


def quantises(step: Step) -> bool:
    """Tell whether a step rounds floats to a grid, or is a tiled kernel that does."""
    return any(op.kind in ("round", "floor", "cast") and _is_no_mask(op) for op in _deciding_ops(step))


def compares(step: Step) -> bool:
    """Tell whether a step compares floats, or is a tiled kernel that does."""
    return any(op.kind in _COMPARING for op in _deciding_ops(step))


def _deciding_ops(step: Step) -> Iterator[Op]:
    ops = step.kernel.ops if step.kernel else (step.op,)
    return (op for op in ops if decides(op, step.kernel or step.function))


def is_quantised_term(term: Term) -> bool:
    """Tell whether a term is computed from the inputs, and lies on a grid: it is rounded, or a narrow integer."""
    if not term.from_inputs or not is_numeric(term.own):
        return False
    dtype = dtype_name(term.own.dtype)
    is_narrow = dtype in DTYPES and DTYPES[dtype].bits <= (16 if is_integer(dtype) else 8) and dtype != "bool"
    return is_narrow or (term.step is not None and term.step.op.kind == "round")


def _is_no_mask(op: Op) -> bool:
    return op.result.type.dtype != "bool"


def _is_logistic(step: Step) -> bool:
    """Tell whether a step divides by a sum that has an exponential in it."""
    divisor = step.operands[1].step if step.op.kind == "div" else None
    if divisor is None or divisor.op.kind != "add":
        return False
    return any(term.step is not None and term.step.op.kind == "exp" for term in divisor.operands)


@cache
def _draws() -> Array:
    """Return random factors of either sign, none near 0. Slicing one table is far faster than drawing afresh."""
    even = np.random.default_rng(0).random(_TABLE, np.float32) - 0.5
    draws = GAIN * (even * (4 - 4 * SMALLEST_DRAW) + np.copysign(SMALLEST_DRAW, even))
    return np.tile(draws, 2)


def _reading_tensors(kernel: Function) -> set[Op]:
    """Find the ops of a tiled kernel that compute on its operands, and not only on indices."""
    if kernel not in _READING:
        names, found = {param.name for param in kernel.body.params}, set()
        names.update(param.name for op in kernel.ops for region in op.regions for param in region.params)
        for op in kernel.ops:
            if op.regions or names.intersection(op.operands):
                found.add(op)
                names.update(value.name for value in op.results)
        _READING[kernel] = found
    return _READING[kernel]


_READING: WeakKeyDictionary[Function, set[Op]] = WeakKeyDictionary()
