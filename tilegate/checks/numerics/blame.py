"""Turns a sweep that diverged into findings, with the op and the node at fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

import numpy as np

from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.closeness import Pair, values_in_float64
from tilegate.checks.numerics.comparison import describe, holds_floats
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.equivalence import Divergence, Sweep
from tilegate.checks.numerics.localisation import Recording
from tilegate.checks.numerics.policy import ceiling
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.similarity import Match
from tilegate.checks.numerics.steps import Step, Term
from tilegate.checks.registry import node_names, reported
from tilegate.checks.snapshot import Snapshot
from tilegate.frontends.source import Imported
from tilegate.ir import Function, Op
from tilegate.ir.dtypes import DTYPES, dtype_name
from tilegate.ir.rewrite import fill_slots
from tilegate.options import Precision
from tilegate.report import Finding
from tilegate.report.model import Mismatch
from tilegate.simulator import Observer

VALUES_UNCHANGED = reported(
    "values-unchanged",
    "NUMERIC_MISMATCH",
    """A pass changed what the program computes, by more than rounding can explain.

    The finding gives the op, the worst element with its bound, and the input set that shows it. Compare that op in the
    `Before` and `After` snapshots. A pass that loses precision on purpose must say so, with `--precision PASS=DTYPE`,
    or `precision=` where it is defined. A pass that is declared exact must not move one bit.""",
)


@dataclass(frozen=True)
class Culprit:
    function: Function
    op: Op | None
    origin: tuple[str, ...]
    recording: Recording | None = None  # of its kernel's call


@dataclass(frozen=True)
class Sides:
    """The graphs before and after a pass, in our IR, and the snapshot that the findings are to point into."""

    before: Imported
    after: Imported
    snapshot: Snapshot
    pass_name: str


def findings_of(sweep: Sweep, sides: Sides, input_set: int) -> list[Finding]:
    """Report where the difference begins, and then the value that convicts, if that is another."""
    last = sweep.divergence
    assert last is not None
    misses = (sweep.near_misses[term] for term in last.pair.new if term in sweep.near_misses)
    first = next(filter(_is_meant, misses), last)
    culprit = _culprit(sweep, first.pair)
    if sides.snapshot.module is None or first is last:
        first = next(_same_named_differences(sweep, sides, last.pair), first)
    shown = {each.pair.term: each for each in (first, last)}.values()
    narrower = _narrower_type(first.pair) or _narrower_type(last.pair)
    advice = ""
    was_quantised = narrower == "int8" and any(_dtype(term).endswith("int8") for term in sweep.reference.terms)
    if narrower and sweep.tolerance.precision is None and not was_quantised:
        ways = f'`--precision {sides.pass_name}={narrower}`, or `precision="{narrower}"`'
        advice = f" (if it means to use {narrower}, give {ways})"
    return [_finding(each, culprit, sides, input_set, advice) for each in shown]


def _is_meant(miss: Divergence) -> bool:
    """Tell a value that stands in for its counterpart from one that only happens to look like it."""
    new, old = miss.pair.term, miss.pair.counterpart
    is_of_one_node = old.step is not None and bool(new.made_by.origin) and new.made_by.origin == old.step.origin
    return new.name == old.name or (is_of_one_node and bool(miss.pair.old))


def _narrower_type(pair: Pair) -> str | None:
    """Return a precision that the pass has brought into a computation of wider floats, if it has."""
    if not holds_floats(pair.want) or np.shape(pair.got) != pair.want.shape:
        return None
    old = {_dtype(operand) for term in pair.old for operand in (term, *term.made_by.operands)}
    new = {_dtype(term).removeprefix("u") for term in pair.new if _dtype(term) not in old}
    narrower = (each for each in get_args(Precision) if each in new and DTYPES[each].bits < 8 * pair.want.itemsize)
    return next(narrower, None)


def _dtype(term: Term) -> str:
    return dtype_name(term.own.dtype) if isinstance(term.own, np.ndarray) else ""


def _finding(divergence: Divergence, culprit: Culprit, sides: Sides, input_set: int, advice: str) -> Finding:
    pair, comparison = divergence.pair, divergence.comparison
    assert comparison.wrong is not None
    is_its_result = pair.term.step is not None and pair.term.step.kernel is culprit.function
    pattern = localisation.pattern(comparison.wrong, pair.got, pair.want, culprit.recording if is_its_result else None)
    mismatch: Mismatch = comparison.mismatch(divergence.name, input_set, pattern)
    message = f"changes {divergence.name}: {describe(mismatch)}{advice}"
    place = sides.snapshot.locate(culprit.function, culprit.op, culprit.origin)
    return VALUES_UNCHANGED.in_place(place, message, mismatch=mismatch)


def _same_named_differences(sweep: Sweep, sides: Sides, pair: Pair) -> Iterator[Divergence]:
    """Yield the values on the way that kept their names and differ plainly, which say more than a distant output."""
    on_the_way = set(pair.new)
    old, new = _by_name(sides.before, sweep.reference), _by_name(sides.after, sweep.flow)
    got = {name: term.own for name, term in new.items() if term in on_the_way}
    want = {name: term.value for name, term in old.items()}
    for name, found in localisation.same_named_differences(got, want, ceiling):
        yield Divergence(name, Pair(new[name], Match(old[name]), [new[name]], []), replace(found, bound=None))


def _by_name(imported: Imported, flow: Dataflow) -> dict[str, Term]:
    if not imported.tensors:
        return flow.named
    return {tensor: flow.named[value] for tensor, value in imported.tensors.items() if value in flow.named}


def _culprit(sweep: Sweep, pair: Pair) -> Culprit:
    """Find the first step that is new. If the pass dropped one that comes before it, the fault is that node's."""
    added, dropped = _first_with_origin(pair.new), _first_with_origin(pair.old)
    step = added or next((term.made_by for term in pair.new), None)
    if step is not None and step.kernel is not None:
        return _in_kernel(sweep, step, step.kernel, pair)
    order: dict[str, int] = {}
    for term in sweep.reference.terms:
        order.update((node, len(order)) for node in term.made_by.origin if node not in order)
    origins = [each.origin for each in (added, dropped) if each is not None]
    origins.sort(key=lambda origin: order.get(origin[0], len(order)))
    if not origins and pair.counterpart.step is not None:
        origins = [pair.counterpart.step.origin]
    first = next((term.made_by for term in pair.new), pair.term.step)
    if first is not None and not any(origins):  # an op with no origin of its own has that of its call
        origins = [origin for call in first.calls if (origin := tuple(node_names(call.origin)))]
    function, op = (first.function, first.op) if first else (sweep.module.main, None)
    return Culprit(function, op, origins[0] if origins else ())


