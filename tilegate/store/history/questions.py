"""The questions that history answers. The caller has made sure that the reader may see the project."""

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from tilegate.store.database import Database
from tilegate.store.filters import among, equal
from tilegate.store.history import comparing, gating, results
from tilegate.store.history.models import (
    Build,
    BuildDiff,
    Builds,
    Cause,
    Causes,
    Gate,
    JobDiff,
    Onset,
    Result,
    Thresholds,
    Trend,
    Unknown,
)
from tilegate.store.history.results import NEWEST_FIRST, OLDEST_FIRST, Model
from tilegate.store.jobs.batches import worst
from tilegate.store.jobs.request import Label, Time
from tilegate.store.tables import CauseRow, Job, ResultRow
from tilegate.store.tokens import Projects


class ModelFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Label = "default"
    name: Label
    target: Label | None = Field(None, description="By default, that of the newest job of this name.")
    branch: Label | None = Field(None, description="By default, all branches together.")


class CauseFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Label | None = None
    branch: Label | None = None
    pass_: Label | None = Field(None, alias="pass")
    rule: Label | None = None
    op_kind: Label | None = None
    since: Time | None = Field(None, description="Last seen at or after this.")
    new_since: Time | None = Field(None, description="First seen at or after this.")


class History:
    """The reads that answer those questions."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def first_bad_commit(self, wanted: ModelFilter) -> Onset:
        """Find the commit at which a model started to fail, and the pass."""
        with self.database.reading() as session:
            model = _model(session, wanted)
            answers = results.answers(wanted.project, model, wanted.branch)
            latest = results.first_of(session, answers.order_by(*NEWEST_FIRST))
            if latest is None:
                raise _never_answered(wanted)
            passed = results.first_of(session, answers.where(ResultRow.verdict == "passed").order_by(*NEWEST_FIRST))
            if latest.verdict == "passed":
                return Onset(failing=False, latest=latest, first_failed=None, last_passed=passed, unanswered=[])
            if passed:
                good = session.get_one(ResultRow, passed.job_id)
                answers = answers.where(tuple_(*OLDEST_FIRST) > (good.rank, good.created))
            failed = results.first_of(session, answers.order_by(*OLDEST_FIRST))
            unanswered = _between(session, passed, failed, wanted.branch) if passed and failed else []
            return Onset(failing=True, latest=latest, first_failed=failed, last_passed=passed, unanswered=unanswered)

    def trend(self, wanted: ModelFilter, limit: int) -> Trend:
        """List a model's measures over its last `limit` commits."""
        with self.database.reading() as session:
            answers = results.answers(wanted.project, _model(session, wanted), wanted.branch)
            ids = session.scalars(answers.order_by(*NEWEST_FIRST).limit(limit)).all()
            found = results.by_id(session, ids)
        if not found:
            raise _never_answered(wanted)
        return Trend(points=[found[job_id] for job_id in reversed(ids) if job_id in found])

    def causes(self, wanted: CauseFilter, projects: Projects, limit: int) -> Causes:
        """Group the failures that are the same bug. The one seen most recently comes first."""
        row = CauseRow
        members = select(ResultRow.job_id).where(ResultRow.cause == row.id, *equal((ResultRow.branch, wanted.branch)))
        ends = [members.order_by(*order).limit(1).scalar_subquery() for order in (OLDEST_FIRST, NEWEST_FIRST)]
        query = select(row, *ends).where(row.branch == (wanted.branch or ""), among(row.project, projects))
        query = query.where(*equal((row.project, wanted.project), (row.blamed_pass, wanted.pass_)))
        query = query.where(*equal((row.rule, wanted.rule), (row.op_kind, wanted.op_kind)))
        if wanted.since:
            query = query.where(row.last_seen >= wanted.since)
        if wanted.new_since:
            query = query.where(row.first_seen >= wanted.new_since)
        with self.database.reading() as session:
            rows = session.execute(query.order_by(row.last_seen.desc(), row.id).limit(limit)).all()
            found = results.by_id(session, {job_id for _, *both in rows for job_id in both})
        kept = [(cause, first, last) for cause, first, last in rows if first in found and last in found]
        return Causes(items=[Cause(**vars(cause), first=found[first], last=found[last]) for cause, first, last in kept])

    def builds(self, project: str, branch: str, limit: int) -> Builds:
        """List a branch's last commits, each with its models."""
        with self.database.reading() as session:
            newest = _newest_commits(session, project, branch, limit)
            commits: dict[str | None, dict[Model, Result]] = {commit: {} for commit in newest}
            for result in results.oldest_first(session, project, Job.commit.in_(commits)):
                commits[result.commit][result.name, result.target] = result
        return Builds(items=[_build(commit, latest) for commit, latest in commits.items() if commit])

    def diff_jobs(self, before: Job, after: Job) -> JobDiff:
        """Compare two jobs, which must both be done."""
        with self.database.reading() as session:
            return comparing.jobs(session, before.id, after.id)

    def diff_builds(self, project: str, before: str, after: str) -> BuildDiff:
        """Compare two builds. Each build is named by its commit, or by its batch's id."""
        with self.database.reading() as session:
            old, new = (comparing.build(session, project, name) for name in (before, after))
        changes = comparing.changes(old, new, Thresholds(cycles_percent=0, memory_percent=0))
        return BuildDiff(before=before, after=after, models=len(old | new), changes=changes)

    def gate(self, project: str, commit: str, against: str, thresholds: Thresholds) -> Gate:
        with self.database.reading() as session:
            return gating.judge(session, project, commit, against, thresholds)


