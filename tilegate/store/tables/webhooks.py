"""The tables of webhooks, and of the messages that are owed to them."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base, sparse_index


class WebhookRow(Base):
    """An address that is told of finished batches."""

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