def _first_with_origin(terms: Sequence[Term]) -> Step | None:
    steps = [term.made_by for term in terms if term.made_by.origin]
    return next((step for step in steps if not step.op.regions), next(iter(steps), None))


def _in_kernel(sweep: Sweep, call: Step, kernel: Function, pair: Pair) -> Culprit:
    now = localisation.record(partial(_run_watched, sweep.runner, call))
    earlier = next((term.made_by for term in pair.old if term.made_by.kernel is not None), None)
    if earlier is not None:
        then = localisation.record(partial(_run_watched, sweep.reference.runner, earlier))
        op = localisation.first_changed_op(kernel, then, now)
    elif not sweep.module.has("allocated"):
        untiled = list(values_in_float64(sweep.reference, pair.old).values())
        untiled += [operand.value for operand in call.operands]
        op = localisation.first_novel_op(kernel, untiled, partial(_run_watched, sweep.runner.in_float64, call))
    else:
        op = None
    op = op or localisation.storing_op(kernel)
    own = call.origin_of(fill_slots(op.origin, call.op.origin))
    # Across tiling the op is only the first to show the fault, so the kernel's other nodes follow it.
    origin = own if earlier is not None and own else tuple(dict.fromkeys([*own, *call.origin]))
    return Culprit(kernel, op, origin, now)


def _run_watched(runner: StepRunner, step: Step, observer: Observer) -> None:
    runner.watched(observer).run(step, [runner.typed(operand.value) for operand in step.operands])
