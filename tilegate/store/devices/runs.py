"""The state machine of device runs. A parked job has one run for each device that it asked for.

    queued ── claim ──► running ── finish ──► done
      ▲ │                  │                   ▲
      │ └─ out of patience ┼───────────────────┤ with no answer
      └─────── lose ───────┴─ lose too often ──┘

Leases work as they do for jobs. A device that loses a run is quarantined until its agent checks in healthy.
The last run to end ends the job. Whoever ends a run locks the job's row first, as `Jobs.cancel` does.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from tilegate.report import Report
from tilegate.report.devices import with_devices
from tilegate.report.encoding import as_json
from tilegate.report.model import DeviceReport
from tilegate.store.database import Clock, Database, storable
from tilegate.store.jobs import state_machine
from tilegate.store.jobs.state_machine import LEASE_SECONDS, MAX_LOSSES, ORDER, Lease, LeaseLost
from tilegate.store.tables import Artifact, Device, DeviceEvent, DeviceLabel, DeviceRun, Job


class UnknownDevice(Exception):
    """No device of this name has checked in."""


@dataclass(frozen=True)
class RunLease:
    """A device's right to one attempt at one run."""

    device: str
    job_id: str
    position: int
    attempt: int


class Lab:
    """The transitions of devices and their runs."""

    def __init__(self, database: Database, lease_seconds: float = LEASE_SECONDS) -> None:
        self.database = database
        self.lease_seconds = lease_seconds

    def check_in(
        self, name: str, labels: Sequence[str], identity: str, projects: Collection[str] | None, fault: str | None
    ) -> None:
        """Record how an agent's health check went. `fault` says what was wrong, and `projects` is None for all."""
        fault = fault and storable(fault)
        with self.database.writing() as session:
            device = session.get(Device, name, with_for_update=True)
            if device and device.projects and projects is not None and not {*json.loads(device.projects)} & {*projects}:
                # The name has gone to other projects, which must not read its past.
                session.execute(delete(DeviceEvent).where(DeviceEvent.device == name, DeviceEvent.job_id.is_(None)))
            was = device and device.quarantine
            events = []
            if device is None or device.online_until < _clock(session):
                events.append("attached")
            if fault and fault != was:
                events.append("quarantined")
            elif was and not fault:
                events.append("restored")
            device = device or Device(name=name)
            device.identity, device.quarantine = storable(identity), fault
            device.projects = None if projects is None else json.dumps(sorted(projects))
            device.online_until = _clock(session) + self.lease_seconds
            session.add(device)
            session.execute(delete(DeviceLabel).where(DeviceLabel.device == name))
            session.add_all(DeviceLabel(label=label, device=name) for label in {name, *labels})
            for kind in events:
                _log(session, name, kind, detail=fault if kind == "quarantined" else None)

    def claim(self, name: str) -> RunLease | None:
        """Take the best run for this device, unless it is quarantined or has one. Asking keeps the device online."""
        with self.database.writing() as session:
            device = session.get(Device, name, with_for_update=True)
            if device is None:
                raise UnknownDevice(f"No device {name!r} has checked in.")
            device.online_until = until = _clock(session) + self.lease_seconds
            busy = select(DeviceRun.job_id).where(DeviceRun.device == name, DeviceRun.state == "running")
            if device.quarantine or session.scalar(busy) or (run := _best_run(session, device)) is None:
                return None
            run.state, run.attempt, run.device, run.lease_until = "running", run.attempt + 1, name, until
            _log(session, name, "started", run.job_id)
            return RunLease(name, run.job_id, run.position, run.attempt)

    def order(self, lease: RunLease) -> str:
        """Look up the digest of the work order that the lease is for."""
        with self.database.writing() as session:
            self._hold(session, lease)
            return session.get_one(Artifact, (lease.job_id, ORDER)).digest

    def renew(self, lease: RunLease) -> None:
        with self.database.writing() as session:
            self._hold(session, lease)

    def finish(self, lease: RunLease, report: DeviceReport) -> None:
        """End an attempt.

        No answer counts as a loss, and the run is tried again, unless the program is one that cannot be run.
        """
        with self.database.writing() as session:
            run = self._hold(session, lease)
            if report.status == "not_run" and report.cause != "unsupported":
                _lose(session, run, report)
            else:
                kind = "unsupported" if report.status == "not_run" else report.status
                _log(session, lease.device, kind, lease.job_id, report.message)
                _end(session, run, report)

    def reap(self) -> int:
        """Take back the runs whose leases ran out, end those that no device came for, and count both."""
        expired = (DeviceRun.state == "running") & (DeviceRun.lease_until < Clock())
        overdue = (DeviceRun.state == "queued") & (DeviceRun.deadline < Clock())
        with self.database.reading() as session:
            found = session.execute(select(DeviceRun.job_id, DeviceRun.position).where(expired | overdue)).all()
        count = 0
        for job_id, position in found:
            with self.database.writing() as session:
                _lock_job(session, job_id)
                still = select(DeviceRun).where(DeviceRun.job_id == job_id, DeviceRun.position == position)
                run = session.scalar(still.where(expired | overdue).with_for_update())
                if run is None:
                    continue
                if run.state == "running":
                    _lose(session, run, _silence(run.device or run.wanted, "its agent stopped renewing the lease"))
                else:
                    _end(session, run, _silence(run.wanted, _never_came(session, run)))
                count += 1
        return count

    def _hold(self, session: Session, lease: RunLease) -> DeviceRun:
        _lock_job(session, lease.job_id)
        run = session.get(DeviceRun, (lease.job_id, lease.position), with_for_update=True)
        if run is None or (run.state, run.device, run.attempt) != ("running", lease.device, lease.attempt):
            raise LeaseLost(f"attempt {lease.attempt} of job {lease.job_id} is no longer this device's")
        run.lease_until = _clock(session) + self.lease_seconds
        session.execute(update(Device).where(Device.name == lease.device).values(online_until=run.lease_until))
        return run


