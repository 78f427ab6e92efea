"""Which project holds which blob, and when one may go.

Content is stored once, but a project can name it only after sending it itself, so a digest is no key to
another project's file. Whoever is about to use a blob touches its row first. Retention spares what was touched
within `GRACE_SECONDS`, and holds the row's lock while it deletes, so the two cannot cross.
"""

import errno
import hashlib
import io
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, Any

from sqlalchemy import select, update

from tilegate.store.blobs.storage import CHUNK_BYTES, Blobs, digest_of
from tilegate.store.database import Clock, Database, upsert
from tilegate.store.tables import Blob, Holding

GRACE_SECONDS = 6 * 3600.0  # longer than it takes to upload the files of a batch
TRUST_SECONDS = 60.0  # how long a touch stands in for the next one


class StorageFailed(OSError):
    """The folder or the bucket cannot be used just now."""


class BlobLost(OSError):
    """The storage answers, but no longer has the blob. Only sending it again can help."""


class BlobDamaged(BlobLost):
    """What the storage has is not what was stored."""


class BlobOwnership:
    """The way to the blobs that records which project holds each."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self.database, self.blobs = database, blobs
        self._touched: set[tuple[str, str]] = set()
        self._forget_at = 0.0

    def keep(self, project: str, content: IO[bytes], digest: str | None = None) -> str:
        """Store a seekable stream for a project, and return its digest. Give the digest only if you computed it.

        A copy that is lost or damaged is replaced.
        """
        digest, touched = digest or digest_of(content), self._recently_touched()
        if (project, digest) not in touched:
            with self.database.writing() as session:
                touch = upsert(session, Blob).values(digest=digest, touched=Clock())
                session.execute(touch.on_conflict_do_update(index_elements=[Blob.digest], set_={"touched": Clock()}))
                session.execute(
                    upsert(session, Holding).values(digest=digest, project=project).on_conflict_do_nothing()
                )
            touched.add((project, digest))
        if not self._is_whole(digest):
            with _storage():
                self.blobs.put(digest, content)
        return digest

    def missing(self, project: str, digests: Collection[str]) -> list[str]:
        """List the digests that the project has yet to send, or to send again.

        The others are safe from retention for the grace period.
        """
        with _storage():
            return [each for each in sorted(set(digests)) if not (self._holds(project, each) and self.blobs.has(each))]

    def open(self, digest: str) -> IO[bytes]:
        """Open a blob. Raises `BlobLost`, and the read that reaches the end of a damaged one raises `BlobDamaged`."""
        with _storage():
            try:
                return io.BufferedReader(_Verified(self.blobs.open(digest), digest))
            except FileNotFoundError:
                self.blobs.ping()  # a folder that is not mounted has lost nothing
        raise BlobLost(errno.ENOENT, "a file is missing from the blob store")

    def discard_if_damaged(self, digest: str) -> None:
        """Remove a blob that a second reading finds damaged too, so that clients are asked for it again."""
        if self._fault_of(digest) is BlobDamaged:
            with _storage():
                self.blobs.delete(digest)

    def _is_whole(self, digest: str) -> bool:
        with _storage():
            return self.blobs.has(digest) and self._fault_of(digest) is None

    def _fault_of(self, digest: str) -> type[BlobLost] | None:
        try:
            with self.open(digest) as blob:
                while blob.read(CHUNK_BYTES):
                    pass
        except BlobLost as fault:
            return type(fault)
        return None

    def _holds(self, project: str, digest: str) -> bool:
        touched = self._recently_touched()
        if (project, digest) not in touched:
            held = select(Holding).where(Holding.digest == digest, Holding.project == project).exists()
            touch = update(Blob).where(Blob.digest == digest, held).values(touched=Clock()).returning(Blob.digest)
            with self.database.writing() as session:
                if session.scalar(touch) is None:
                    return False
            touched.add((project, digest))
        return True

    def _recently_touched(self) -> set[tuple[str, str]]:
        if time.monotonic() > self._forget_at:
            self._touched, self._forget_at = set(), time.monotonic() + TRUST_SECONDS
        return self._touched


class _Verified(io.RawIOBase):
    """A blob's content, which is held to its digest at the end."""

    def __init__(self, content: IO[bytes], digest: str) -> None:
        self._content, self._digest, self._seen = content, digest, hashlib.sha256()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _storage():
            chunk = self._content.read(len(buffer))
        self._seen.update(chunk)
        if not chunk and self._seen.hexdigest() != self._digest:
            raise BlobDamaged(errno.EBADMSG, "a file is damaged in the blob store")
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._content.close()
        super().close()


@contextmanager
def _storage() -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise StorageFailed(problem.errno, problem.strerror or str(problem)) from problem
