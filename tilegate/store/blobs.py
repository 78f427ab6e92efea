"""Uploaded files, addressed by the SHA-256 of their content. No file is ever held in memory whole."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import BinaryIO, Protocol
from urllib.parse import unquote, urlsplit

from tilegate.store.settings import BadSetting

DIGEST = r"^[0-9a-f]{64}$"
CHUNK_BYTES = 2**20


class Blobs(Protocol):
    """Every method raises `OSError` when the storage fails."""

    def put(self, content: BinaryIO) -> str:
        """Store the rest of a stream durably, and return its digest."""

    def open(self, digest: str) -> BinaryIO: ...

    def ping(self) -> None: ...


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.incoming = root / "incoming"  # on the same file system as the blobs, so that a rename is atomic
        self.incoming.mkdir(parents=True, exist_ok=True)

    def put(self, content: BinaryIO) -> str:
        with tempfile.TemporaryDirectory(dir=self.incoming) as folder:
            draft, digest = Path(folder, "blob"), hashlib.sha256()
            with draft.open("wb") as file:
                while chunk := content.read(CHUNK_BYTES):
                    digest.update(chunk)
                    file.write(chunk)
            path = self._path(digest.hexdigest())
            if not path.exists():
                self._publish(draft, path)
        return path.name

    def open(self, digest: str) -> BinaryIO:
        return self._path(digest).open("rb")

    def ping(self) -> None:
        tempfile.TemporaryFile(dir=self.incoming).close()

    def _publish(self, draft: Path, path: Path) -> None:
        # A job's row is committed next, and must not outlive its files in a power cut.
        _sync(draft)
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
        _sync(path.parent)
        _sync(self.root)

    def _path(self, digest: str) -> Path:
        if not re.fullmatch(DIGEST, digest):
            raise ValueError(f"{digest!r} is not a digest")
        return self.root / digest[:2] / digest


def open_blobs(url: str) -> Blobs:
    """The storage at a `file://` URL or a plain path."""
    address = urlsplit(url)
    if address.scheme not in ("", "file") or address.netloc:
        raise BadSetting("The blob URL must be a folder, as a path or as file:///PATH.")
    root = Path(unquote(address.path) if address.scheme else url)
    try:
        return FolderBlobs(root.resolve())
    except OSError as problem:
        raise BadSetting(f"Cannot keep blobs in {root}: {problem.strerror}.") from None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