def _model(session: Session, wanted: ModelFilter) -> Model:
    targets = select(ResultRow.target).filter_by(project=wanted.project, name=wanted.name)
    targets = targets.where(*equal((ResultRow.branch + "", wanted.branch)))  # the name's index is the better one
    target = wanted.target or session.scalar(targets.order_by(ResultRow.rank.desc()).limit(1))
    if target is None:
        raise _never_answered(wanted)
    return wanted.name, target


def _never_answered(wanted: ModelFilter) -> Unknown:
    where = f" on the branch {wanted.branch!r}" if wanted.branch else ""
    return Unknown(f"No job named {wanted.name!r} in the project {wanted.project!r} has given an answer{where}.")


def _between(session: Session, passed: Result, failed: Result, branch: str | None) -> list[str]:
    low, high = (session.get_one(ResultRow, each.job_id) for each in (passed, failed))
    inside = select(ResultRow.commit).where(ResultRow.model == low.model, *equal((ResultRow.branch, branch)))
    inside = inside.where(ResultRow.rank > low.rank, ResultRow.rank < high.rank).order_by(*OLDEST_FIRST)
    return [commit for commit in dict.fromkeys(session.scalars(inside)) if commit]


def _newest_commits(session: Session, project: str, branch: str, limit: int) -> list[str]:
    """List a branch's newest commits, by reading down the index. For DISTINCT, Postgres would read its whole past."""
    rows = select(ResultRow.rank, ResultRow.commit).filter_by(project=project, branch=branch)
    page = rows = rows.where(ResultRow.commit.is_not(None)).order_by(ResultRow.rank.desc()).limit(500)
    commits: dict[str, None] = {}
    while len(commits) < limit and (found := session.execute(page).all()):
        commits |= dict.fromkeys(row.commit for row in found)
        page = rows.where(ResultRow.rank <= found[-1].rank, ResultRow.commit.not_in(commits))
    return list(commits)[:limit]


def _build(commit: str, latest: comparing.Models) -> Build:
    found = [latest[model] for model in sorted(latest)]
    ended = all(result.state in ("done", "cancelled") for result in found)
    return Build(commit=commit, verdict=worst(each.verdict for each in found) if ended else None, results=found)
