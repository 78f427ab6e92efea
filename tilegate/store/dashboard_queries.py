"""What only the dashboard asks: which branches and models there are, and how the work is going."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import CTE, case, func, select

from tilegate.store.database import Clock, Database
from tilegate.store.filters import among
from tilegate.store.history.builds import Project
from tilegate.store.history.outlook import MAX_BRANCHES, MAX_BREAKAGES, Branch, Outlook, survey
from tilegate.store.history.questions import CauseFilter, History
from tilegate.store.jobs.request import HISTORY_KINDS
from tilegate.store.tables import BuildRow, DeviceRun, Job, ResultRow
from tilegate.store.tokens import Projects

MAX_TALLIED = 10_000


class Model(NamedTuple):
    project: str
    name: str
    jobs: int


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
        """List the branches that have builds, the newest first. It hops through an index, as `_project_names` does."""
        row, names = BuildRow, _project_names()
        first = select(func.min(row.branch)).where(row.project == names.c.name).scalar_subquery()
        hops = select(names.c.name, first.label("branch")).where(among(names.c.name, projects)).cte(recursive=True)
        following = select(func.min(row.branch)).where(row.project == hops.c.name, row.branch > hops.c.branch)
        hops = hops.union_all(select(hops.c.name, following.scalar_subquery()).where(hops.c.branch.is_not(None)))
        newest = select(func.max(row.rank)).where(row.project == hops.c.name, row.branch == hops.c.branch)
        query = select(hops).where(hops.c.branch.is_not(None)).order_by(newest.scalar_subquery().desc(), hops.c.name)
        with self.database.reading() as session:
            return [Branch._make(found) for found in session.execute(query.limit(limit))]

    def models(self, projects: Projects, containing: str | None, limit: int) -> list[Model]:
        row = ResultRow
        query = select(row.project, row.name, func.count()).where(among(row.project, projects))
        query = query.group_by(row.project, row.name).order_by(row.project, row.name).limit(limit)
        if containing:
            query = query.having(row.name.icontains(containing, autoescape=True))
        with self.database.reading() as session:
            return [Model(*found) for found in session.execute(query)]

    def places(self, project: str, name: str) -> tuple[list[str], list[str]]:
        """List the targets and the branches on which a model has run."""
        query = select(ResultRow.target, ResultRow.branch).filter_by(project=project, name=name).distinct()
        with self.database.reading() as session:
            rows = session.execute(query).all()
        return sorted({row.target for row in rows}), sorted({row.branch for row in rows if row.branch})

    def trunk(self, project: str) -> str | None:
        with self.database.reading() as session:
            return Project(session, project).trunk

    def outlook(self, since: datetime, projects: Projects) -> Outlook:
        """Say what broke since a time.

        Causes first seen since then must not be crowded out by old ones that recur, so they are asked for apart.
        """
        history, filters = History(self.database), (CauseFilter(new_since=since), CauseFilter(since=since))
        causes = {
            cause.id: cause for each in filters for cause in history.causes(each, projects, MAX_BREAKAGES + 1).items
        }
        branches = self.branches(projects, MAX_BRANCHES + 1)
        with self.database.reading() as session:
            return survey(session, since, projects, list(causes.values()), branches)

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
