"""Files, addressed by the SHA-256 of their content. No file is ever held in memory whole."""

import hashlib
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol
from urllib.parse import unquote, urlsplit

from tilegate.store.settings import BadSetting
from tilegate.util.disks import require_room

CHUNK_BYTES = 2**20


class Blobs(Protocol):
    """A place for blobs. Its methods raise `OSError` when it fails. Write through `BlobOwnership`, not directly."""

    def put(self, digest: str, content: IO[bytes]) -> None:
        """Store a stream durably, whole or not at all."""

    def has(self, digest: str) -> bool: ...

    def open(self, digest: str) -> IO[bytes]:
        """Open a blob as a stream, which may not be seekable."""

    def delete(self, digest: str) -> None: ...

    def tidy(self, seconds: float) -> None:
        """Remove what writers that died at least this long ago left half done."""

    def ping(self) -> None:
        """Raise `OSError` if it is away, or full."""


class FolderBlobs:
    """Blobs as the files of a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.incoming = root / "incoming"  # on the same file system as the blobs, so that a rename is atomic
        self.incoming.mkdir(parents=True, exist_ok=True)

    def put(self, digest: str, content: IO[bytes]) -> None:
        path, draft = self._path(digest), self.incoming / os.urandom(16).hex()
        try:
            with draft.open("xb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
            # A job's row is committed next, and must not outlive its files in a power cut.
            _sync(draft)
            if not path.parent.exists():
                path.parent.mkdir(exist_ok=True)
                _sync(self.root)
            draft.replace(path)
            _sync(path.parent)
        finally:
            draft.unlink(missing_ok=True)

    def has(self, digest: str) -> bool:
        return self._path(digest).exists()

    def open(self, digest: str) -> IO[bytes]:
        return self._path(digest).open("rb")

    def delete(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def tidy(self, seconds: float) -> None:
        for draft in self.incoming.iterdir():
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - seconds:
                    draft.unlink()

    def ping(self) -> None:
        require_room(self.incoming)

    def _path(self, digest: str) -> Path:
        return self.root / place_of(digest)


def open_blobs(url: str) -> Blobs:
    """Open the storage at an `s3://` URL, a `file://` URL or a plain path."""
    address = urlsplit(url)
    if address.scheme == "s3":
        from tilegate.store.blobs.s3 import S3Blobs  # boto3 takes a while to import

        return S3Blobs(url)
    if address.scheme not in ("", "file") or address.netloc:
        raise BadSetting("The blob URL must be a folder, as a path or as file:///PATH, or s3://BUCKET/PREFIX.")
    root = Path(unquote(address.path) if address.scheme else url)
    try:
        return FolderBlobs(root.resolve())
    except OSError as problem:
        raise BadSetting(f"Cannot keep blobs in {root}: {problem.strerror}.") from None


def digest_of(content: IO[bytes]) -> str:
    """Hash a whole stream, and rewind it."""
    content.seek(0)
    digest = hashlib.sha256()
    while chunk := content.read(CHUNK_BYTES):
        digest.update(chunk)
    content.seek(0)
    return digest.hexdigest()


def place_of(digest: str) -> str:
    """Give a blob's relative path. It is the same in a folder and a bucket, so that one can be copied to the other."""
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError(f"{digest!r} is not a digest")
    return f"{digest[:2]}/{digest}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
