"""History's answers. A model is a job's name on one target, within a project."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from tilegate.report import Finding, Report, Status, Verdict
from tilegate.report.model import Run
from tilegate.store.jobs.request import Destination, Label, Prose, Time
from tilegate.store.views import State, View

Waivable = Literal["new_failure", "flaky", "missing", "cycles", "memory"]
ChangeKind = Waivable | Literal["no_answer", "known_failure", "traffic", "fixed", "improved", "added"]
GateVerdict = Literal["passed", "failed", "error"]
Standing = Literal["passed", "known_failures", "running", "error", "failed"]
Percent = Annotated[float, Field(ge=0, le=1e6)]


class Unknown(Exception):
    """History holds nothing to answer with. The message says what is lacking."""


class SetMeasures(View):
    """What the program took on one input set."""

    file: str | None = Field(description="The first digits of its file's digest. Null if it was generated.")
    dims: dict[str, int]
    cycles: int | None
    peak_bytes: dict[str, int]
    ddr_bytes: int

    @classmethod
    def of(cls, run: Run, digest: str | None, off_chip: str) -> Self:
        moved = sum(size for path, size in run.moved_bytes.items() if off_chip in path.split("->"))
        file = digest and digest[:12]
        return cls(file=file, dims=run.dims, cycles=run.cycles, peak_bytes=run.peak_bytes, ddr_bytes=moved)


class Measures(View):
    cycles: int | None = Field(description="Summed over the input sets.")
    peak_bytes: dict[str, int] = Field(description="By tier, the highest of the input sets.")
    ddr_bytes: int | None = Field(description="Moved to and from DDR, summed over the input sets.")
    max_abs_error: float | None = Field(description="The largest after any pass.")
    pass_seconds: dict[str, float]
    input_sets: list[SetMeasures] = Field(description="The gate compares these, one by one.")

    @classmethod
    def of(cls, report: Report, inputs: Sequence[str] = ()) -> Self:
        """`inputs` are the digests of the job's input sets."""
        digests = inputs if len(inputs) == len(report.runs) else [None] * len(report.runs)
        off_chip = report.target.off_chip if report.target else "DDR"
        sets = [SetMeasures.of(run, digest, off_chip) for run, digest in zip(report.runs, digests, strict=True)]
        cycles = [run.cycles for run in report.runs if run.cycles is not None]
        tiers = dict.fromkeys(tier for run in report.runs for tier in run.peak_bytes)
        errors = [row.numerics.max_abs_error for row in report.passes if row.numerics.max_abs_error is not None]
        seconds: dict[str, float] = {}
        for row in report.passes:
            if row.status != "not_run":
                seconds[row.name] = seconds.get(row.name, 0) + row.seconds
        return cls(
            cycles=sum(cycles) if cycles else None,
            peak_bytes={tier: max(run.peak_bytes.get(tier, 0) for run in report.runs) for tier in tiers},
            ddr_bytes=sum(each.ddr_bytes for each in sets) if sets else None,
            max_abs_error=max(errors, default=None),
            pass_seconds=seconds,
            input_sets=sets,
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
    flaky: bool = Field(description="Whether an equal job, under the same compiler, came out the other way.")
    variant: str | None = Field(description="What sets it apart from its model's other jobs at this commit.")


class Onset(View):
    failing: bool = Field(description="Whether the model fails, is rejected or is flaky at its newest commit.")
    latest: Result
    first_failed: Result | None = Field(description="Where the present run of failures began.")
    last_passed: Result | None
    unanswered: list[str] = Field(description="Commits between those two that gave no answer, so may be at fault.")
    first_of_cause: Result | None = Field(description="Where it began to fail in the way that it does now.")
    other_targets: list[str] = Field(description="If no target was named: those of the newest commit not chosen.")


class Trend(View):
    points: list[Result] = Field(description="One for each commit, oldest first.")
    other_targets: list[str] = Field(description="If no target was named: those of the newest commit not chosen.")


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

    project: Destination = "default"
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
    warning: str | None = Field(None, description="Set if no job of the project is of this model.")


class Waivers(View):
    items: list[Waiver]


class Change(View):
    kind: ChangeKind
    name: str
    target: str
    variant: str | None = Field(description="Which of the model's jobs, if it has several.")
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


class Judgement(View):
    """What the gate concludes of a commit."""

    verdict: GateVerdict = Field(description="`error`: nothing is worse, but not all is known.")
    standing: Standing = Field(
        description="The verdict, but `running` while it waits for jobs, and `known_failures` unless every job passed."
    )
    summary: str
    commit: str
    against: str
    baseline: str | None = Field(description="The commit of that branch that it was compared with.")
    models: int
    pending: int = Field(description="Jobs of either commit that have yet to end.")


class Gate(Judgement):
    changes: list[JudgedChange] = Field(description="Those that block come first.")
    notes: list[str] = Field(description="What a reader should know, though it does not block.")


class Build(View):
    """The jobs that count among those that one branch sent for one commit."""

    commit: str
    verdict: Verdict | None = Field(description="The worst of its jobs', once all have ended. A flaky one has failed.")
    abandoned: bool = Field(description="Whether a force-push took it off the branch.")
    gate: Judgement
    blocking: list[JudgedChange] = Field(description="The changes for which the gate blocks it.")
    results: list[Result]


class Builds(View):
    items: list[Build] = Field(description="The newest commit first.")
