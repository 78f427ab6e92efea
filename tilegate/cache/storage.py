"""Where entries are kept between checks."""

import os
import sqlite3
import time
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

from tilegate.errors import Rejected

FILE = "results-1.sqlite"
DEFAULT_MIB = 1024
ROW_BYTES = 200  # that an entry takes beside its content
WAIT_SECONDS = 10  # for another check to finish writing

_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, used REAL, size INTEGER, content BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON entries (used, size);
"""
_EVICT = """
    DELETE FROM entries WHERE rowid IN (
        SELECT id FROM (SELECT rowid AS id, sum(size) OVER (ORDER BY used DESC, rowid) AS total FROM entries)
        WHERE total > ?
    )
"""


@runtime_checkable
class Storage(Protocol):
    """It may lose or damage any entry."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, new: Mapping[str, bytes], used: Collection[str]) -> None:
        """Keep new entries, and note that others were of use. Raises `OSError`."""


class Folder:
    """One SQLite file, which any number of checks may share. Past its limit, what was used longest ago goes."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as problem:
            reason = "it is no folder" if isinstance(problem, FileExistsError) else problem.strerror
            raise Rejected(f"The cache cannot be kept in {folder}: {reason}.") from None
        self.path, self.most_bytes = folder.absolute() / FILE, most_bytes
        self._readers: dict[int, sqlite3.Connection] = {}  # by process, since a connection must not cross a fork

    def read(self, key: str) -> bytes | None:
        with suppress(sqlite3.Error):
            if os.getpid() not in self._readers:
                self._readers[os.getpid()] = self._connect()
            rows = self._readers[os.getpid()].execute("SELECT content FROM entries WHERE key = ?", [key]).fetchall()
            if rows and isinstance(content := rows[0][0], bytes):
                return content
        return None

    def write(self, new: Mapping[str, bytes], used: Collection[str]) -> None:
        if reader := self._readers.pop(os.getpid(), None):
            reader.close()
        try:
            try:
                self._write(new, used)
            except sqlite3.DatabaseError as problem:
                if problem.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY):
                    raise
                self.path.unlink(missing_ok=True)  # it is damaged, or has filled its disk
                self._write(new, ())
        except sqlite3.Error as problem:
            raise OSError(str(problem)) from None

    def _write(self, new: Mapping[str, bytes], used: Collection[str]) -> None:
        now = time.time()
        rows = [(key, now, len(content) + ROW_BYTES, content) for key, content in new.items()]
        with closing(self._connect()) as database, database:
            database.executescript(_SCHEMA)
            database.executemany("UPDATE entries SET used = ? WHERE key = ?", [(now, key) for key in used])
            database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
            if database.execute("SELECT total(size) FROM entries").fetchone()[0] > self.most_bytes:
                database.execute(_EVICT, [self.most_bytes])

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, WAIT_SECONDS)


def folder_at(folder: str | os.PathLike[str]) -> Folder:
    """Open a cache folder, with the limit that `TILEGATE_CACHE_MIB` gives. Raises `Rejected`."""
    mib = os.environ.get("TILEGATE_CACHE_MIB", "").strip() or str(DEFAULT_MIB)
    if not mib.isdecimal():
        raise Rejected(f"TILEGATE_CACHE_MIB must be a whole number of MiB, and is {mib!r}.")
    return Folder(Path(folder).expanduser(), int(mib) * 2**20)
