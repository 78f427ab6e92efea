"""Lends a job its project's cache. The sandbox has no database, and no say in which project that is."""

import logging
import multiprocessing
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from sqlalchemy.exc import SQLAlchemyError

from tilegate.store.cache import SharedCache

READ, NEW, USED, COMMIT = b"R", b"N", b"U", b"C"  # the first byte of a request, which a key follows
KEY_BYTES = 64
MAX_REQUEST_BYTES = 64 << 20
BATCH_BYTES = 16 << 20  # that the worker holds before it writes them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PipedStorage:
    """The sandbox's end."""

    pipe: Connection

    def read(self, key: str) -> bytes | None:
        with suppress(EOFError, OSError):
            self.pipe.send_bytes(READ + key.encode())
            return self.pipe.recv_bytes() or None
        return None

    def write(self, new: Mapping[str, bytes], used: Collection[str]) -> None:
        """Send entries, and wait until they are stored. If they cannot be, that is for the operator to know."""
        with suppress(EOFError, OSError):
            for key, content in new.items():
                self.pipe.send_bytes(NEW + key.encode() + content)
            for key in used:
                self.pipe.send_bytes(USED + key.encode())
            self.pipe.send_bytes(COMMIT)
            self.pipe.recv_bytes()


@contextmanager
def lending(cache: SharedCache, project: str) -> Iterator[PipedStorage]:
    ours, theirs = multiprocessing.Pipe()
    threading.Thread(target=_serve, args=(cache, project, ours), name="cache", daemon=True).start()
    with theirs:
        yield PipedStorage(theirs)


def _serve(cache: SharedCache, project: str, pipe: Connection) -> None:
    """Answer until the other end is closed. After a fault of the database, the job goes on without a cache."""
    with pipe, suppress(EOFError, OSError):
        try:
            _answer(cache, project, pipe)
        except SQLAlchemyError as problem:
            log.warning("cannot use the cache: %s", getattr(problem, "orig", problem))


def _answer(cache: SharedCache, project: str, pipe: Connection) -> None:
    new: dict[str, bytes] = {}
    used, held = list[str](), 0
    while True:
        request = pipe.recv_bytes(MAX_REQUEST_BYTES)
        kind, key, content = request[:1], request[1 : 1 + KEY_BYTES].decode("latin-1"), request[1 + KEY_BYTES :]
        held += len(request) if kind != READ else 0
        if kind == READ:
            pipe.send_bytes(cache.read(project, key) or b"")
        elif kind == NEW:
            new[key] = content
        elif kind == USED:
            used.append(key)
        if kind == COMMIT or held > BATCH_BYTES:
            cache.write(project, new, used)
            new, used, held = {}, [], 0
        if kind == COMMIT:
            pipe.send_bytes(b"")
