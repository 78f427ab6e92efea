"""The job state machine. Every change of a job's state is made here, or for its device runs in `devices.runs`.

    queued ── claim ──► running ── finish, reuse, lose too often ──► done
      ▲                  │   │                                        ▲
      └─ release, lose ──┘   └─ park ──► waiting ── its last device ──┘

`cancel` leads from any state but `done` to `cancelled`.

The database is the scheduler: a broker message only tells a worker to call `claim`. A claim gives a
lease with an attempt number, and every later write names that attempt. A worker that was presumed
dead therefore cannot write over its successor, and a job ends exactly once.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, aliased

from tilegate.report import PassReport, Report
from tilegate.report.encoding import as_json
from tilegate.store.database import Clock, Database, storable
from tilegate.store.history import indexing, results
from tilegate.store.tables import Artifact, DeviceRun, Job, PassRow

LEASE_SECONDS = 12.0
MAX_LOSSES = 3
MAX_OVERRUNS = 2  # a second try tells a busy machine from a job that needs more than its caps
OPEN = ("queued", "running", "waiting")
ORDER = "order"  # the artifact that devices run

Artifacts = Mapping[str, str]  # the digest of each by its name
_UNSYNCED = {"synchronize_session": False}
_INSERT_JOB = insert(Job)


class LeaseLost(Exception):
    """The work has ended or gone to another attempt. The holder must stop, and write nothing more."""


class KeyReused(Exception):
    """The idempotency key already stands for another request."""


@dataclass(frozen=True)
class Lease:
    """A worker's right to one attempt at one job."""

    job_id: str
    attempt: int


@dataclass(frozen=True)
class NewJob:
    """The columns that a job is queued with."""

    request: str
    project: str
    name: str
    branch: str | None = None
    commit: str | None = None
    priority: int = 0
    kind: str = "check"
    batch_id: str | None = None
    source_id: str | None = None
    idempotency_key: str | None = None


