"""Sending a blob as a reply's body."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

from tilegate.store.blobs.ownership import BlobOwnership
from tilegate.store.blobs.storage import CHUNK_BYTES


def chunks_of(ownership: BlobOwnership, digest: str) -> Iterator[bytes]:
    """Open a blob and read its start now, while a failure can still set the status.

    Damage to a longer blob shows only at its end. The reply then breaks off, so no client takes it for whole.
    """
    with ExitStack() as stack:
        blob = stack.enter_context(ownership.open(digest))
        first = blob.read(CHUNK_BYTES)
        stack.pop_all()
    return _chunks(blob, first)


def _chunks(blob: IO[bytes], chunk: bytes) -> Iterator[bytes]:
    with blob:
        while chunk:
            following = blob.read(CHUNK_BYTES)  # the last chunk is held back until the digest is known
            yield chunk
            chunk = following