def _best_run(session: Session, device: Device) -> DeviceRun | None:
    labels = select(DeviceLabel.label).where(DeviceLabel.device == device.name)
    runs = select(DeviceRun, Job.project).join(Job).where(DeviceRun.state == "queued", DeviceRun.wanted.in_(labels))
    if device.projects is not None:
        runs = runs.where(Job.project.in_(json.loads(device.projects)))
    runs = runs.order_by(Job.priority.desc(), Job.created, DeviceRun.position)
    # Few runs are ones that this device lost, so a short list holds one that it may take.
    for run, project in session.execute(runs.limit(16).with_for_update(skip_locked=True, of=DeviceRun)).all():
        others = (each for each in _online(session, run.wanted, project) if each.name != device.name)
        if run.device != device.name or all(each.quarantine for each in others):
            return run
    return None


def _online(session: Session, label: str, project: str) -> list[Device]:
    matching = select(Device).join(DeviceLabel).where(DeviceLabel.label == label, Device.online_until >= Clock())
    return [each for each in session.scalars(matching) if each.projects is None or project in json.loads(each.projects)]


def _never_came(session: Session, run: DeviceRun) -> str:
    devices = _online(session, run.wanted, session.get_one(Job, run.job_id).project)
    if not devices:
        cause = "no device with that name or label is attached"
    else:
        cause = "all that match are " + ("quarantined" if all(each.quarantine for each in devices) else "busy")
    before = f"; the last attempt, on {run.device}, was lost: {run.loss}" if run.loss else ""
    return f"no device took the job in {run.patience:g} s: {cause}{before}"


def _lose(session: Session, run: DeviceRun, report: DeviceReport) -> None:
    assert run.device is not None
    run.loss = storable(report.message or "it gave no answer")
    _log(session, run.device, "lost", run.job_id, run.loss)
    # The reason is shown to every project, so it says nothing of the job.
    session.execute(update(Device).where(Device.name == run.device).values(quarantine="it lost a run"))
    if run.attempt < MAX_LOSSES:
        deadline = _clock(session) + run.patience
        run.state, run.lease_until, run.deadline = "queued", None, deadline
    else:
        message = f"no answer after {run.attempt} attempts, the last because {run.loss}"
        _end(session, run, report.model_copy(update={"message": message}))


def _end(session: Session, run: DeviceRun, report: DeviceReport) -> None:
    run.state, run.lease_until, run.report = "done", None, as_json(report)
    texts = session.scalars(select(DeviceRun.report).where(DeviceRun.job_id == run.job_id).order_by(DeviceRun.position))
    reports = [text and DeviceReport.model_validate_json(text) for text in texts]
    if all(reports):
        attempt, draft = session.execute(select(Job.attempt, Job.draft).where(Job.id == run.job_id)).one()
        assert draft is not None
        whole = with_devices(Report.model_validate_json(draft), [each for each in reports if each])
        state_machine.end(session, Lease(run.job_id, attempt), whole)


def _silence(name: str, reason: str) -> DeviceReport:
    return DeviceReport(name=name, status="not_run", message=reason)


def _log(session: Session, device: str, kind: str, job_id: str | None = None, detail: str | None = None) -> None:
    detail = detail and storable(detail)
    session.add(DeviceEvent(device=device, time=datetime.now(UTC), kind=kind, job_id=job_id, detail=detail))


def _lock_job(session: Session, job_id: str) -> None:
    # Not FOR UPDATE, which would also block the foreign keys of a claim that holds the run.
    session.execute(select(Job.id).where(Job.id == job_id).with_for_update(key_share=True))


def _clock(session: Session) -> float:
    return float(session.execute(select(Clock())).scalar_one())
