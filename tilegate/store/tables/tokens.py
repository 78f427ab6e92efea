"""The table of tokens."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base


class TokenRow(Base):
    """A token. It is never deleted, so that revoking the last one does not open the service to all."""

    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    digest: Mapped[str]  # the SHA-256 of the secret, which is too random to need a slow hash
    scopes: Mapped[str]  # JSON
    projects: Mapped[str | None]  # JSON; null for all
    created: Mapped[datetime]
    revoked: Mapped[datetime | None]
