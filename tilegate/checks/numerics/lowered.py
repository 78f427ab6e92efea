"""Holds the snapshots that only their own runtime can run to the last one that had a form in our IR."""

from dataclasses import dataclass, replace

from tilegate.checks.numerics.by_runtime import RuntimeComparison
from tilegate.checks.numerics.by_steps import StepComparison
from tilegate.checks.numerics.comparison import identical
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.oracle import Oracle
from tilegate.checks.numerics.outcome import Outcome
from tilegate.frontends.source import Arrays
from tilegate.runtimes import NoAnswer
from tilegate.simulator import ExecutionError


@dataclass(frozen=True)
class _Accepted:
    reference: Dataflow
    outputs: Arrays


class LoweredSnapshots:
    """Remembers the outputs that it last accepted on each input set, since most passes move not one bit of them."""

    def __init__(self) -> None:
        self._accepted: dict[InputSet, _Accepted] = {}

    def outcome(self, reference: Dataflow, comparison: RuntimeComparison) -> Outcome:
        """Judge the later snapshot of a comparison. `reference` is the run of the earlier one in our IR."""
        input_set, runtime = comparison.input_set, comparison.after.runtimes[0]
        outputs = comparison.after.answer(runtime, input_set)
        if isinstance(outputs, NoAnswer) or comparison.new_results():
            return comparison.outcome()
        known = self._accepted.get(input_set)
        if known is not None and known.reference is reference and _are_identical(outputs, known.outputs):
            return Outcome(f"the outputs, by {runtime.name}, which are bit for bit as they were", witness=runtime.name)
        outcome = _by_steps(reference, comparison.after, comparison)
        if outcome is None:
            outcome = comparison.outcome()
        elif outcome.failed and input_set.probe and not _bears_out(reference, comparison):
            # A probe may go where the compiler leaves the result open, so our reading alone convicts nothing there.
            note = f"On the probe with {input_set.probe}, {runtime.name} differs from our IR, and was held to itself."
            outcome = replace(comparison.outcome(), notes=[note])
        if outcome.compared and not outcome.failed:
            self._accepted[input_set] = _Accepted(reference, outputs)
        return outcome


def _by_steps(reference: Dataflow, oracle: Oracle, comparison: RuntimeComparison) -> Outcome | None:
    runtime, input_set = oracle.runtimes[0], comparison.input_set
    if isinstance(outputs := oracle.answer(runtime, input_set), NoAnswer):
        return None
    try:
        return StepComparison(reference, oracle.snapshot, runtime, input_set, comparison.tolerance).outcome(outputs)
    except (NoAnswer, ExecutionError):
        return None


def _bears_out(reference: Dataflow, comparison: RuntimeComparison) -> bool:
    """Tell whether the earlier snapshot's own runtime agrees with our reading of it."""
    outcome = _by_steps(reference, comparison.before, comparison)
    return outcome is not None and not outcome.failed


def _are_identical(got: Arrays, want: Arrays) -> bool:
    return got.keys() == want.keys() and all(identical(got[name], want[name]) for name in want)
