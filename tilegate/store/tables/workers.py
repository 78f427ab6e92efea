"""The table of workers that are alive."""

from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base


class WorkerRow(Base):
    """A worker, and when it was last heard from."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    slots: Mapped[int]
    seen: Mapped[float]  # on the database's clock
