"""What only the dashboard asks: which branches and models there are, and how the work is going."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import CTE, case, func, select

from tilegate.report import Verdict
from tilegate.store.database import Clock, Database
from tilegate.store.filters import among
from tilegate.store.history.results import NEWEST_FIRST, answers
from tilegate.store.jobs.batches import worst
from tilegate.store.jobs.request import HISTORY_KINDS
from tilegate.store.jobs.state_machine import OPEN
from tilegate.store.tables import DeviceRun, Job, ResultRow
from tilegate.store.tokens import Projects

MAX_TALLIED = 10_000
MAX_STREAK = 40


class Branch(NamedTuple):
    project: str
    name: str


class Model(NamedTuple):
    project: str
    name: str
    jobs: int


class Answer(NamedTuple):
    """A model's verdict at one commit."""

    job_id: str
    commit: str | None
    created: datetime
    verdict: Verdict


class Streak(NamedTuple):
    """A model's present run of failures, if it has one."""

    failing: bool
    first_failed: Answer | None  # also None if it is too far back
    last_passed: Answer | None


class Tally(NamedTuple):
    """The verdicts of one span of time."""

    start: datetime
    verdicts: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.verdicts.values())


class Working(NamedTuple):
    """A job that a worker is running."""

    worker: str
    job_id: str
    name: str
    current_pass: str | None


class Lease(NamedTuple):
    """What is left of a device's lease."""

    seconds_left: float
    attempt: int


