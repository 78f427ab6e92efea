"""The tables of jobs and batches. Invariants of the state machine are constraints here."""

from datetime import datetime

from sqlalchemy import CheckConstraint, ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base, sparse_index


class Job(Base):
    """A job: its request, its place in the state machine, and its outcome."""

    __tablename__ = "jobs"
    __table_args__ = (
        CheckConstraint("state IN ('queued', 'running', 'waiting', 'done', 'cancelled')", name="state"),
        CheckConstraint("(state = 'running') = (lease_until IS NOT NULL)", name="lease"),
        CheckConstraint("(state = 'done') = (verdict IS NOT NULL AND report IS NOT NULL)", name="outcome"),
        CheckConstraint("(state IN ('done', 'cancelled')) = (finished IS NOT NULL)", name="finished"),
        CheckConstraint("(state = 'waiting') = (draft IS NOT NULL)", name="draft"),
        Index("ix_jobs_created", "created", "id"),
        Index("ix_jobs_state", "state", "project"),
        Index("ix_jobs_served", "project", "started"),
        Index("ix_jobs_key", "project", "idempotency_key", unique=True),
        Index("ix_jobs_fingerprint", "project", "fingerprint"),
        sparse_index("ix_jobs_finished", "finished"),
        # A listing reads only as many rows as it returns, whichever of these it is filtered by.
        *(Index(f"ix_jobs_{label}", label, "created", "id") for label in ("project", "name")),
        *(
            sparse_index(f"ix_jobs_{label}", label, "created", "id")
            for label in ("branch", "commit", "verdict", "blamed_pass", "blamed_rule", "batch_id", "source_id")
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[datetime]
    project: Mapped[str]
    name: Mapped[str]
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    priority: Mapped[int] = mapped_column(default=0)
    request: Mapped[str]  # JSON: the options, and the digests of the uploaded blobs
    kind: Mapped[str] = mapped_column(default="check")  # a `request.Kind`
    batch_id: Mapped[str | None]
    source_id: Mapped[str | None]  # the job that this one was made from, such as the one that it reruns
    idempotency_key: Mapped[str | None]
    pinned: Mapped[bool] = mapped_column(default=False, server_default=false())  # retention leaves it alone

    state: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=0)  # counts claims; only the latest may write
    losses: Mapped[int] = mapped_column(default=0)  # attempts that ended with no answer
    overruns: Mapped[int] = mapped_column(default=0)  # attempts that hit a cap
    worker: Mapped[str | None]
    compiler: Mapped[str | None]  # the identity of the latest attempt's
    lease_until: Mapped[float | None]  # seconds since the epoch, on the database's clock
    current_pass: Mapped[str | None]
    started: Mapped[datetime | None]
    finished: Mapped[datetime | None]

    verdict: Mapped[str | None]
    summary: Mapped[str | None]
    blamed_pass: Mapped[str | None]
    blamed_rule: Mapped[str | None]
    report: Mapped[str | None] = mapped_column(deferred=True)  # JSON as text, which JSONB would reorder
    draft: Mapped[str | None] = mapped_column(deferred=True)  # the report so far, while the job waits for devices
    fingerprint: Mapped[str | None]  # of all that the report depends on, if it may be reused
    reused_from: Mapped[str | None]


class Artifact(Base):
    """A file that a job produced."""

    __tablename__ = "artifacts"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(index=True)


class PassRow(Base):
    """One pass of one attempt, written as the pass ends."""

    __tablename__ = "passes"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    attempt: Mapped[int] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    status: Mapped[str]
    seconds: Mapped[float]
    max_abs_error: Mapped[float | None]
    report: Mapped[str]  # JSON: the whole row, findings included


class BatchRow(Base):
    """Jobs that were sent together."""

    __tablename__ = "batches"
    __table_args__ = (
        CheckConstraint("remaining >= 0", name="remaining"),
        Index("ix_batches_created", "created", "id"),
        Index("ix_batches_project", "project", "created", "id"),
        Index("ix_batches_key", "project", "idempotency_key", unique=True),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    created: Mapped[datetime]
    project: Mapped[str]
    name: Mapped[str | None]
    branch: Mapped[str | None]
    commit: Mapped[str | None]
    idempotency_key: Mapped[str | None]
    digest: Mapped[str]  # of the request, to tell a retry from a reused key
    size: Mapped[int]
    remaining: Mapped[int]  # jobs that have not ended
    finished: Mapped[datetime | None]
    verdict: Mapped[str | None]


class CampaignRow(Base):
    """A batch whose jobs fuzz, and what they have counted so far."""

    __tablename__ = "campaigns"

    id: Mapped[str] = mapped_column(ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True)
    spec: Mapped[str]  # JSON, both
    tally: Mapped[str]
