"""What only the dashboard asks: which branches and models there are, and how the work is going."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import case, func, select

from tilegate.store.database import Clock, Database
from tilegate.store.filters import among
from tilegate.store.history_tables import ResultRow
from tilegate.store.lab_tables import DeviceRun
from tilegate.store.request import HISTORY_KINDS
from tilegate.store.tables import Job
from tilegate.store.tokens import Projects

MAX_TALLIED = 20_000


class Branch(NamedTuple):
    project: str
    name: str


class Model(NamedTuple):
    project: str
    name: str
    jobs: int


class Tally(NamedTuple):
    start: datetime
    verdicts: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.verdicts.values())


class Working(NamedTuple):
    worker: str
    job_id: str
    name: str
    current_pass: str | None


class Lease(NamedTuple):
    seconds_left: float
    attempt: int


class Surveys:
    def __init__(self, database: Database) -> None:
        self.database = database

    def projects(self, projects: Projects) -> list[str]:
        """Each step jumps to the next name in an index, where DISTINCT would read every job."""
        if projects is not None:
            return sorted(projects)
        names = select(func.min(Job.project).label("name")).cte(recursive=True)
        following = select(func.min(Job.project)).where(Job.project > names.c.name).scalar_subquery()
        names = names.union_all(select(following).where(names.c.name.is_not(None)))
        with self.database.reading() as session:
            return [name for name in session.scalars(select(names.c.name)) if name]

    def branches(self, projects: Projects, limit: int) -> list[Branch]:
        """The one with the newest commit first."""
        row = ResultRow
        query = select(row.project, row.branch).where(among(row.project, projects), row.branch.is_not(None))
        query = query.group_by(row.project, row.branch).order_by(func.max(row.rank).desc(), row.project).limit(limit)
        with self.database.reading() as session:
            return [Branch(*found) for found in session.execute(query)]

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

    def first_finished(self, projects: Projects) -> datetime | None:
        query = select(Job.finished).where(Job.finished.is_not(None), among(Job.project + "", projects))
        with self.database.reading() as session:
            return session.scalar(query.order_by(Job.finished).limit(1))

    def tallies(self, starts: Sequence[datetime], projects: Projects) -> list[Tally]:
        """Verdicts by when they came, in spans that begin at these times. Only the latest `MAX_TALLIED` count."""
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
            return [Working(*found) for found in session.execute(query)]

    def leases(self) -> dict[str, Lease]:
        """By device. They say nothing of the job, which may be another project's."""
        query = select(DeviceRun.device, DeviceRun.lease_until - Clock(), DeviceRun.attempt).filter_by(state="running")
        with self.database.reading() as session:
            return {str(device): Lease(max(0, left), attempt) for device, left, attempt in session.execute(query)}

    def names(self, job_ids: Iterable[str]) -> dict[str, str]:
        """The caller has made sure that the reader may see these jobs, here and in `injected`."""
        with self.database.reading() as session:
            return {row.id: row.name for row in session.execute(select(Job.id, Job.name).where(Job.id.in_(job_ids)))}

    def injected(self, job_ids: Iterable[str]) -> dict[str, str]:
        """The fault of each job that asked for one."""
        with self.database.reading() as session:
            rows = session.execute(select(Job.id, Job.request).where(Job.id.in_(list(job_ids)))).all()
        faults = {row.id: json.loads(row.request).get("options", {}).get("inject") for row in rows}
        return {job_id: fault for job_id, fault in faults.items() if fault}
