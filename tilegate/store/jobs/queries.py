"""Reading jobs and findings back. Nothing here changes one. A listing takes the projects that its reader may see."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Select, func, select, true, tuple_
from sqlalchemy.orm import Session

from tilegate.report import PassReport
from tilegate.store import views
from tilegate.store.database import Database, storable
from tilegate.store.filters import Cursor, FindingFilter, JobFilter, among, newest_first
from tilegate.store.jobs.request import HISTORY_KINDS
from tilegate.store.jobs.state_machine import OPEN, ORDER, recorded_passes
from tilegate.store.tables import Artifact, DeviceRun, FindingRow, Job
from tilegate.store.tokens import Projects
from tilegate.store.views import FoundFinding, JobLink, Load, Page, shown

_COLUMNS = [field for field in views.Job.model_fields if hasattr(Job, field)]


class Queries:
    """The reads of jobs and findings."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def job(self, job_id: str) -> Job | None:
        with self.database.reading() as session:
            return session.get(Job, storable(job_id))

    def describe(self, job: Job) -> views.Job:
        # It has done nothing yet, and a submission need not pay to learn that.
        if job.state == "queued" and job.attempt == 0:
            return _view(job, [], [], [])
        with self.database.reading() as session:
            return _describe(session, [job])[0]

    def report(self, job: Job) -> str | None:
        """Read a job's report as the JSON that was stored, or None until the job is done."""
        with self.database.reading() as session:
            return session.scalar(select(Job.report).where(Job.id == job.id))

    def passes(self, job: Job) -> list[PassReport]:
        """Read the rows that the job's current attempt has written so far."""
        if job.state == "queued":  # any rows are those of an attempt that was given up
            return []
        with self.database.reading() as session:
            return recorded_passes(session, job.id, job.attempt)

    def artifact(self, job: Job, name: str) -> str | None:
        """Look up an artifact's digest. The work order is for the device that holds the lease, and for nobody else."""
        with self.database.reading() as session:
            artifact = session.get(Artifact, (job.id, storable(name)))
            return artifact.digest if artifact and name != ORDER else None

    def jobs(self, wanted: JobFilter, projects: Projects, limit: int, cursor: str | None = None) -> Page[views.Job]:
        """List the jobs that match, newest first."""
        query = select(Job).where(among(wanted.wide(Job.project), projects))
        with self.database.reading() as session:
            query = query.where(*wanted.conditions(session, projects))
            return newest_first(session, query, Job, _describe, limit, cursor)

    def findings(
        self, wanted: FindingFilter, projects: Projects, limit: int, cursor: str | None = None
    ) -> Page[FoundFinding]:
        """List the findings that history keeps, newest first."""
        order = (FindingRow.created, FindingRow.job_id, FindingRow.position)
        query = select(*FindingRow.__table__.c, Job.name, Job.branch, Job.commit).join(Job)
        query = query.where(among(wanted.wide(FindingRow.project), projects))
        if cursor:
            after = Cursor.parse(cursor)
            query = query.where(tuple_(*order) < (after.created, after.id, after.position))
        with self.database.reading() as session:
            query = query.where(*wanted.conditions(session, projects))
            found = session.execute(query.order_by(*(column.desc() for column in order)).limit(limit + 1)).all()
        rows = [row._asdict() for row in found[:limit]]
        items = [FoundFinding(**row | {"pass": row["pass_name"], "origin": json.loads(row["origin"])}) for row in rows]
        following = Cursor(*(rows[-1][column.key] for column in order)) if found[limit:] else None
        return Page(items=items, next=str(following) if following else None)

    def load(self, projects: Projects) -> Load:
        groups = select(Job.state, Job.worker, func.count(), func.min(Job.created)).group_by(Job.state, Job.worker)
        with self.database.reading() as session:
            rows = session.execute(groups.where(Job.state.in_(OPEN), among(Job.project, projects))).all()
        return Load(
            **{wanted: sum(count for state, _, count, _ in rows if state == wanted) for wanted in OPEN},
            oldest_queued=min((oldest for state, _, _, oldest in rows if state == "queued"), default=None),
            workers={worker: count for _, worker, count, _ in rows if worker},
        )

    def verdicts(self, since: datetime, projects: Projects, until: datetime | None = None) -> dict[str, int]:
        """Count the checks, traces and uploads that ended in a span of time, by verdict."""
        query = select(Job.verdict, func.count()).where(Job.finished >= since, among(Job.project, projects))
        query = query.where(Job.kind.in_(HISTORY_KINDS), Job.finished < until if until else true())
        with self.database.reading() as session:
            return {verdict: count for verdict, count in session.execute(query.group_by(Job.verdict)) if verdict}


def _describe(session: Session, jobs: Sequence[Job]) -> list[views.Job]:
    def by_job(query: Select[*tuple[Any, ...]]) -> dict[str, list[Any]]:
        found = defaultdict(list)
        for job_id, item in session.execute(query):
            found[job_id].append(item)
        return found

    ids, parked = [job.id for job in jobs], [job.id for job in jobs if job.state == "waiting"]
    files = select(Artifact.job_id, Artifact.name).where(Artifact.job_id.in_(ids), Artifact.name != ORDER)
    runs = select(DeviceRun.job_id, DeviceRun.wanted).where(DeviceRun.job_id.in_(parked), DeviceRun.state.in_(OPEN))
    artifacts = by_job(files.order_by(Artifact.name))
    devices = by_job(runs.order_by(DeviceRun.position)) if parked else {}
    derived = by_job(select(Job.source_id, Job).where(Job.source_id.in_(ids)).order_by(Job.created))
    return [_view(job, devices.get(job.id, []), artifacts[job.id], derived[job.id]) for job in jobs]


def _view(job: Job, waiting_for: list[str], artifacts: list[str], derived: list[Job]) -> views.Job:
    links = [JobLink(id=each.id, kind=each.kind, state=shown(each.state), verdict=each.verdict) for each in derived]
    columns = {column: getattr(job, column) for column in _COLUMNS} | {"state": shown(job.state)}
    return views.Job(**columns, waiting_for=waiting_for, artifacts=artifacts, derived=links)
