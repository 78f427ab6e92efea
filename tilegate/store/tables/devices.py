"""The lab's tables: devices, the runs that jobs ask of them, and what happened to each device."""

from datetime import datetime

from sqlalchemy import BigInteger, CheckConstraint, ForeignKey, Index, Integer, text
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base

_RUNNING = text("state = 'running'")


class Device(Base):
    """A device that an agent has attached."""

    __tablename__ = "devices"

    name: Mapped[str] = mapped_column(primary_key=True)
    identity: Mapped[str]  # as its driver describes it
    projects: Mapped[str | None]  # JSON: those that its agent may serve; null for all
    quarantine: Mapped[str | None]  # why it gets no work; null while it is healthy
    online_until: Mapped[float]  # on the database's clock


class DeviceLabel(Base):
    """What a job may ask for. A device's name is one of its labels."""

    __tablename__ = "device_labels"

    label: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.name", ondelete="CASCADE"), primary_key=True)


class DeviceRun(Base):
    """One job's run on one of the devices that it asked for."""

    __tablename__ = "device_runs"
    __table_args__ = (
        CheckConstraint("state IN ('queued', 'running', 'done', 'cancelled')", name="state"),
        CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", name="lease"),
        CheckConstraint("(state = 'done') = (report IS NOT NULL)", name="outcome"),
        Index("ix_device_runs_one_each", "device", unique=True, postgresql_where=_RUNNING, sqlite_where=_RUNNING),
        Index("ix_device_runs_state", "state", "wanted"),
    )

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    wanted: Mapped[str]  # a name or a label
    patience: Mapped[float]  # how long it may stay queued
    deadline: Mapped[float]  # when that runs out

    state: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)
    device: Mapped[str | None]  # of the latest attempt
    lease_until: Mapped[float | None]
    loss: Mapped[str | None]  # why the latest attempt gave no answer
    report: Mapped[str | None]  # JSON


class DeviceEvent(Base):
    """Something that happened to a device."""

    __tablename__ = "device_events"
    __table_args__ = (Index("ix_device_events_device", "device", "id"), Index("ix_device_events_job", "job_id"))

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.name", ondelete="CASCADE"))
    time: Mapped[datetime]
    kind: Mapped[str]  # attached, quarantined, restored, started, passed, failed, unsupported or lost
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    detail: Mapped[str | None]
