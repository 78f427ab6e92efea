"""The tables around the jobs: who may ask, the files that they sent, their batches, and who is told of those."""

from datetime import datetime

from sqlalchemy import CheckConstraint, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables import Base, sparse_index


class TokenRow(Base):
    """Never deleted, so that revoking the last token does not open the service to all."""

    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    digest: Mapped[str]  # the SHA-256 of the secret, which is too random to need a slow hash
    scopes: Mapped[str]  # JSON
    projects: Mapped[str | None]  # JSON; null for all
    created: Mapped[datetime]
    revoked: Mapped[datetime | None]


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    slots: Mapped[int]
    seen: Mapped[float]  # on the database's clock


class Blob(Base):
    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    touched: Mapped[float]  # on the database's clock


class Holding(Base):
    """The project has shown that it has this content, so it may name it by digest."""

    __tablename__ = "holdings"

    digest: Mapped[str] = mapped_column(ForeignKey("blobs.digest", ondelete="CASCADE"), primary_key=True)
    project: Mapped[str] = mapped_column(primary_key=True)


class JobUpload(Base):
    """A blob that an ended job was given. Retention reads those of open jobs from their requests."""

    __tablename__ = "job_uploads"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True, index=True)


class BatchRow(Base):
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


class WebhookRow(Base):
    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    secret: Mapped[str]  # not hashed: it signs
    project: Mapped[str | None]  # null for all
    created: Mapped[datetime]


class Delivery(Base):
    """A message that is owed to a webhook, written in the transaction that finishes its batch."""

    __tablename__ = "deliveries"
    __table_args__ = (sparse_index("ix_deliveries_due", "due"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"), index=True)
    created: Mapped[datetime]
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due: Mapped[float | None]  # on the database's clock; null once it is delivered or given up
    fault: Mapped[str | None]  # why the latest attempt failed