class Jobs:
    """The transitions of jobs. Each is one transaction."""

    def __init__(self, database: Database, lease_seconds: float = LEASE_SECONDS) -> None:
        self.database = database
        self.lease_seconds = lease_seconds

    def submit(self, new: NewJob) -> Job:
        """Queue a job. A key that the project has used before gives the job that it made then."""
        try:
            with self.database.writing() as session:
                return enqueue(session, new)
        except IntegrityError:
            first = select(Job).where(Job.project == new.project, Job.idempotency_key == new.idempotency_key)
            with self.database.reading() as session:
                job = session.scalar(first) if new.idempotency_key else None
            if job is None:
                raise
        if job.request != new.request:
            raise KeyReused(f"The key was used for job {job.id}, whose request was different.")
        return job

    def claim(self, worker: str, compiler: str | None = None) -> tuple[Lease, Job] | None:
        take = update(Job).where(Job.id == _best_queued().scalar_subquery(), Job.state == "queued")
        take = take.values(
            state="running", attempt=Job.attempt + 1, worker=worker, compiler=compiler, current_pass=None
        )
        while True:
            now = take.values(lease_until=Clock() + self.lease_seconds, started=_now())
            with self.database.writing() as session:
                if job := session.scalar(now.returning(Job), execution_options=_UNSYNCED):
                    return Lease(job.id, job.attempt), job
                # Another worker may just have taken the chosen project's last job, while other projects have more.
                free = select(Job.id).where(Job.state == "queued").limit(1).with_for_update(skip_locked=True)
                if session.scalar(free) is None:
                    return None

    def renew(self, lease: Lease) -> None:
        with self.database.writing() as session:
            self._hold(session, lease)

    def record(self, lease: Lease, position: int, rows: Sequence[PassReport], current: str | None = None) -> None:
        """Store the rows of passes that have ended, from `position` on, and the name of the one that is running."""
        stale = delete(PassRow).filter_by(job_id=lease.job_id, attempt=lease.attempt)  # if this write is a repeat
        with self.database.writing() as session:
            self._hold(session, lease, current_pass=current and storable(current))
            if rows:
                session.execute(stale.where(PassRow.position >= position), execution_options=_UNSYNCED)
                session.add_all(_pass_row(lease, k, row) for k, row in enumerate(rows, position))

    def finish(
        self,
        lease: Lease,
        report: Report,
        artifacts: Artifacts | None = None,
        fingerprint: str | None = None,
        along: Callable[[Session], None] = lambda session: None,
    ) -> None:
        """End a job with its report.

        `fingerprint` stands for all that the report depends on, and offers it to later jobs for reuse. `along` writes
        whatever else must happen exactly once, as the job ends.
        """
        with self.database.writing() as session:
            self._hold(session, lease, fingerprint=None if report.verdict == "error" else fingerprint)
            _attach(session, lease, artifacts or {})
            along(session)
            end(session, lease, report)

    def reuse(self, lease: Lease, fingerprint: str) -> bool:
        """End the job with the report of an equal one of the same project, if there is one and it is not flaky."""
        project = select(Job.project).where(Job.id == lease.job_id).scalar_subquery()
        equal = select(Job.id, Job.report).where(Job.project == project, Job.fingerprint == fingerprint)
        equal = equal.where(~results.IS_FLAKY)
        with self.database.writing() as session:
            # The lock keeps retention from taking its artifacts before they are shared.
            first = session.execute(equal.limit(1).with_for_update(read=True)).first()
            if first is None:
                return False
            self._hold(session, lease, reused_from=first.id)
            shared = session.execute(select(Artifact.name, Artifact.digest).where(Artifact.job_id == first.id))
            _attach(session, lease, {row.name: row.digest for row in shared})
            report = Report.model_validate_json(first.report)
            report.notes.append(f"This is the report of job {first.id}, which was equal. Set `fresh` to run it anew.")
            end(session, lease, report)
            return True

    def park(self, lease: Lease, draft: Report, artifacts: Artifacts, wanted: Sequence[str], patience: float) -> None:
        """Free the worker, and let the job wait for a device of each name or label, for `patience` seconds each."""
        with self.database.writing() as session:
            self._hold(session, lease)
            _attach(session, lease, artifacts)
            _replace_rows(session, lease, draft.passes)
            _move(session, lease, state="waiting", worker=None, draft=as_json(draft))
            session.add_all(
                DeviceRun(job_id=lease.job_id, position=k, wanted=name, patience=patience, deadline=Clock() + patience)
                for k, name in enumerate(wanted)
            )

    def release(self, lease: Lease) -> None:
        """Hand a job back through no fault of its own, as when its worker is told to stop."""
        with self.database.writing() as session:
            self._hold(session, lease)
            _move(session, lease, state="queued", worker=None)

    def lose(self, lease: Lease, reason: str) -> None:
        """Record that an attempt gave no answer. Try again, or end the job with `error` if that happens too often."""
        with self.database.writing() as session:
            self._hold(session, lease)
            _lose(session, lease, reason)

    def overrun(self, lease: Lease, report: Report, artifacts: Artifacts | None = None) -> None:
        """Record that a pass hit a cap. Try again, or end with the report that blames it, which is never reused."""
        with self.database.writing() as session:
            self._hold(session, lease, overruns=Job.overruns + 1)
            if session.scalar(select(Job.overruns < MAX_OVERRUNS).where(Job.id == lease.job_id)):
                _move(session, lease, state="queued", worker=None)
            else:
                _attach(session, lease, artifacts or {})
                end(session, lease, report)

    def cancel(self, job_id: str) -> bool:
        """Cancel a job, or return False if it had ended. Whoever runs it finds out when they next write or renew."""
        stop = update(Job).where(Job.id == job_id, Job.state.in_(OPEN))
        stop = stop.values(state="cancelled", lease_until=None, current_pass=None, draft=None, finished=_now())
        with self.database.writing() as session:
            job = session.scalar(stop.returning(Job), execution_options=_UNSYNCED)
            if job is not None:
                _withdraw_order(session, job_id)
                indexing.ended(session, job, None)
        return job is not None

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
        renewal = update(Job).where(_current(lease), Job.state == "running")
        renewal = renewal.values(lease_until=Clock() + self.lease_seconds, **changes)
        if session.scalar(renewal.returning(Job.id), execution_options=_UNSYNCED) is None:
            raise LeaseLost(f"attempt {lease.attempt} of job {lease.job_id} is no longer current")


