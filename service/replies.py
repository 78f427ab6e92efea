"""The bodies of the API's replies. The report has its own model, in `tilegate.report`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tilegate.report import PassReport, Verdict

State = Literal["queued", "running", "done", "cancelled"]


class Job(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    state: State
    project: str
    name: str
    branch: str | None
    commit: str | None
    created: datetime
    started: datetime | None = Field(description="When its latest attempt began.")
    finished: datetime | None
    attempt: int = Field(description="How many times a worker has taken it.")
    current_pass: str | None
    verdict: Verdict | None = Field(description="Null until the job is done.")
    summary: str | None
    blamed_pass: str | None
    blamed_rule: str | None


class JobPage(BaseModel):
    items: list[Job]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class Passes(BaseModel):
    attempt: int = Field(description="The rows start again when this changes.")
    items: list[PassReport]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