class DashboardQueries:
    """The reads that only pages make."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def projects(self, projects: Projects) -> list[str]:
        if projects is not None:
            return sorted(projects)
        with self.database.reading() as session:
            return [name for name in session.scalars(select(_project_names().c.name)) if name]

    def branches(self, projects: Projects, limit: int) -> list[Branch]:
        """List branches, the one with the newest commit first. It hops through an index, as `_project_names` does."""
        row, names = ResultRow, _project_names()
        first = select(func.min(row.branch)).where(row.project == names.c.name).scalar_subquery()
        hops = select(names.c.name, first.label("branch")).where(among(names.c.name, projects)).cte(recursive=True)
        following = select(func.min(row.branch)).where(row.project == hops.c.name, row.branch > hops.c.branch)
        hops = hops.union_all(select(hops.c.name, following.scalar_subquery()).where(hops.c.branch.is_not(None)))
        newest = select(func.max(row.rank)).where(row.project == hops.c.name, row.branch == hops.c.branch)
        query = select(hops).where(hops.c.branch.is_not(None)).order_by(newest.scalar_subquery().desc(), hops.c.name)
        with self.database.reading() as session:
            return [Branch._make(found) for found in session.execute(query.limit(limit))]

    def streak(self, project: str, model: tuple[str, str], branch: str | None) -> Streak:
        """Find a model's first bad commit among its last `MAX_STREAK`. It takes one query, since a page asks often."""
        columns = (getattr(ResultRow, field) for field in Answer._fields)
        query = answers(project, model, branch).with_only_columns(*columns).order_by(*NEWEST_FIRST).limit(MAX_STREAK)
        with self.database.reading() as session:
            found = [Answer._make(each) for each in session.execute(query)]
        failures = list(takewhile(lambda answer: answer.verdict != "passed", found))
        passed = found[len(failures)] if found[len(failures) :] else None
        whole = passed is not None or len(found) < MAX_STREAK
        return Streak(bool(failures), failures[-1] if failures and whole else None, passed)

    def models(self, projects: Projects, containing: str | None, limit: int) -> list[Model]:
        row = ResultRow
        query = select(row.project, row.name, func.count()).where(among(row.project, projects))
        query = query.group_by(row.project, row.name).order_by(row.project, row.name).limit(limit)
        if containing:
            query = query.having(row.name.icontains(containing, autoescape=True))
        with self.database.reading() as session:
            return [Model(*found) for found in session.execute(query)]

    def targets(self, project: str, name: str) -> list[str]:
        query = select(ResultRow.target).filter_by(project=project, name=name).distinct()
        with self.database.reading() as session:
            return sorted(session.scalars(query))

    def latest_builds(self, branch: Branch, limit: int) -> dict[str, Verdict | None]:
        """Give each commit's verdict, oldest first, and None while it has open jobs. It reads no measures."""
        row = ResultRow
        built = select(row.rank, row.commit).filter_by(project=branch.project, branch=branch.name).distinct()
        built = built.where(row.commit.is_not(None)).order_by(row.rank.desc()).limit(limit)
        with self.database.reading() as session:
            commits: dict[str, dict[str, Verdict]] = {each.commit: {} for each in session.execute(built).all()[::-1]}
            ended = select(row.created, row.commit, row.model, row.verdict).filter_by(project=branch.project)
            for each in sorted(session.execute(ended.where(row.commit.in_(commits))), key=attrgetter("created")):
                commits[each.commit][each.model] = each.verdict
            unended = select(Job.commit).where(Job.state.in_(OPEN), Job.project == branch.project)
            busy = set(session.scalars(unended.where(Job.kind.in_(HISTORY_KINDS)).distinct()))
        return {commit: None if commit in busy else worst(models.values()) for commit, models in commits.items()}

    def first_submitted(self, projects: Projects) -> datetime | None:
        first = select(func.min(Job.created))
        queries = [first] if projects is None else [first.where(Job.project == project) for project in projects]
        with self.database.reading() as session:
            return min(filter(None, map(session.scalar, queries)), default=None)

    def tallies(self, starts: Sequence[datetime], projects: Projects) -> list[Tally]:
        """Count verdicts by when they came, in spans that begin at these times. Only the latest `MAX_TALLIED` count."""
        # The `+ ""` keeps SQLite on the index of times, which lets it stop at the limit.
        latest = select(Job.finished, Job.verdict).where(Job.finished >= starts[0], among(Job.project + "", projects))
        latest = latest.where(Job.kind.in_(HISTORY_KINDS), (Job.verdict + "").is_not(None))
        ended = latest.order_by(Job.finished.desc()).limit(MAX_TALLIED).subquery()
        span = case(*((ended.c.finished >= start, k) for k, start in reversed(list(enumerate(starts))))).label("span")
        tallies = [Tally(start, {}) for start in starts]
        with self.database.reading() as session:
            for k, verdict, count in session.execute(
                select(span, ended.c.verdict, func.count()).group_by("span", "verdict")
            ):
                tallies[k].verdicts[verdict] = count
        return tallies

    def working(self, projects: Projects, limit: int) -> list[Working]:
        query = select(Job.worker, Job.id, Job.name, Job.current_pass).where(Job.state == "running")
        query = query.where(among(Job.project, projects)).order_by(Job.worker, Job.started).limit(limit)
        with self.database.reading() as session:
            return [Working._make(found) for found in session.execute(query)]

    def leases(self) -> dict[str, Lease]:
        """List the leases by device. They say nothing of the job, which may be another project's."""
        query = select(DeviceRun.device, DeviceRun.lease_until - Clock(), DeviceRun.attempt).filter_by(state="running")
        with self.database.reading() as session:
            return {str(device): Lease(max(0, left or 0), attempt) for device, left, attempt in session.execute(query)}

    def names(self, job_ids: Iterable[str]) -> dict[str, str]:
        """Look up jobs' names. The caller has made sure that the reader may see these jobs, here and in `injected`."""
        with self.database.reading() as session:
            return {row.id: row.name for row in session.execute(select(Job.id, Job.name).where(Job.id.in_(job_ids)))}

    def injected(self, job_ids: Iterable[str]) -> dict[str, str]:
        """Look up the injected fault of each job that asked for one."""
        with self.database.reading() as session:
            rows = session.execute(select(Job.id, Job.request).where(Job.id.in_(list(job_ids)))).all()
        faults = {row.id: json.loads(row.request).get("options", {}).get("inject") for row in rows}
        return {job_id: fault for job_id, fault in faults.items() if fault}


def _project_names() -> CTE:
    """Select every project's name.

    Each step hops to the next name in an index, where DISTINCT would read every job. The last row is null.
    """
    names = select(func.min(Job.project).label("name")).cte(recursive=True)
    following = select(func.min(Job.project)).where(Job.project > names.c.name).scalar_subquery()
    return names.union_all(select(following).where(names.c.name.is_not(None)))