def enqueue(session: Session, new: NewJob) -> Job:
    """Queue a job inside the caller's transaction, so that a batch arrives whole or not at all."""
    row = vars(new) | {"id": uuid.uuid4().hex, "created": _now(), "state": "queued", "attempt": 0, "pinned": False}
    session.connection().execute(_INSERT_JOB, row)  # a flush by the ORM would cost as much again
    job = Job(**row)
    indexing.submitted(session, job)
    return job


def end(session: Session, lease: Lease, report: Report) -> None:
    """Move a job to `done`, which nothing else may do. The caller holds the lock on the job's row."""
    blame = report.blame
    job = _move(
        session,
        lease,
        state="done",
        finished=_now(),
        verdict=report.verdict,
        summary=storable(report.summary),
        blamed_pass=blame and blame.pass_ and storable(blame.pass_),
        blamed_rule=blame and blame.rule and storable(blame.rule),
        report=as_json(report),
        draft=None,
    )
    _replace_rows(session, lease, report.passes)
    if job.worker is None:
        _withdraw_order(session, lease.job_id)
    indexing.ended(session, job, report)


def recorded_passes(session: Session, job_id: str, attempt: int) -> list[PassReport]:
    rows = select(PassRow.report).where(PassRow.job_id == job_id, PassRow.attempt == attempt)
    return [PassReport.model_validate_json(text) for text in session.scalars(rows.order_by(PassRow.position))]


def _best_queued() -> Select[str]:
    """Select the job to run next.

    Projects take turns: the one with the fewest running, then the one served longest ago. Priority is within one.
    """
    queued, other, best = aliased(Job), aliased(Job), aliased(Job)
    load = select(func.count()).where(other.state == "running", other.project == queued.project).scalar_subquery()
    served = select(func.max(other.started)).where(other.project == queued.project).scalar_subquery()
    project = select(queued.project).where(queued.state == "queued").group_by(queued.project)
    project = project.order_by(load, served.nulls_first(), func.min(queued.created)).limit(1)
    return (
        select(best.id)
        .where(best.state == "queued", best.project == project.scalar_subquery())
        .order_by(best.priority.desc(), best.created, best.id)
        .limit(1)
        .with_for_update(skip_locked=True, of=best)
    )


def _current(lease: Lease) -> ColumnElement[bool]:
    return and_(Job.id == lease.job_id, Job.attempt == lease.attempt, Job.state.in_(OPEN))


def _move(session: Session, lease: Lease, **changes: Any) -> Job:
    """Leave `running` or `waiting`."""
    step = update(Job).where(_current(lease)).values(lease_until=None, current_pass=None, **changes)
    return session.scalars(step.returning(Job), execution_options={"populate_existing": True}).one()


def _lose(session: Session, lease: Lease, reason: str) -> None:
    count = update(Job).where(_current(lease)).values(losses=Job.losses + 1)
    losses, current_pass = session.execute(count.returning(Job.losses, Job.current_pass)).one()
    if losses < MAX_LOSSES:
        _move(session, lease, state="queued", worker=None)
        return
    where = f", in pass {current_pass}" if current_pass else ""
    summary = f"No answer after {losses} attempts. The last was lost{where}: {reason}."
    passes = recorded_passes(session, lease.job_id, lease.attempt)
    end(session, lease, Report(verdict="error", summary=storable(summary), passes=passes))


def _attach(session: Session, lease: Lease, artifacts: Artifacts) -> None:
    session.add_all(Artifact(job_id=lease.job_id, name=name, digest=digest) for name, digest in artifacts.items())


def _withdraw_order(session: Session, job_id: str) -> None:
    runs = update(DeviceRun).where(DeviceRun.job_id == job_id, DeviceRun.state.in_(OPEN))
    session.execute(runs.values(state="cancelled", lease_until=None))
    session.execute(delete(Artifact).where(Artifact.job_id == job_id, Artifact.name == ORDER))


def _replace_rows(session: Session, lease: Lease, rows: Sequence[PassReport]) -> None:
    """Replace a job's rows with its report's. The last comparison can blame a pass whose row was already written."""
    session.execute(delete(PassRow).where(PassRow.job_id == lease.job_id))
    session.add_all(_pass_row(lease, position, row) for position, row in enumerate(rows))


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
