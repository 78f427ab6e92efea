"""The first snapshot that can run: its runs, what witnesses make of them, and the probes that are chosen on it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilegate.checks.numerics import warnings
from tilegate.checks.numerics.comparison import compare, describe, relative_bound
from tilegate.checks.numerics.coverage import CoverageMap
from tilegate.checks.numerics.differential import EXPECTED, EXPECTED_IS_WRONG, DifferentialCheck, Judgement, OutputNoise
from tilegate.checks.numerics.hosted import HostedOps
from tilegate.checks.numerics.input_sets import InputSet, InputSets
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.numerics.probes import MAX_ELEMENTS, ProbeChooser, is_affordable
from tilegate.checks.numerics.transition import Anchor, Transitions
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.registry import errors
from tilegate.checks.snapshot import Snapshot
from tilegate.errors import PastLimit, Rejected
from tilegate.frontends.inputs.variations import Variation, Variations
from tilegate.frontends.source import Arrays
from tilegate.runtimes import NoAnswer
from tilegate.simulator import ExecutionError
from tilegate.simulator.binding import require_room
from tilegate.simulator.limits import TOO_MANY_TRIPS, require_few_ops

MAX_ELEMENTS_OF_A_SUSPECT = 10 * MAX_ELEMENTS
# Traps that the inputs' values cause, when no witness can run the graph on them either.
_BAD_VALUES = (
    "index-out-of-range",
    "host-op-failed",
    "result-has-its-type",
    "out-of-bounds",
    "op-cannot-run",
)


@dataclass
class FirstRun:
    input_set: InputSet
    anchor: Anchor
    outcome: Outcome
    blames_input: bool = False
    outputs: OutputNoise | None = None
    believed: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by output: who agreed, and on what value


class Baseline:
    """If the snapshot is our import of a graph, a witness can convict it. If it is the graph itself, only our IR."""

    def __init__(self, snapshot: Snapshot, transitions: Transitions, tolerance: Tolerance) -> None:
        self.snapshot, self.transitions, self.tolerance = snapshot, transitions, tolerance
        self.oracle = transitions.oracle(snapshot)
        self.hosted, self.coverage = HostedOps(), CoverageMap(snapshot)
        self.runs: list[FirstRun] = []

    def run(self, input_sets: Sequence[InputSet]) -> None:
        """Run the sets that are no probes, and stop at the first that fails."""
        unexpected = [each for each in input_sets if len(each.expected) < len(self.snapshot.signature.outputs)]
        # Now, so that it and the kept values are never in memory together. But only our own run can stop a loop.
        if self.oracle.runtimes and not self.snapshot.has_loops:
            self.oracle.consult(self.oracle.runtimes[0], unexpected)
        for input_set in input_sets:
            self.runs.append(run := self._first_run(input_set))
            if run.outcome.failed:
                return
            self.coverage.add(input_set, run.anchor.flow)
        if flows := [run.anchor.flow for run in self.runs if run.anchor.flow]:
            last = self.runs[-1]
            last.outcome = replace(
                last.outcome, other_findings=[*last.outcome.other_findings, *warnings.vacuous(flows)]
            )

    def add_probes(self, input_sets: InputSets, budget: int, seed: int, has_external_passes: bool) -> list[FirstRun]:
        probes: list[FirstRun] = []

        def admit(variation: Variation, must_be_new: bool) -> bool:
            anchor = self._probed(variation.inputs)
            if anchor is None or (must_be_new and not self.coverage.is_new(anchor.flow)):
                return False
            input_set = input_sets.add_probe(*variation)
            self.coverage.add(input_set, anchor.flow)
            probes.append(FirstRun(input_set, anchor, Outcome("a probe", compared=False)))
            return True

        kept = [each.inputs for each in input_sets.given_probes(self.snapshot.signature) if admit(each, False)]
        taken = [run.input_set.taken_by(self.snapshot) for run in self.runs] + kept
        variations = self.variations(input_sets, seed)
        has_branches = any(run.anchor.imported and run.anchor.imported.has_branches for run in self.runs)
        ProbeChooser(variations, self.coverage, budget, has_external_passes, has_branches).offer(admit, taken)
        for runtime in self.oracle.runtimes[:1] if self.snapshot.module is not None else ():
            self.oracle.consult(runtime, [probe.input_set for probe in probes])
        for probe in probes if self.snapshot.module is not None else ():
            self._witness_a_probe(probe)
        return probes

    def variations(self, input_sets: InputSets, seed: int) -> Variations:
        usual = self.runs[0].input_set.taken_by(self.snapshot)
        return Variations(input_sets.bounded(self.snapshot.signature), usual, self.snapshot.module_for, seed)

    def add_suspect(self, input_sets: InputSets, variation: Variation) -> FirstRun | None:
        """Add a probe that is likely to show a fault, and so may cost more than others."""
        if (anchor := self._probed(variation.inputs, MAX_ELEMENTS_OF_A_SUSPECT)) is None:
            return None
        probe = FirstRun(input_sets.add_probe(*variation), anchor, Outcome("a probe", compared=False))
        self.coverage.add(probe.input_set, anchor.flow)
        self._witness_a_probe(probe)
        return probe

    def witnessed(self) -> dict[str, dict[int, set[str]]]:
        """Return, for each witness, the outputs that it agreed with on each input set that is no probe."""
        found: defaultdict[str, dict[int, set[str]]] = defaultdict(dict)
        for run in self.runs:
            for output, (witness, _) in run.believed.items():
                found[witness].setdefault(run.input_set.index, set()).add(output)
        return found

    def _anchor(self, inputs: Arrays) -> Anchor:
        """Run the snapshot in our IR. Raises `Rejected` and `ExecutionError`."""
        if (imported := self.snapshot.imported(inputs)) is None:
            return Anchor(0, self.snapshot)
        require_few_ops(imported.module)
        require_room(imported.module, inputs, self.transitions.context.target)
        return Anchor(0, self.snapshot, imported, self.transitions.evaluate(imported.module, inputs))

    def _probed(self, inputs: Arrays, most: int = MAX_ELEMENTS) -> Anchor | None:
        """Return None for inputs that cost too much, or that the graph has no answer to."""
        if (usual := self.runs[0].anchor.flow) is None:
            return Anchor(0, self.snapshot)
        try:
            module = self.snapshot.module_for(inputs)
            return self._anchor(inputs) if is_affordable(module, inputs, usual, most) else None
        except (Rejected, ExecutionError):
            return None

    def _first_run(self, input_set: InputSet) -> FirstRun:
        try:
            anchor = self._anchor(input_set.taken_by(self.snapshot))
        except ExecutionError as error:
            return self._after_a_trap(input_set, error)
        except Rejected as reason:
            if self.snapshot.module is not None or isinstance(reason, PastLimit):
                raise
            return self._by_runtime(input_set, f"Our IR cannot stand for the graph. {reason}")
        if anchor.flow is None or anchor.imported is None:
            return self._by_runtime(input_set)
        self.hosted.examine(anchor.flow)
        outputs = OutputNoise(anchor.flow, self.tolerance)
        judgement = DifferentialCheck(outputs, anchor.imported, self.oracle, input_set, self.hosted.disputed).judge()
        if self.snapshot.module is None and errors(judgement.findings) and not judgement.blames_input:
            message = judgement.findings[0].message
            if not self.oracle.is_under_test:
                return self._by_runtime(input_set, f"Our IR cannot stand for the graph: {message}.")
            # Whichever pass lowers the graph wrongly will be held to our reading, and blamed.
            judgement = Judgement(notes=[f"The compiler's own run of the first snapshot is not ours: {message}."])
        self._discount_the_host(anchor, judgement)
        found = self.transitions.sanitized(anchor.flow, looks_for_gaps=True)
        found += warnings.first_not_finite(anchor.flow, anchor.imported, self.snapshot)
        found += warnings.all_noise(outputs) if self.tolerance.rtol is None else ()
        who = " and ".join(dict.fromkeys(witness for witness, _ in judgement.believed.values()))
        compared = bool(who or errors(judgement.findings))
        method = f"the outputs, against {who or 'the witnesses'}" if compared else "there is no witness"
        outcome = Outcome(method, judgement.error, judgement.findings, compared, found, judgement.notes)
        return FirstRun(input_set, anchor, outcome, judgement.blames_input, outputs, judgement.believed)

    def _discount_the_host(self, anchor: Anchor, judgement: Judgement) -> None:
        """Strike a witness off an output that comes straight from a host op which nothing else has vouched for."""
        assert anchor.flow is not None
        for name, term in anchor.flow.outputs.items():
            is_unwitnessed = term.step is not None and term.step.op in self.hosted.unwitnessed
            if is_unwitnessed and judgement.believed.get(name, (EXPECTED,))[0] != EXPECTED:
                del judgement.believed[name]

    def _after_a_trap(self, input_set: InputSet, error: ExecutionError) -> FirstRun:
        finding = trapped(self.snapshot, error)
        nodes = ", ".join(finding.origin) or finding.op
        if self.oracle.runtimes and error.rule == TOO_MANY_TRIPS:
            raise PastLimit(f"On input set {input_set.index}, the loop at {nodes} {error}.")
        if self.oracle.runtimes and error.rule in _BAD_VALUES and not self.oracle.has_an_answer(input_set):
            raise Rejected(f"Input set {input_set.index} does not suit the graph: at {nodes}, {error}.")
        if self.snapshot.module is None:
            return self._by_runtime(input_set, f"Our IR cannot stand for the graph: {finding.message}.")
        return FirstRun(input_set, Anchor(0, self.snapshot), Outcome("a run of the graph", float("inf"), [finding]))

    def _by_runtime(self, input_set: InputSet, *notes: str) -> FirstRun:
        """Begin with no more than the snapshot's own runtime, and hold that to the expected outputs."""
        anchor, runtime = Anchor(0, self.snapshot), self.oracle.named(self.oracle.first_to_answer(input_set) or "")
        answer = self.oracle.answer(runtime, input_set) if runtime else NoAnswer()
        if runtime is None or isinstance(answer, NoAnswer) or not input_set.expected:
            why = "later snapshots are held to this one" if runtime else "nothing can run it"
            return FirstRun(input_set, anchor, Outcome(why, compared=False, notes=notes))
        findings, error, rtol = [], 0.0, self.tolerance.rtol
        for name, want in input_set.expected.items():
            found = compare(answer[name], want, ceiling(want) if rtol is None else relative_bound(want, rtol))
            error = max(error, found.error)
            if not found.agrees:
                mismatch = found.mismatch(name, input_set.index)
                message = f"The expected {name} is not what {runtime.name} computes: {describe(mismatch)}"
                findings.append(EXPECTED_IS_WRONG.finding(message, mismatch=mismatch))
        return FirstRun(
            input_set, anchor, Outcome(f"the outputs, against {EXPECTED}", error, findings, notes=notes), True
        )

    def _witness_a_probe(self, probe: FirstRun) -> None:
        flow, imported = probe.anchor.flow, probe.anchor.imported
        assert flow is not None and imported is not None
        outputs = OutputNoise(flow, self.tolerance)
        check = DifferentialCheck(outputs, imported, self.oracle, probe.input_set, self.hosted.disputed)
        findings = check.judge_a_probe().findings
        found = errors(self.transitions.sanitized(flow, looks_for_gaps=False))
        probe.outcome = Outcome("the outputs, against two witnesses", 0.0, findings, bool(findings), found)
