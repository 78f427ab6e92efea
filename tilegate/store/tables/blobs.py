"""The tables of blobs: which exist, which projects hold them, and which jobs were given them."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tilegate.store.tables.base import Base


class Blob(Base):
    """Stored content, and when it was last wanted."""

    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    touched: Mapped[float]  # on the database's clock


class Holding(Base):
    """A project's proof that it has this content, which lets it name the blob by digest."""

    __tablename__ = "holdings"

    digest: Mapped[str] = mapped_column(ForeignKey("blobs.digest", ondelete="CASCADE"), primary_key=True)
    project: Mapped[str] = mapped_column(primary_key=True)


class JobUpload(Base):
    """A blob that an ended job was given. Retention reads those of open jobs from their requests."""

    __tablename__ = "job_uploads"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True, index=True)
