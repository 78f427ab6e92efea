"""The job state machine. Every change of a job's state is a method of `Jobs`.

    queued ── claim ──► running ── finish ──► done
      ▲                  │   │
      └─ release, lose ──┘   └─ lose, too often ──► done (error)

The database is the scheduler: a broker message only tells a worker to call `claim`. A claim gives a
lease with an attempt number, and every later write names that attempt. A worker that was presumed
dead therefore cannot write over its successor, and a job ends exactly once.
"""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, and_, delete, func, select, update
from sqlalchemy.orm import Session, aliased

from tilegate.report import PassReport, Report
from tilegate.report.encoding import as_json
from tilegate.store.database import Clock, Database, storable
from tilegate.store.tables import Job, PassRow

LEASE_SECONDS = 12.0
MAX_LOSSES = 3


class LeaseLost(Exception):
    """The job has ended or gone to another attempt. The holder must stop, and write nothing more."""


@dataclass(frozen=True)
class Lease:
    job_id: str
    attempt: int


class Jobs:
    def __init__(self, database: Database, lease_seconds: float = LEASE_SECONDS) -> None:
        self.database = database
        self.lease_seconds = lease_seconds

    def submit(
        self,
        request: str,
        *,
        project: str,
        name: str,
        branch: str | None = None,
        commit: str | None = None,
        priority: int = 0,
    ) -> Job:
        labels = {"project": project, "name": name, "branch": branch, "commit": commit}
        job = Job(id=uuid.uuid4().hex, created=_now(), priority=priority, request=request, **labels)
        with self.database.writing() as session:
            session.add(job)
        return job

    def claim(self, worker: str) -> tuple[Lease, Job] | None:
        """Take the best queued job: from the project with the fewest running, then by priority, then by age."""
        queued, running = aliased(Job), aliased(Job)
        load = select(func.count()).where(running.state == "running", running.project == queued.project)
        best = (
            select(queued.id)
            .where(queued.state == "queued")
            .order_by(load.scalar_subquery(), queued.priority.desc(), queued.created, queued.id)
            .limit(1)
            .with_for_update(skip_locked=True, of=queued)
        )
        take = update(Job).where(Job.id == best.scalar_subquery(), Job.state == "queued")
        take = take.values(
            state="running",
            attempt=Job.attempt + 1,
            worker=worker,
            lease_until=Clock() + self.lease_seconds,
            current_pass=None,
            started=_now(),
        )
        with self.database.writing() as session:
            job = session.scalar(take.returning(Job), execution_options={"synchronize_session": False})
        return None if job is None else (Lease(job.id, job.attempt), job)

    def renew(self, lease: Lease) -> None:
        with self.database.writing() as session:
            self._hold(session, lease)

    def start_pass(self, lease: Lease, name: str) -> None:
        with self.database.writing() as session:
            self._hold(session, lease, current_pass=storable(name))

    def record_pass(self, lease: Lease, position: int, row: PassReport) -> None:
        with self.database.writing() as session:
            self._hold(session, lease, current_pass=None)
            session.merge(_pass_row(lease, position, row))

    def finish(self, lease: Lease, report: Report) -> None:
        with self.database.writing() as session:
            self._hold(session, lease)
            _end(session, lease, report)

    def release(self, lease: Lease) -> None:
        """Hand a job back through no fault of its own, as when its worker is told to stop."""
        with self.database.writing() as session:
            self._hold(session, lease)
            _requeue(session, lease)

    def lose(self, lease: Lease, reason: str) -> None:
        """The attempt gave no answer. Try again, or end the job with `error` once that has happened too often."""
        with self.database.writing() as session:
            self._hold(session, lease)
            _lose(session, lease, reason)

    def reap(self) -> int:
        """Take back the jobs whose leases ran out, and say how many there were."""
        expired = select(Job.id, Job.attempt).where(Job.state == "running", Job.lease_until < Clock())
        with self.database.writing() as session:
            leases = [Lease(*row) for row in session.execute(expired.with_for_update(skip_locked=True))]
            for lease in leases:
                _lose(session, lease, "its worker stopped renewing the lease")
        return len(leases)

    def count_queued(self) -> int:
        with self.database.reading() as session:
            return session.scalar(select(func.count()).where(Job.state == "queued")) or 0

    def _hold(self, session: Session, lease: Lease, **changes: Any) -> None:
        """Extend the lease and lock the job's row until the transaction ends, or raise `LeaseLost`."""
        renewal = update(Job).where(_current(lease)).values(lease_until=Clock() + self.lease_seconds, **changes)
        if session.scalar(renewal.returning(Job.id), execution_options={"synchronize_session": False}) is None:
            raise LeaseLost(f"attempt {lease.attempt} of job {lease.job_id} is no longer current")


def recorded_passes(session: Session, job_id: str, attempt: int) -> list[PassReport]:
    rows = select(PassRow.report).where(PassRow.job_id == job_id, PassRow.attempt == attempt)
    return [PassReport.model_validate_json(text) for text in session.scalars(rows.order_by(PassRow.position))]


def _current(lease: Lease) -> ColumnElement[bool]:
    return and_(Job.id == lease.job_id, Job.attempt == lease.attempt, Job.state == "running")


def _requeue(session: Session, lease: Lease) -> None:
    requeue = update(Job).where(_current(lease))
    session.execute(requeue.values(state="queued", lease_until=None, worker=None, current_pass=None))


def _lose(session: Session, lease: Lease, reason: str) -> None:
    count = update(Job).where(_current(lease)).values(losses=Job.losses + 1)
    losses, current_pass = session.execute(count.returning(Job.losses, Job.current_pass)).one()
    if losses < MAX_LOSSES:
        _requeue(session, lease)
        return
    where = f", in pass {current_pass}" if current_pass else ""
    summary = f"No answer after {losses} attempts. The last was lost{where}: {reason}."
    passes = recorded_passes(session, lease.job_id, lease.attempt)
    _end(session, lease, Report(verdict="error", summary=storable(summary), passes=passes))


def _end(session: Session, lease: Lease, report: Report) -> None:
    blame = report.blame
    outcome = update(Job).where(_current(lease))
    outcome = outcome.values(
        state="done",
        lease_until=None,
        current_pass=None,
        finished=_now(),
        verdict=report.verdict,
        summary=storable(report.summary),
        blamed_pass=blame and blame.pass_ and storable(blame.pass_),
        blamed_rule=blame and blame.rule,
        report=as_json(report),
    )
    session.execute(outcome)
    # The last comparison can convict a pass whose row was already written, so the report's rows replace those.
    session.execute(delete(PassRow).where(PassRow.job_id == lease.job_id, PassRow.attempt == lease.attempt))
    session.add_all(_pass_row(lease, position, row) for position, row in enumerate(report.passes))


def _pass_row(lease: Lease, position: int, row: PassReport) -> PassRow:
    return PassRow(
        job_id=lease.job_id,
        attempt=lease.attempt,
        position=position,
        name=storable(row.name),
        status=row.status,
        seconds=row.seconds,
        max_abs_error=row.numerics.max_abs_error,
        report=as_json(row),
    )


def _now() -> datetime:
    return datetime.now(UTC)
