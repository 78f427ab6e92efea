"""Waivers: a model may get worse without blocking the gate, for a stated reason and for a while."""

import secrets
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.errors import Rejected
from tilegate.store.database import Database, storable
from tilegate.store.filters import among, equal
from tilegate.store.history.models import NewWaiver, Waiver, Waivers
from tilegate.store.jobs.state_machine import OPEN
from tilegate.store.tables import Job, ResultRow, WaiverRow
from tilegate.store.tokens import Projects


class WaiverBook:
    """The stored waivers."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, new: NewWaiver, author: str) -> Waiver:
        now = datetime.now(UTC)
        if new.expires <= now:
            raise Rejected("A waiver must expire in the future.")
        row = WaiverRow(id=secrets.token_hex(6), created=now, author=author, **new.model_dump())
        with self.database.writing() as session:
            session.add(row)
            return _described(session, row)

    def all(self, projects: Projects, expired: bool = False) -> Waivers:
        query = select(WaiverRow).where(among(WaiverRow.project, projects)).order_by(WaiverRow.expires)
        if not expired:
            query = query.where(WaiverRow.expires > datetime.now(UTC))
        with self.database.reading() as session:
            return Waivers(items=[_described(session, row) for row in session.scalars(query).all()])

    def end(self, waiver_id: str, projects: Projects) -> Waiver | None:
        """Make it expire now. It stays on record."""
        query = select(WaiverRow).where(WaiverRow.id == storable(waiver_id), among(WaiverRow.project, projects))
        with self.database.writing() as session:
            if (row := session.scalar(query)) is None:
                return None
            row.expires = min(row.expires, datetime.now(UTC))
        return Waiver.model_validate(row)


def in_force(session: Session, project: str) -> list[Waiver]:
    query = select(WaiverRow).where(WaiverRow.project == project, WaiverRow.expires > datetime.now(UTC))
    return [Waiver.model_validate(row) for row in session.scalars(query.order_by(WaiverRow.expires.desc()))]


def model_in_words(waiver: Waiver) -> str:
    return f"{waiver.name!r} on {waiver.target!r}" if waiver.target else repr(waiver.name)


def _described(session: Session, row: WaiverRow) -> Waiver:
    """Describe a waiver, with a warning if it names no model. It stands even so: the model may be yet to come."""
    waiver = Waiver.model_validate(row)
    ended = select(ResultRow.job_id).filter_by(project=row.project, name=row.name)
    coming = select(Job.id).where(Job.state.in_(OPEN), Job.project == row.project, Job.name == row.name)
    if not any(
        session.scalar(query.limit(1)) for query in (ended.where(*equal((ResultRow.target, row.target))), coming)
    ):
        waiver.warning = f"The waiver {row.id} matches no model: the project has no {model_in_words(waiver)}."
    return waiver
