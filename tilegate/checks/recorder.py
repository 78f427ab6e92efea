"""The record of one pipeline run: a row for each pass, and the blame. Checkers write to it; it ends the run."""

import math
import time
from dataclasses import dataclass

from tilegate.checks.registry import Rule, reported
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.pipeline import Context, Halt, Instrument, Pass, Timing
from tilegate.pipeline.instruments import snapshot_name
from tilegate.report import Blame, Finding, Numerics, PassReport, Progress

INPUT = "input"
MAX_FINDINGS = 200  # in one row

PASS_RAISED = reported(
    "pass-finishes",
    "PASS_RAISED",
    """A pass raised an exception, or its command crashed, on a module that had met every rule.

    That is a fault in the pass. The `Before` snapshot is its input.""",
)
PASS_MEMORY = reported(
    "pass-memory-limit",
    "PASS_MEMORY_LIMIT",
    """A pass, or the checks around it, ran out of memory.

    Use smaller inputs, or raise the worker's memory cap.""",
)
PASS_TIME = reported(
    "pass-time-limit",
    "PASS_TIME_LIMIT",
    """An external command outlasted its `seconds`, or a job reached the worker's time cap during this pass.

    Use smaller inputs, or raise the limit.""",
)
PASS_GARBAGE = reported(
    "pass-output-readable",
    "PASS_OUTPUT_UNREADABLE",
    """A pass left no output, or one that is not a graph in the form that it was given.

    The message says what the reader made of it.""",
)


class PassFault(Exception):
    """Raised for a pass that gave no module, by whatever ran it. `log` is what the pass wrote to standard error."""

    def __init__(self, rule: Rule, message: str, log: str | None = None) -> None:
        super().__init__(message)
        self.finding = rule.finding(message, phase="during", log=log)


def finding_for(error: BaseException) -> Finding:
    if isinstance(error, PassFault):
        return error.finding
    return PASS_RAISED.finding(f"The pass raised {type(error).__name__}: {error}", phase="during")


@dataclass(frozen=True)
class Step:
    """A pass that has run."""

    row: PassReport
    pass_: Pass
    before: Module
    after: Module


class Ledger(Instrument):
    """List it first and its `timing` last, so that its rows open before all other hooks and close after them."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress, self.timing = progress, Timing()
        self.rows: list[PassReport] = []
        self.history: list[Step] = []
        self.blame: Blame | None = None
        self.cause: Finding | None = None
        self.kept: dict[str, Module] = {}
        self._opened: float | None = None

    @property
    def row(self) -> PassReport:
        return self.rows[-1]

    def before_pass(self, step: Pass, module: Module, context: Context) -> None:
        self.open(step.name)

    def open(self, name: str) -> None:
        self.rows.append(PassReport(name=name))
        self._opened, self.timing.latest = time.perf_counter(), 0.0
        if self.progress:
            self.progress.started(name)

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        self.row.changed = before.digest != after.digest
        self.row.ops = sum(len(function.ops) for function in after.functions.values())
        self.history.append(Step(self.row, step, before, after))
        if self.blame is not None:
            if self.row.status == "failed":
                self._keep(step.name, before, after)
            raise Halt
        self.close()

    def pass_raised(self, step: Pass, module: Module, error: Exception, context: Context) -> None:
        if not isinstance(error, Rejected | MemoryError):
            self.add([finding_for(error)])
            self._keep(step.name, module, None)
            raise Halt

    def after_pipeline(self, module: Module, context: Context) -> None:
        self.close()

    def out_of_memory(self) -> None:
        self.add([PASS_MEMORY.finding("The pass, or the checks around it, ran out of memory.", phase="during")])

    def passed(self) -> None:
        """A checker has looked at this pass's result. Until one has, its status is `not_run`."""
        if self.row.status == "not_run":
            self.row.status = "passed"

    def numerics(self, error: float, method: str, findings: list[Finding], row: PassReport | None = None) -> None:
        failed = any(finding.severity == "error" for finding in findings)
        largest = error if math.isfinite(error) else None
        (row or self.row).numerics = Numerics(
            status="failed" if failed else "passed", max_abs_error=largest, method=method
        )

    def add(self, findings: list[Finding], culprit: str | None = None, row: PassReport | None = None) -> None:
        """The first error blames the row's own pass, unless a `culprit` is named."""
        row = row or self.row
        row.findings += findings[: max(0, MAX_FINDINGS - len(row.findings))]
        if error := next((finding for finding in findings if finding.severity == "error"), None):
            row.status = "failed"
            if self.blame is None:
                where = {"function": error.function, "op": error.op, "origin": error.origin}
                self.blame, self.cause = Blame(pass_=culprit or row.name, rule=error.rule, **where), error

    def convict(self, step: Step, findings: list[Finding]) -> None:
        """Blame a pass whose row has already closed."""
        self.add(findings, row=step.row)
        self._keep(step.row.name, step.before, step.after)

    def refuse_input(self, findings: list[Finding], module: Module) -> None:
        """The module is broken before this pass. That is the work of the last pass to change it, unchecked."""
        culprit = next((step.row.name for step in reversed(self.history[1:]) if step.row.changed), INPUT)
        self.add([finding.model_copy(update={"phase": "before"}) for finding in findings], culprit)
        self._keep(self.row.name, module, None)
        raise Halt

    def _keep(self, name: str, before: Module, after: Module | None) -> None:
        for phase, module in (("before", before), ("after", after)):
            if module is not None and module.functions:
                self.kept[snapshot_name(phase, name)] = module

    def close(self) -> None:
        if self._opened is not None:
            self.row.seconds = self.timing.latest
            self.row.check_seconds = time.perf_counter() - self._opened - self.row.seconds
            self._opened = None
            if self.progress:
                self.progress.finished(self.row)
