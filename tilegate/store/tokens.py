"""Tokens. Only their hashes are kept, so a copy of the database lets nobody in."""

import hashlib
import json
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import func, select, update

from tilegate.store.database import Database, storable
from tilegate.store.tables import TokenRow

TokenScope = Literal["read", "submit", "agent", "admin"]
Projects = Collection[str] | None  # None stands for all

KEYRING_SECONDS = 1.0  # how long an API process may go by what it last read


class Token(BaseModel):
    id: str
    name: str
    scopes: list[TokenScope]
    projects: list[str] | None
    created: datetime
    revoked: datetime | None


@dataclass(frozen=True)
class Keyring:
    """The tokens at one moment, so that a request need not cost a query."""

    by_digest: dict[str, Token]
    read_at: float

    @property
    def stale(self) -> bool:
        return time.monotonic() - self.read_at > KEYRING_SECONDS

    @property
    def empty(self) -> bool:
        return not self.by_digest

    def find(self, secret: str) -> Token | None:
        token = self.by_digest.get(_digest(secret))
        return token if token and not token.revoked else None


UNREAD = Keyring({}, read_at=float("-inf"))


class Tokens:
    """The stored tokens, and this process's last reading of them."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.keyring = UNREAD

    def create(self, name: str, scopes: Collection[TokenScope], projects: Projects = None) -> tuple[Token, str]:
        """Make a token, and return it with its secret, which cannot be had again."""
        secret = f"tg_{secrets.token_urlsafe(32)}"
        row = TokenRow(
            id=secrets.token_hex(6),
            name=name,
            digest=_digest(secret),
            scopes=json.dumps(sorted(set(scopes))),
            projects=None if projects is None else json.dumps(sorted(set(projects))),
            created=datetime.now(UTC),
        )
        with self.database.writing() as session:
            session.add(row)
        self.reload()
        return _token(row), secret

    def revoke(self, token_id: str) -> bool:
        """Revoke a token, or return False if there is none. Other processes refuse it within `KEYRING_SECONDS`."""
        revoke = update(TokenRow).where(TokenRow.id == storable(token_id)).returning(TokenRow.id)
        with self.database.writing() as session:
            found = session.scalar(revoke.values(revoked=func.coalesce(TokenRow.revoked, datetime.now(UTC))))
        self.reload()
        return found is not None

    def all(self) -> list[Token]:
        return list(self.reload().by_digest.values())

    def reload(self) -> Keyring:
        asked = time.monotonic()
        with self.database.reading() as session:
            rows = session.scalars(select(TokenRow).order_by(TokenRow.created))
            self.keyring = keyring = Keyring({row.digest: _token(row) for row in rows}, asked)
        return keyring


def _token(row: TokenRow) -> Token:
    scopes, projects = json.loads(row.scopes), json.loads(row.projects or "null")
    return Token(id=row.id, name=row.name, scopes=scopes, projects=projects, created=row.created, revoked=row.revoked)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
