"""The table of cached results."""

from sqlalchemy import Index, LargeBinary
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base


class CacheRow(Base):
    """One entry of a project's cache. Only the checker can read its content."""

    __tablename__ = "cache"
    __table_args__ = (Index("ix_cache_use", "project", "used", "size"),)

    project: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    used: Mapped[float]  # on the database's clock
    size: Mapped[int]
    content: Mapped[bytes] = mapped_column(LargeBinary)
