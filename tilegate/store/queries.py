"""Reading jobs back. Nothing here changes one."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, select, tuple_

from tilegate.report import PassReport, Verdict
from tilegate.store.database import Database, storable
from tilegate.store.jobs import recorded_passes
from tilegate.store.request import Label
from tilegate.store.tables import Job


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Time = Annotated[datetime, AfterValidator(_in_utc)]


class JobFilter(BaseModel):
    """Each field that is set must match exactly."""

    model_config = ConfigDict(extra="forbid")

    project: Label | None = None
    branch: Label | None = None
    commit: Label | None = None
    name: Label | None = None
    verdict: Verdict | None = None
    pass_: Label | None = Field(None, alias="pass", description="The pass that was blamed.")
    rule: Label | None = Field(None, description="The rule that was blamed.")
    since: Time | None = Field(None, description="Submitted at or after this. UTC, unless it has an offset.")
    until: Time | None = Field(None, description="Submitted before this.")

    def conditions(self) -> list[ColumnElement[bool]]:
        equal = [
            (Job.project, self.project),
            (Job.branch, self.branch),
            (Job.commit, self.commit),
            (Job.name, self.name),
            (Job.verdict, self.verdict),
            (Job.blamed_pass, self.pass_),
            (Job.blamed_rule, self.rule),
        ]
        conditions = [column == value for column, value in equal if value is not None]
        if self.since:
            conditions.append(Job.created >= self.since)
        if self.until:
            conditions.append(Job.created < self.until)
        return conditions


@dataclass(frozen=True)
class Cursor:
    """The last job of a page. It is a place in the order, not a count, so new jobs never shift the next page."""

    created: datetime
    id: str

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(f"{self.created.isoformat()} {self.id}".encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            created, job_id = base64.urlsafe_b64decode(text + "==").decode().split(" ")
            return cls(_in_utc(datetime.fromisoformat(created)), storable(job_id))
        except ValueError:
            raise ValueError("is not the `next` of an earlier page") from None


@dataclass(frozen=True)
class Page:
    jobs: list[Job]
    next: Cursor | None


class Queries:
    def __init__(self, database: Database) -> None:
        self.database = database

    def ping(self) -> None:
        with self.database.reading() as session:
            session.execute(select(1))

    def job(self, job_id: str) -> Job | None:
        with self.database.reading() as session:
            return session.get(Job, storable(job_id))

    def report(self, job: Job) -> str | None:
        """The JSON as it was stored, or None until the job is done."""
        with self.database.reading() as session:
            return session.scalar(select(Job.report).where(Job.id == job.id))

    def passes(self, job: Job) -> list[PassReport]:
        """The rows that the job's current attempt has written so far."""
        if job.state == "queued":  # any rows are those of an attempt that was given up
            return []
        with self.database.reading() as session:
            return recorded_passes(session, job.id, job.attempt)

    def find(self, wanted: JobFilter, limit: int, after: Cursor | None = None) -> Page:
        """Newest first."""
        query = select(Job).where(*wanted.conditions()).order_by(Job.created.desc(), Job.id.desc())
        if after:
            query = query.where(tuple_(Job.created, Job.id) < (after.created, after.id))
        with self.database.reading() as session:
            found = list(session.scalars(query.limit(limit + 1)))
        jobs = found[:limit]
        return Page(jobs, Cursor(jobs[-1].created, jobs[-1].id) if len(found) > limit else None)
