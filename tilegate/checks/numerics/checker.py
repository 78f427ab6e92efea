"""The instrument that runs the program: first against a witness, then after each pass, and at last on the machine."""

from collections.abc import Collection
from dataclasses import replace
from typing import Protocol

from tilegate.checks.checkers import RuleChecker
from tilegate.checks.numerics.baseline import Baseline, Case, first_not_finite, run_whole
from tilegate.checks.numerics.coverage import unwritten
from tilegate.checks.numerics.panel import Panel
from tilegate.checks.numerics.stepwise import Outcome, Stepwise
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.numerics.witnessing import Referee
from tilegate.checks.recorder import INPUT, Ledger
from tilegate.checks.registry import errors
from tilegate.checks.sanitizers import sanitize
from tilegate.errors import Rejected
from tilegate.frontends.source import Imported
from tilegate.ir import Module
from tilegate.options import CheckOptions
from tilegate.pipeline import Context, Instrument, Pass
from tilegate.report import Finding, Numerics
from tilegate.simulator import Stopped
from tilegate.simulator.stream.unrolling import is_straight, launches_of

# Traps that the inputs' values cause, when no witness can run the graph on them either.
_BAD_VALUES = ("index-out-of-range", "host-op-failed", "too-many-trips", "result-has-its-type", "out-of-bounds")


class Submission(Protocol):
    """What the checker needs of a job. Inputs are read only once the graph is known to be sound."""

    own_form: bool
    imported: Imported

    def panel(self, module: Module) -> Panel:
        """The witnesses, with the input sets that this module can serve."""


