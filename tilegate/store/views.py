"""Jobs, batches and findings as the store gives them out. The API sends these as they are."""

from datetime import datetime
from typing import Generic, Literal, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field

from tilegate.report import Verdict
from tilegate.report.model import Severity
from tilegate.store.jobs.request import Kind

State = Literal["queued", "running", "done", "cancelled"]
ItemT = TypeVar("ItemT")


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True, validate_by_name=True, serialize_by_alias=True)


class Page(View, Generic[ItemT]):
    items: list[ItemT]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class JobLink(View):
    id: str
    kind: Kind
    state: State
    verdict: Verdict | None


class Job(JobLink):
    project: str
    name: str
    branch: str | None
    commit: str | None
    priority: int
    pinned: bool = Field(description="Retention never removes a pinned job.")
    created: datetime
    started: datetime | None = Field(description="When its latest attempt began.")
    finished: datetime | None
    attempt: int = Field(description="How many times a worker has taken it.")
    current_pass: str | None
    summary: str | None
    blamed_pass: str | None
    blamed_rule: str | None
    batch_id: str | None
    source_id: str | None = Field(
        description="The job that this one reruns, reduces, writes the sources of, or was found by."
    )
    reused_from: str | None = Field(description="The equal job whose report this one has.")
    waiting_for: list[str] = Field(description="The devices that a running job has yet to hear from.")
    artifacts: list[str] = Field(description="The files that it produced, each at `artifacts/{name}` below the job.")
    derived: list[JobLink] = Field(description="The jobs whose `source_id` is this one, oldest first.")


class Batch(View):
    id: str
    state: Literal["running", "done"]
    verdict: Verdict | None = Field(description="The worst of its jobs', once all have ended. Cancelled is `error`.")
    project: str
    name: str | None
    branch: str | None
    commit: str | None
    created: datetime
    finished: datetime | None
    size: int
    counts: dict[str, int] = Field(description="Its jobs by verdict, and by state where they have none.")


class FoundFinding(View):
    job_id: str
    created: datetime
    project: str
    name: str
    branch: str | None
    commit: str | None
    pass_: str = Field(alias="pass")
    rule: str
    code: str
    severity: Severity
    op_kind: str | None
    op: str | None
    function: str | None
    message: str
    origin: list[str]


class Load(View):
    """The work that has not ended."""

    queued: int
    running: int
    waiting: int = Field(description="For devices.")
    oldest_queued: datetime | None
    workers: dict[str, int] = Field(description="How many jobs each busy worker has.")


def shown(state: str) -> State:
    """Give a state as users see it. A job that waits for devices holds no worker, but to them it is still running."""
    return "running" if state == "waiting" else cast(State, state)
