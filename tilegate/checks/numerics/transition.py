"""Holds one snapshot to an earlier one, on one input set, by the sharpest means that the two allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from tilegate.checks.interface import INTERFACE_KEPT
from tilegate.checks.numerics.blame import Sides, findings_of
from tilegate.checks.numerics.by_runtime import RuntimeComparison
from tilegate.checks.numerics.dataflow import Dataflow, Evaluation
from tilegate.checks.numerics.differential import DifferentialCheck, OutputNoise
from tilegate.checks.numerics.equivalence import Strategy, Sweep
from tilegate.checks.numerics.hosted import HostedOps
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.lowered import LoweredSnapshots
from tilegate.checks.numerics.oracle import Oracle
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.policy import Policy, Tolerance
from tilegate.checks.numerics.runner import StepRunner
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.numerics.write_coverage import unwritten
from tilegate.checks.recorder import Row
from tilegate.checks.registry import RULES
from tilegate.checks.sanitizers import sanitize
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import PastLimit, Rejected
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Module
from tilegate.pipeline import Context, Pass
from tilegate.report import Finding
from tilegate.simulator import ExecutionError
from tilegate.simulator.limits import TOO_MANY_TRIPS


@dataclass(frozen=True)
class Anchor:
    """A snapshot that later ones are held to, with its run if our IR can stand for it."""

    position: int
    snapshot: Snapshot
    imported: Imported | None = None
    flow: Dataflow | None = None

    @property
    def has_every_call(self) -> bool:
        return self.flow is None or not any(term.assumed for term in self.flow.terms)


def _may_move(rows: Sequence[Row]) -> list[Pass]:
    """List the rows' passes. One that changed nothing lends the others none of the precision that it declares."""
    return [row.step for row in rows if row.report.changed or row is rows[-1] or row.step.precision is None]


def _swept(sweep_by: Callable[[Strategy], Sweep], strategy: Strategy) -> Sweep:
    """Run a sweep. If it merged values that differ, a divergence or a trap counts only if a cautious one fails too."""
    first = sweep_by(strategy)
    try:
        first.run()
    except ExecutionError:
        if not first.has_merged_floats:
            raise
        (cautious := sweep_by(Strategy.CAUTIOUS)).run()  # a merged maximum is no longer among its row's elements
        return cautious
    if first.divergence is None or not first.has_merged_floats:
        return first
    (cautious := sweep_by(Strategy.CAUTIOUS)).run()
    return first if cautious.divergence else cautious


def _misleads_later_passes(sweep: Sweep) -> bool:
    """Tell whether later passes must be held to what a module really computes, and not to its sweep's merged values."""
    if sweep.divergence is not None:
        return False
    if sweep.strategy.goes_by_name:
        # A kernel that is yet to be formed may span a merged integer, and its own integer ops have no noise.
        return sweep.has_merged_integers and not sweep.flow.runner.module.has("tiled")
    return bool(sweep.error) or sweep.closeness.past_range  # a rounded value may have been merged with its own operand


