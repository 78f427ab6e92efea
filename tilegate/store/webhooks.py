"""The addresses that the operator wants told of finished batches, and the messages that are owed to them.

A message is written in the transaction that finishes its batch, so none is lost. It may be delivered twice.
"""

import base64
import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from tilegate.store.database import Clock, Database, storable
from tilegate.store.tables import Delivery, WebhookRow
from tilegate.store.views import Batch, View

RETRY_SECONDS = (5, 30, 120, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
CLAIM_SECONDS = 60  # after this, a message whose sender died is due again


class Webhook(View):
    id: str
    url: str
    project: str | None
    created: datetime
    owed: int
    given_up: int
    last_fault: str | None


@dataclass(frozen=True, repr=False)
class Message:
    """One attempt at a delivery, with all that sending it takes."""

    id: str
    attempt: int
    webhook_id: str
    url: str
    secret: str
    body: str


class Webhooks:
    """The stored webhooks, and their queue of messages."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, url: str, project: str | None = None) -> tuple[str, str]:
        """Add a webhook. Returns its id, and the secret that its messages are signed with."""
        secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        row = WebhookRow(id=secrets.token_hex(6), url=url, secret=secret, project=project, created=datetime.now(UTC))
        with self.database.writing() as session:
            session.add(row)
        return row.id, secret

    def remove(self, webhook_id: str) -> bool:
        removal = delete(WebhookRow).where(WebhookRow.id == storable(webhook_id)).returning(WebhookRow.id)
        with self.database.writing() as session:
            return session.scalar(removal) is not None

    def all(self) -> list[Webhook]:
        own, failed = Delivery.webhook_id == WebhookRow.id, Delivery.fault.is_not(None)
        facts = {
            "owed": select(func.count()).where(own, Delivery.due.is_not(None)),
            "given_up": select(func.count()).where(own, failed, Delivery.due.is_(None)),
            "last_fault": select(Delivery.fault).where(own, failed).order_by(Delivery.created.desc()).limit(1),
        }
        query = select(*WebhookRow.__table__.c, *(fact.scalar_subquery().label(name) for name, fact in facts.items()))
        with self.database.reading() as session:
            return [Webhook.model_validate(row) for row in session.execute(query.order_by(WebhookRow.created))]

    def with_messages_due(self) -> list[str]:
        """List the ids of the webhooks that a message should be sent to now."""
        with self.database.reading() as session:
            return list(session.scalars(select(Delivery.webhook_id).where(Delivery.due <= Clock()).distinct()))

    def claim(self, webhook_id: str) -> Message | None:
        """Take the message that has been due to a webhook for longest."""
        due = select(Delivery.id).where(Delivery.webhook_id == webhook_id, Delivery.due <= Clock())
        due = due.order_by(Delivery.due).limit(1)
        take = update(Delivery).where(Delivery.id == due.with_for_update(skip_locked=True).scalar_subquery())
        take = take.values(due=Clock() + CLAIM_SECONDS, attempts=Delivery.attempts + 1)
        with self.database.writing() as session:
            row = session.scalar(take.returning(Delivery), execution_options={"synchronize_session": False})
            if row is None:
                return None
            hook = session.get_one(WebhookRow, row.webhook_id)
            return Message(row.id, row.attempts, hook.id, hook.url, hook.secret, row.body)

    def settle(self, message: Message, fault: str | None) -> None:
        again = fault is not None and message.attempt <= len(RETRY_SECONDS)
        due = Clock() + RETRY_SECONDS[message.attempt - 1] if again else None
        current = update(Delivery).filter_by(id=message.id, attempts=message.attempt)
        with self.database.writing() as session:
            session.execute(current.values(due=due, fault=fault and storable(fault)))


def announce(session: Session, batch: Batch) -> None:
    data = batch.model_dump(mode="json")
    body = json.dumps({"type": "batch.finished", "timestamp": data["finished"], "data": data})
    listeners = select(WebhookRow.id).where(or_(WebhookRow.project.is_(None), WebhookRow.project == batch.project))
    # The lock keeps a webhook from being removed under its new message.
    for webhook_id in session.scalars(listeners.with_for_update(read=True)).all():
        message_id = f"msg_{secrets.token_hex(12)}"
        session.add(Delivery(id=message_id, webhook_id=webhook_id, created=batch.finished, body=body, due=Clock()))
