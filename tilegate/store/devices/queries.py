"""Devices as a reader sees them. `projects` are the reader's, or None for all: nothing of any other is shown."""

import json
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.store import tables
from tilegate.store.database import Clock, Database
from tilegate.store.jobs.state_machine import LEASE_SECONDS
from tilegate.store.tables import Job
from tilegate.store.tokens import Projects

RECENT_EVENTS = 10

DeviceState = Literal["idle", "busy", "quarantined", "offline"]


class DeviceEvent(BaseModel):
    id: int
    time: datetime
    kind: str = Field(
        description="`attached`, `quarantined`, `restored`, `started`, `passed`, `failed`, `unsupported` or `lost`."
    )
    job: str | None
    detail: str | None


class Device(BaseModel):
    name: str
    labels: list[str]
    identity: str
    state: DeviceState
    last_seen: datetime = Field(description="When its agent last spoke to the service.")
    quarantine: str | None = Field(description="Why it gets no work.")
    job: str | None = Field(description="What it is running, if that is yours to see.")
    history: list[DeviceEvent] = Field(description="Its latest events, newest first.")


class Standing(BaseModel):
    """What decides whether an agent may speak for a device."""

    projects: frozenset[str] | None
    online: bool
    quarantined: bool


class LabQueries:
    """The reads of devices and their events."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def standing(self, name: str) -> Standing | None:
        with self.database.reading() as session:
            row = session.execute(_WITH_PRESENCE.where(tables.Device.name == name)).first()
            if row is None:
                return None
            device, online = row
            return Standing(projects=_served(device), online=online, quarantined=device.quarantine is not None)

    def devices(self, projects: Projects, name: str | None = None) -> list[Device]:
        query = _WITH_PRESENCE if name is None else _WITH_PRESENCE.where(tables.Device.name == name)
        with self.database.reading() as session:
            rows = session.execute(query.order_by(tables.Device.name)).all()
            return [_view(session, device, online, projects) for device, online in rows if _serves(device, projects)]

    def history(self, name: str, projects: Projects, limit: int, before: int | None) -> list[DeviceEvent]:
        with self.database.reading() as session:
            return _history(session, name, projects, limit, before)


_WITH_PRESENCE = select(tables.Device, tables.Device.online_until >= Clock())


def _served(device: tables.Device) -> frozenset[str] | None:
    return None if device.projects is None else frozenset(json.loads(device.projects))


def _serves(device: tables.Device, projects: Projects) -> bool:
    served = _served(device)
    return projects is None or served is None or not served.isdisjoint(projects)


def _view(session: Session, device: tables.Device, online: bool, projects: Projects) -> Device:
    label, run = tables.DeviceLabel, tables.DeviceRun
    labels = session.scalars(select(label.label).where(label.device == device.name, label.label != device.name))
    running = select(Job.id, Job.project).join(run).where(run.device == device.name, run.state == "running")
    job = session.execute(running).first()
    return Device(
        name=device.name,
        labels=sorted(labels),
        identity=device.identity,
        state=_state(device, online, busy=job is not None),
        last_seen=datetime.fromtimestamp(device.online_until - LEASE_SECONDS, UTC),  # each word from it earns a lease
        quarantine=device.quarantine,
        job=job.id if job and (projects is None or job.project in projects) else None,
        history=_history(session, device.name, projects, RECENT_EVENTS, None),
    )


def _state(device: tables.Device, online: bool, busy: bool) -> DeviceState:
    if not online:
        return "offline"
    if busy:
        return "busy"
    return "quarantined" if device.quarantine else "idle"


def _history(session: Session, name: str, projects: Projects, limit: int, before: int | None) -> list[DeviceEvent]:
    event = tables.DeviceEvent
    query = select(event).where(event.device == name).order_by(event.id.desc()).limit(limit)
    if projects is not None:
        query = query.outerjoin(Job).where(event.job_id.is_(None) | Job.project.in_(projects))
    if before is not None:
        query = query.where(event.id < before)
    rows = session.scalars(query)
    return [DeviceEvent(id=row.id, time=row.time, kind=row.kind, job=row.job_id, detail=row.detail) for row in rows]