class NumericsChecker(Instrument):
    def __init__(self, ledger: Ledger, rules: RuleChecker, submission: Submission, options: CheckOptions) -> None:
        self.ledger, self.rules, self.submission, self.options = ledger, rules, submission, options
        self.panel: Panel | None = None
        self.referee: Referee | None = None
        self.first: Module | None = None  # the first that could run
        self.stepwise: Stepwise | None = None
        self.last_run: tuple[Module, list[Baseline]] | None = None  # the latest whole run
        self.sanitized: Module | None = None  # the latest
        self.witnessed = False

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        skipped: Collection[str] = self.options.unchecked
        if self.ledger.blame is not None or self.rules.awaiting_repair or step.name in skipped:
            why = "the pass was left unchecked" if step.name in skipped else "the module is not well formed"
            self.ledger.row.numerics = Numerics(method=why)
        elif self.panel is None:
            self._first_run(after, context)
        elif self.options.numerics == "every-pass":
            self._compare(step, before, after, context)
        else:
            self.ledger.row.numerics = Numerics(method="only the final outputs are compared")

    def _run(self, module: Module, context: Context, keeps: bool = True) -> list[Baseline] | tuple[Stopped, Case]:
        assert self.panel is not None
        baselines = []
        for case in self.panel.cases:
            try:
                baselines.append(run_whole(module, case, context.target, keeps=keeps))
            except Stopped as stopped:
                return stopped, case
        self.last_run = module, baselines
        return baselines

    def _first_run(self, module: Module, context: Context) -> None:
        ledger, own_form = self.ledger, self.submission.own_form
        self.first, self.panel = module, self.submission.panel(module)
        self.panel.consult(module.output_names)
        ran = self._run(module, context)
        if isinstance(ran, tuple):
            finding = trapped(module, ran[0], ran[1].index)
            if not own_form and finding.rule in _BAD_VALUES and not self.panel.has_an_answer():
                nodes = ", ".join(finding.origin) or finding.op
                raise Rejected(f"Input set {ran[1].index} does not suit the graph: at {nodes}, {ran[0]}.")
            ledger.numerics(float("inf"), "a run of the graph", [finding])
            ledger.add([finding], INPUT if own_form else None)
            return
        ledger.add(self._sanitized(module, ran, context), INPUT if own_form else None)
        tensors = self.submission.imported.tensors
        self.referee = Referee(self.panel, module, tensors, context.target, self.options.tolerance)
        judgement = self.referee.judge(ran)
        self.witnessed = judgement.compared
        if judgement.compared:
            ledger.numerics(judgement.error, f"the outputs, against {self.referee.names}", judgement.findings)
        else:
            ledger.row.numerics = Numerics(method="there is no witness")
        ledger.add(judgement.findings, INPUT if own_form or judgement.blames_input else None)
        ledger.add(next(filter(None, (list(first_not_finite(module, each)) for each in ran)), []))
        if self.options.numerics == "every-pass":
            self.stepwise = Stepwise(module, ran, context.target, self.options.pass_tolerance or 0.0)
        self.last_run = self.last_run if module.has("allocated") else None

    def _compare(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        assert self.stepwise is not None
        self.last_run = None
        if self.stepwise.current.module is not before:  # an unchecked pass came between, so start afresh from there
            ran = self._run(before, context)
            if isinstance(ran, tuple):
                self.ledger.refuse_input([trapped(before, ran[0], ran[1].index)], before)
                return
            self.stepwise = Stepwise(before, ran, context.target, self.stepwise.share)
        outcome = self.stepwise.step(after, step)
        if outcome.whole and after.has("allocated") and outcome.findings and self._convicts_an_earlier_pass(context):
            self.ledger.row.numerics = Numerics(method="an earlier pass is at fault")
            return
        self.ledger.numerics(outcome.error, outcome.method, outcome.findings)
        baselines = self.stepwise.baselines
        if after.has("allocated") and all(finding.mismatch for finding in outcome.findings):
            if outcome.whole:
                self.last_run = after, baselines
            elif is_straight(after):
                baselines = [replace(each, launches=launches_of(after, each.case.sizes(after))) for each in baselines]
            # A sanitizer can say why values are wrong, so it speaks first.
            self.ledger.add(self._sanitized(after, baselines, context))
        elif step.foreign and not outcome.findings:
            self.ledger.add(self._sanitized(after, baselines, context))
        self.ledger.add(outcome.findings)
        # For `conclude`, but here its time and memory are this pass's. What a faulty program gives is of use too.
        is_last = after.has("synchronized") or (after.has("allocated") and self.ledger.blame is not None)
        if is_last and self.last_run is None:
            self._run(after, context, keeps=False)

    def _sanitized(self, module: Module, baselines: list[Baseline], context: Context) -> list[Finding]:
        if module is self.sanitized:
            return []
        self.sanitized = module
        if not module.has("allocated"):
            return unwritten(module, baselines[0].case, context.target) if module.has("tiled") else []
        found = (finding for baseline in baselines for finding in sanitize(module, baseline.launches, context))
        distinct = {(each.rule, each.function, each.op, *(side.op for side in each.accesses)): each for each in found}
        return list(distinct.values())

    def conclude(self, module: Module, context: Context) -> None:
        """Run the final program whole, and hold its outputs to what the first run was held to."""
        if self.referee is None or self.ledger.blame is not None:
            return
        last = self.ledger.history[-1]
        if self.last_run is not None and self.last_run[0] is module:
            findings, ran = [], self.last_run[1]
        elif isinstance(fresh := self._run(module, context, keeps=False), tuple):
            findings, ran = [trapped(module, fresh[0], fresh[1].index)], []
        else:
            findings, ran = self._sanitized(module, fresh, context), fresh
        judgement = self.referee.confirm(module, ran)
        wrong = judgement.findings or (not ran and findings)
        if wrong and self._convicts_an_earlier_pass(context):
            self.ledger.add(findings + judgement.findings, row=last.row)
            return
        if (last.row.numerics.status == "not_run" or module.has("synchronized")) and module is not self.first:
            method = f"the outputs, against {self.referee.names}"
            self.ledger.numerics(judgement.error, method, findings + judgement.findings, last.row)
        self.ledger.add(findings, row=last.row)
        if not errors(judgement.findings):
            self.ledger.add(judgement.findings, row=last.row)
        else:  # every pass is sound alone, so it is the rounding of the one that moved values most
            reordering = [step for step in self.ledger.history[:0:-1] if step.row.changed and not step.pass_.exact]
            culprit = max(reordering, key=lambda step: step.row.numerics.max_abs_error or 0, default=last)
            self.ledger.numerics(judgement.error, "the final outputs", judgement.findings, culprit.row)
            self.ledger.convict(culprit, judgement.findings)

    def _convicts_an_earlier_pass(self, context: Context) -> bool:
        """A fault can hide from a kernel's first call, or in an unchecked pass. Replay all calls and passes."""
        assert self.first is not None and self.panel is not None
        baselines = [run_whole(self.first, case, context.target) for case in self.panel.cases]
        replay = Stepwise(self.first, baselines, context.target, self.options.pass_tolerance or 0.0, every_call=True)
        start = next(index for index, step in enumerate(self.ledger.history) if step.after is self.first)
        for step in self.ledger.history[start + 1 :]:
            findings = errors(self.rules.judge.findings(step.after))
            outcome = Outcome("the rules", findings=findings) if findings else replay.step(step.after, step.pass_)
            if outcome.findings:
                if not findings:
                    self.ledger.numerics(outcome.error, f"{outcome.method}, on every call", outcome.findings, step.row)
                self.ledger.convict(step, outcome.findings)
                return True
        return False