class Transitions:
    def __init__(self, policy: Policy, context: Context) -> None:
        self.policy, self.context = policy, context
        self.runner = lru_cache(4)(lambda module: StepRunner(module, context.target))
        self.oracle = lru_cache(4)(partial(Oracle, cache=context.cache))
        self.lowered = LoweredSnapshots()

    def evaluate(self, module: Module, inputs: Arrays) -> Dataflow:
        """Run a module with nothing to go by. Raises `ExecutionError`."""
        return Evaluation(self.runner(module), inputs, self.context.cache).run()

    def hold(
        self, anchor: Anchor, rows: Sequence[Row], input_set: InputSet, first_calls: bool
    ) -> tuple[Outcome, Anchor | None]:
        """Hold the last of these rows, which follow the anchor's. Also return it as an anchor, if it can be one."""
        snapshot = rows[-1].left
        inputs = input_set.taken_by(snapshot)
        if input_set.probe and inputs.keys() != input_set.inputs.keys():
            return Outcome("the probe gives an input that has gone", compared=False), None
        try:
            imported = snapshot.imported(inputs)
        except PastLimit as reason:  # its runtimes might never end
            past = RULES[TOO_MANY_TRIPS].finding(f"It is past a limit that the graph was within. {reason}")
            return Outcome("it cannot be run", compared=False, other_findings=[] if input_set.probe else [past]), None
        except Rejected as reason:
            if snapshot.module is not None:
                narrowed = INTERFACE_KEPT.finding(f"It no longer takes inputs that it took. {reason}")
                return Outcome("it refuses the inputs", compared=False, other_findings=[narrowed]), None
            imported = None
        tolerance = self.policy.for_passes(_may_move(rows))
        if imported is None and anchor.flow is not None and snapshot.shows_steps:
            return self.lowered.outcome(anchor.flow, self._by_runtime(anchor, snapshot, input_set, tolerance)), None
        if imported is None or anchor.flow is None:
            return self._by_runtime(anchor, snapshot, input_set, tolerance).outcome(), None
        outcome, flow = self._sweep(anchor, imported, rows, input_set, tolerance, first_calls)
        reached = Anchor(anchor.position + len(rows), snapshot, imported, flow)
        may_never_end = any(finding.rule == TOO_MANY_TRIPS for finding in outcome.findings)
        if snapshot.runtimes() and not may_never_end and (outcome.failed or not input_set.probe):
            return self._confirmed(outcome, anchor, reached, input_set, tolerance)
        return outcome, reached if flow else None

    def sanitized(self, flow: Dataflow, looks_for_gaps: bool) -> list[Finding]:
        """Apply the sanitizers at a run's sizes. Until tiles have addresses, they find only a gap in an output."""
        module = flow.runner.module
        if module.has("allocated"):
            return sanitize(module, flow.launches, self.context)
        return unwritten(flow) if looks_for_gaps and module.has("tiled") else []

    def is_contradicted(self, anchor: Anchor, input_set: InputSet) -> bool:
        """Tell whether a snapshot's own runtime disagrees with its form in our IR, which then cannot stand for it."""
        if anchor.flow is None or anchor.imported is None:
            return True
        hosted = HostedOps()
        hosted.examine(anchor.flow)
        outputs, oracle = OutputNoise(anchor.flow, Tolerance()), self.oracle(anchor.snapshot)
        return DifferentialCheck(outputs, anchor.imported, oracle, input_set, hosted.disputed).is_contradicted()

    def _sweep(
        self,
        anchor: Anchor,
        imported: Imported,
        rows: Sequence[Row],
        input_set: InputSet,
        tolerance: Tolerance,
        first_calls: bool,
    ) -> tuple[Outcome, Dataflow | None]:
        assert anchor.flow is not None and anchor.imported is not None
        snapshot, module, same_names = rows[-1].left, imported.module, all(row.keeps_names for row in rows)
        inputs, is_probe = input_set.taken_by(snapshot), input_set.probe is not None
        by_name = Strategy.FIRST_CALLS if first_calls else Strategy.BY_NAME
        sweep_by = partial(Sweep, self.runner(module), inputs, anchor.flow, tolerance, is_probe=is_probe)
        try:
            sweep = _swept(sweep_by, by_name if same_names else Strategy.BY_CONTENT)
            flow = self.evaluate(module, inputs) if _misleads_later_passes(sweep) else sweep.flow
        except ExecutionError as error:
            return Outcome("a run of the graph", float("inf"), [trapped(snapshot, error)]), None
        found = self.sanitized(flow, looks_for_gaps=not same_names and (not is_probe or bool(sweep.divergence)))
        method = f"{sweep.steps_run:,} changed steps, {tolerance.wording}"
        outcome = Outcome(
            method if sweep.steps_run else "nothing that is computed changed", sweep.error, other_findings=found
        )
        if sweep.divergence is not None:
            findings = findings_of(
                sweep, Sides(anchor.imported, imported, snapshot, rows[-1].step.name), input_set.index
            )
            return replace(outcome, method=method, error=sweep.divergence.comparison.error, findings=findings), flow
        if sweep.closeness.past_range:
            note = f"The probe with {input_set.probe} is past the range of {tolerance.precision}, and was not compared."
            return replace(outcome, compared=False, notes=[note]), flow
        if sweep.closeness.drowned:
            why = "no inner values match, and the outputs are all rounding noise"
            return replace(outcome, method=why, compared=False), flow
        return outcome, flow

    def _confirmed(
        self, outcome: Outcome, anchor: Anchor, reached: Anchor, input_set: InputSet, tolerance: Tolerance
    ) -> tuple[Outcome, Anchor | None]:
        """Let a sweep's outcome stand only if the snapshots' own runtimes bear out our reading of them."""
        comparison = self._by_runtime(anchor, reached.snapshot, input_set, tolerance)
        if broken := comparison.no_longer_runs() or comparison.new_results():
            return Outcome("a run of the graph", findings=broken), None
        oracle = self.oracle(reached.snapshot)
        if not oracle.has_an_answer(input_set):
            return outcome, reached if reached.flow else None
        if reached.imported and anchor.imported and not anchor.imported.unordered:
            reached = replace(reached, imported=replace(reached.imported, unordered={}))  # no pass may open an order
        if input_set.probe and self.is_contradicted(anchor, input_set):
            return Outcome("the runtimes and our IR differ on this probe", compared=False), None
        if self.is_contradicted(reached, input_set):
            return comparison.outcome(), None
        return replace(outcome, witness=oracle.first_to_answer(input_set)), reached

    def _by_runtime(
        self, anchor: Anchor, snapshot: Snapshot, input_set: InputSet, tolerance: Tolerance
    ) -> RuntimeComparison:
        noise = OutputNoise(anchor.flow, tolerance) if anchor.flow else None
        return RuntimeComparison(self.oracle(anchor.snapshot), self.oracle(snapshot), input_set, tolerance, noise)
