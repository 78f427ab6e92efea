"""Which project holds which blob, and when one may go.

Content is stored once, but a project can name it only after sending it itself, so a digest is no key to
another project's file. Whoever is about to use a blob touches its row first. Retention spares what was touched
within `GRACE_SECONDS`, and holds the row's lock while it deletes, so the two cannot cross.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO

from sqlalchemy import select, update

from tilegate.store.blobs.storage import Blobs, digest_of
from tilegate.store.database import Clock, Database, upsert
from tilegate.store.tables import Blob, Holding

GRACE_SECONDS = 6 * 3600.0  # longer than it takes to upload the files of a batch
TRUST_SECONDS = 60.0  # how long a touch stands in for the next one


class StorageFailed(OSError):
    """The folder or the bucket cannot be used just now."""


class BlobOwnership:
    """The way to the blobs that records which project holds each."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self.database, self.blobs = database, blobs
        self._touched: set[tuple[str, str]] = set()
        self._forget_at = 0.0

    def keep(self, project: str, content: IO[bytes], digest: str | None = None) -> str:
        """Store a seekable stream for a project, and return its digest. Give the digest only if you computed it."""
        digest, touched = digest or digest_of(content), self._recently_touched()
        if (project, digest) not in touched:
            with self.database.writing() as session:
                touch = upsert(session, Blob).values(digest=digest, touched=Clock())
                session.execute(touch.on_conflict_do_update(index_elements=[Blob.digest], set_={"touched": Clock()}))
                session.execute(
                    upsert(session, Holding).values(digest=digest, project=project).on_conflict_do_nothing()
                )
            with _storage():
                if not self.blobs.has(digest):
                    self.blobs.put(digest, content)
            touched.add((project, digest))
        return digest

    def missing(self, project: str, digests: Collection[str]) -> list[str]:
        """List the digests that the project has yet to send.

        The others are safe from retention for the grace period.
        """
        touched = self._recently_touched()
        for digest in sorted({digest for digest in digests if (project, digest) not in touched}):
            held = select(Holding).where(Holding.digest == digest, Holding.project == project).exists()
            touch = update(Blob).where(Blob.digest == digest, held).values(touched=Clock()).returning(Blob.digest)
            with self.database.writing() as session:
                known = session.scalar(touch)
            with _storage():
                if known and self.blobs.has(digest):
                    touched.add((project, digest))
        return sorted({digest for digest in digests if (project, digest) not in touched})

    def open(self, digest: str) -> IO[bytes]:
        with _storage():
            return self.blobs.open(digest)

    def _recently_touched(self) -> set[tuple[str, str]]:
        if time.monotonic() > self._forget_at:
            self._touched, self._forget_at = set(), time.monotonic() + TRUST_SECONDS
        return self._touched


@contextmanager
def _storage() -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise StorageFailed(None, problem.strerror or str(problem)) from problem
