"""Which rows a listing wants, and where its next page starts."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import ColumnElement, Select, SQLColumnExpression, select, true, tuple_
from sqlalchemy.orm import Session

from tilegate.report import Verdict
from tilegate.report.model import Severity
from tilegate.store import refs
from tilegate.store.database import storable
from tilegate.store.jobs.request import HISTORY_KINDS, Kind, Label, Time
from tilegate.store.tables import BatchRow, FindingRow, Job, ResultRow
from tilegate.store.tokens import Projects
from tilegate.store.views import ItemT, Page, State

RowT = TypeVar("RowT", Job, BatchRow)

Conditions = list[ColumnElement[bool]]
ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)  # a report prints FAILED


class BadCursor(Exception):
    """The cursor was not made by this service."""


class Filter(BaseModel):
    """Each field that is set must match."""

    model_config = ConfigDict(extra="forbid")

    project: Label | None = None
    branch: Label | None = None
    commit: Label | None = Field(None, description="A hash may be cut short.")
    name: Label | None = None
    since: Time | None = Field(None, description="Submitted at or after this. UTC, unless it has an offset.")
    until: Time | None = Field(None, description="Submitted before this.")

    def wide(self, column: Any) -> Any:
        """Keep SQLite off the index of a label that many rows share.

        With no statistics, it would take that index over the commit's.
        """
        return column + "" if self.commit else column

    def labels_of(self, table: Any, session: Session, projects: Projects) -> Conditions:
        """Match the labels. A commit may be short, and a branch may be given with its remote."""
        visible = [among(Job.project + "", projects), *equal((Job.project + "", self.project))]
        branch = self.branch
        if branch and refs.without_remote(branch) != branch:
            branch = refs.branch_meant(session, Job.branch, branch, *visible)
        conditions = equal((self.wide(table.branch), branch), (table.name, self.name))
        if self.commit:
            conditions.append(table.commit.in_(refs.commits_meant(session, Job.commit, self.commit, *visible)))
        return conditions

    def span_of(self, table: Any) -> Conditions:
        conditions = equal((self.wide(table.project), self.project))
        if self.since:
            conditions.append(table.created >= self.since)
        if self.until:
            conditions.append(table.created < self.until)
        return conditions


class JobFilter(Filter):
    verdict: Annotated[Verdict | None, ANY_CASE] = None
    pass_: Label | None = Field(None, alias="pass", description="The pass that was blamed.")
    rule: Label | None = Field(None, description="The rule that was blamed.")
    state: Annotated[State | None, ANY_CASE] = None
    kind: Annotated[Kind | Literal["all"] | None, ANY_CASE] = Field(
        None, description="By default, checks, traces and uploads."
    )
    batch: Label | None = None
    cause: Label | None = Field(None, description="The `id` of a group of failures.")
    pinned: bool | None = None

    def conditions(self, session: Session, projects: Projects) -> Conditions:
        conditions = self.labels_of(Job, session, projects) + self.span_of(Job)
        conditions += equal((Job.verdict, self.verdict), (Job.blamed_pass, self.pass_), (Job.blamed_rule, self.rule))
        conditions += equal((Job.batch_id, self.batch), (Job.pinned, self.pinned))
        if self.state:
            conditions.append(Job.state.in_(["running", "waiting"] if self.state == "running" else [self.state]))
        if self.kind != "all":
            conditions.append(Job.kind.in_([self.kind] if self.kind else HISTORY_KINDS))
        if self.cause:
            conditions.append(Job.id.in_(select(ResultRow.job_id).where(ResultRow.cause == self.cause)))
        return conditions


class FindingFilter(Filter):
    verdict: Annotated[Verdict | None, ANY_CASE] = Field(None, description="Of the finding's job.")
    pass_: Label | None = Field(None, alias="pass")
    rule: Label | None = None
    code: Label | None = None
    severity: Annotated[Severity | None, ANY_CASE] = None
    op_kind: Label | None = None
    job: Label | None = None

    def conditions(self, session: Session, projects: Projects) -> Conditions:
        row = FindingRow
        conditions = self.labels_of(Job, session, projects) + self.span_of(row) + equal((Job.verdict, self.verdict))
        conditions += equal((row.pass_name, self.pass_), (row.rule, self.rule), (row.code, self.code))
        return conditions + equal((row.severity, self.severity), (row.op_kind, self.op_kind), (row.job_id, self.job))


@dataclass(frozen=True)
class Cursor:
    """The last row of a page. It is a place in the order, not a count, so new rows never shift the next page."""

    created: datetime
    id: str
    position: int = 0

    def __str__(self) -> str:
        text = f"{self.created.isoformat()} {self.id} {self.position}"
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            created, row_id, position = base64.urlsafe_b64decode(text + "==").decode().split(" ")
            return cls(datetime.fromisoformat(created).astimezone(UTC), storable(row_id), int(position[:9]))
        except (ValueError, OverflowError):
            raise BadCursor("The cursor is not the `next` of an earlier page.") from None


def newest_first(
    session: Session,
    query: Select[RowT],
    table: type[RowT],
    describe: Callable[[Session, Sequence[RowT]], list[ItemT]],
    limit: int,
    cursor: str | None,
) -> Page[ItemT]:
    if cursor:
        after = Cursor.parse(cursor)
        query = query.where(tuple_(table.created, table.id) < (after.created, after.id))
    found = session.scalars(query.order_by(table.created.desc(), table.id.desc()).limit(limit + 1)).all()
    following = str(Cursor(found[limit - 1].created, found[limit - 1].id)) if found[limit:] else None
    return Page(items=describe(session, found[:limit]), next=following)


def equal(*pairs: tuple[SQLColumnExpression[Any], object]) -> Conditions:
    return [column == value for column, value in pairs if value is not None]


def among(column: SQLColumnExpression[str], projects: Projects) -> ColumnElement[bool]:
    return true() if projects is None else column.in_(sorted(projects))
