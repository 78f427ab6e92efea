"""History's answers. A model is a job's name on one target, within a project."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from tilegate.report import Finding, Report, Status, Verdict
from tilegate.store.jobs.request import Label, Prose, Time
from tilegate.store.views import State, View

Waivable = Literal["new_failure", "missing", "cycles", "memory"]
ChangeKind = Waivable | Literal["no_answer", "known_failure", "traffic", "fixed", "improved", "added"]
Percent = Annotated[float, Field(ge=0, le=1e6)]


class Unknown(Exception):
    """History holds nothing to answer with. The message says what is lacking."""


class Measures(View):
    cycles: int | None = Field(description="Summed over the input sets.")
    peak_bytes: dict[str, int] = Field(description="By tier, the highest of the input sets.")
    ddr_bytes: int | None = Field(description="Moved to and from DDR, summed over the input sets.")
    max_abs_error: float | None = Field(description="The largest after any pass.")
    pass_seconds: dict[str, float]

    @classmethod
    def of(cls, report: Report) -> Self:
        cycles = [run.cycles for run in report.runs if run.cycles is not None]
        moves = [size for run in report.runs for path, size in run.moved_bytes.items() if "DDR" in path.split("->")]
        tiers = dict.fromkeys(tier for run in report.runs for tier in run.peak_bytes)
        errors = [row.numerics.max_abs_error for row in report.passes if row.numerics.max_abs_error is not None]
        seconds: dict[str, float] = {}
        for row in report.passes:
            if row.status != "not_run":
                seconds[row.name] = seconds.get(row.name, 0) + row.seconds
        return cls(
            cycles=sum(cycles) if cycles else None,
            peak_bytes={tier: max(run.peak_bytes.get(tier, 0) for run in report.runs) for tier in tiers},
            ddr_bytes=sum(moves) if report.runs else None,
            max_abs_error=max(errors, default=None),
            pass_seconds=seconds,
        )


class Result(View):
    """One job, as history sees it."""

    job_id: str
    created: datetime
    name: str
    target: str
    branch: str | None
    commit: str | None
    state: State
    verdict: Verdict | None
    summary: str | None
    blamed_pass: str | None
    blamed_rule: str | None
    cause: str | None = Field(description="The `id` of its group of failures.")
    reused_from: str | None = Field(description="If set, the passes' times are that job's.")
    measures: Measures | None

    @property
    def answered(self) -> bool:
        return self.verdict not in (None, "error")


class Onset(View):
    failing: bool = Field(description="Whether the model fails, or is rejected, at its newest commit.")
    latest: Result
    first_failed: Result | None = Field(description="Where the present run of failures began.")
    last_passed: Result | None
    unanswered: list[str] = Field(description="Commits between those two that gave no answer, so may be at fault.")


class Trend(View):
    points: list[Result] = Field(description="One for each commit, oldest first.")


class Cause(View):
    """Failures that blame the same pass, rule and kind of op."""

    id: str
    project: str
    blamed_pass: str | None
    rule: str | None
    op_kind: str | None
    device: str | None
    jobs: int
    first_seen: datetime
    last_seen: datetime
    first: Result = Field(description="At the earliest commit.")
    last: Result = Field(description="At the newest commit.")


class Causes(View):
    items: list[Cause]


class Build(View):
    """The jobs of one commit: the latest for each model."""

    commit: str
    verdict: Verdict | None = Field(description="The worst of its models', once all have ended.")
    results: list[Result]


class Builds(View):
    items: list[Build] = Field(description="The newest commit first.")


class Difference(View):
    field: str
    before: Any
    after: Any


class PassPair(View):
    name: str
    before: Status | None
    after: Status | None
    seconds: tuple[float | None, float | None]
    ops: tuple[int | None, int | None]
    max_abs_error: tuple[float | None, float | None]


class JobDiff(View):
    before: Result
    after: Result
    request: list[Difference] = Field(description="The options and files that differ.")
    outcome: list[Difference] = Field(description="The verdict, blame and measures that differ.")
    passes: list[PassPair]
    findings_gone: list[Finding]
    findings_new: list[Finding]


class NewWaiver(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Label = "default"
    name: Label = Field(description="The model.")
    target: Label | None = Field(None, description="By default, any.")
    change: Waivable | None = Field(None, description="By default, any.")
    reason: Prose
    expires: Time


class Waiver(View):
    id: str
    created: datetime
    author: str
    project: str
    name: str
    target: str | None
    change: Waivable | None
    reason: str
    expires: datetime


class Waivers(View):
    items: list[Waiver]


class Change(View):
    kind: ChangeKind
    name: str
    target: str
    detail: str
    before: Result | None
    after: Result | None


class BuildDiff(View):
    before: str
    after: str
    models: int
    changes: list[Change]


class Thresholds(BaseModel):
    cycles_percent: Percent = Field(5, description="By how much a model's cycles may grow.")
    memory_percent: Percent = Field(5, description="By how much its peak use of any tier may grow.")


class JudgedChange(Change):
    blocks: bool
    waiver: Waiver | None


class Gate(View):
    verdict: Literal["passed", "failed", "error"] = Field(
        description="`error`: nothing is worse, but not all is known."
    )
    summary: str
    commit: str
    against: str
    baseline: str | None = Field(description="The commit of that branch that it was compared with.")
    models: int
    pending: int = Field(description="Jobs of either commit that have yet to end.")
    changes: list[JudgedChange] = Field(description="Those that block come first.")
