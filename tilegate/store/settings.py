"""Where the service keeps things. The command line fills this from flags or `TILEGATE_*` variables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sqlalchemy import URL


class BadSetting(Exception):
    """The operator's settings cannot work. The message says which one, and never repeats a password."""


@dataclass(frozen=True, repr=False)  # the URLs may hold passwords
class Settings:
    """The addresses of the database, the broker and the blobs."""

    database_url: str
    broker_url: str
    blob_url: str

    @classmethod
    def embedded(cls, data: Path) -> Self:
        """Keep everything in one folder, with no other server."""
        data = data.resolve()
        # The broker takes its file's write lock on every poll, so it must not share the jobs' file.
        return cls(_sqlite(data / "jobs.db"), f"sqla+{_sqlite(data / 'broker.db')}", (data / "blobs").as_uri())


def _sqlite(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()
