"""Opens, bounds, versions and writes zip archives. Reproducers, work orders and a job's details are each one."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import RawIOBase
from os import PathLike
from pathlib import Path
from typing import IO, Any, Self
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

CHUNK_BYTES = 1 << 20

File = str | PathLike[str] | IO[bytes]
Members = Mapping[str, Callable[[], IO[bytes]]]  # by its name, what opens each


class BadArchive(Exception):
    """The archive cannot be used. The message is a clause that says why, to follow a colon."""


class WrongVersion(BadArchive):
    """The archive is in a format that this release does not read."""

    def __init__(self, found: object, supported: object) -> None:
        super().__init__(f"its format is {found!r}, not {supported!r}")
        self.found = found


class Archive:
    """A zip that is open for reading. Whatever is wrong with it is raised as `BadArchive`."""

    def __init__(self, file: File) -> None:
        with _as_bad_archive():
            self._zip = ZipFile(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def __contains__(self, name: str) -> bool:
        return name in self._zip.NameToInfo

    @property
    def size(self) -> int:
        """The bytes of all members, unpacked. Reading one stops at the size that it states."""
        return sum(member.file_size for member in self._zip.infolist())

    def read(self, name: str) -> bytes:
        if name not in self:
            raise BadArchive(f"it holds no {name}")
        with _as_bad_archive():
            return self._zip.read(name)

    def unpack(self, folder: Path) -> None:
        """Extract every member into a folder, unless they would fill its disk."""
        if self.size > shutil.disk_usage(folder).free:
            raise BadArchive(f"it unpacks to {self.size:,} bytes, which the temporary folder has no room for")
        with _as_bad_archive():
            self._zip.extractall(folder)  # which keeps every member inside the folder, and makes no links


def require_version(found: object, supported: object) -> None:
    """Raise `WrongVersion` unless the version that an archive names is the one that its reader knows."""
    if found != supported:
        raise WrongVersion(found, supported)


def create(file: File, compress: bool = True) -> ZipFile:
    """Open a new zip. It is compressed for speed rather than size, and takes files dated before 1980."""
    return ZipFile(file, "w", ZIP_DEFLATED if compress else ZIP_STORED, compresslevel=1, strict_timestamps=False)


def stream(members: Members) -> Iterator[bytes]:
    """Yield a new zip piece by piece, so that a large member is never in memory."""
    sink = _Sink()
    with create(sink) as archive:  # type: ignore[arg-type]  # zipfile needs only `write`
        for name, opener in members.items():
            with opener() as source, archive.open(name, "w", force_zip64=True) as member:
                while chunk := source.read(CHUNK_BYTES):
                    member.write(chunk)
                    yield sink.drain()
    yield sink.drain()


@contextmanager
def _as_bad_archive() -> Iterator[None]:
    try:
        yield
    except Exception as problem:  # zipfile and its codecs raise half a dozen kinds
        if isinstance(problem, OSError) and problem.filename:  # the disk's trouble, and not the archive's
            raise BadArchive(f"{problem.strerror}: {problem.filename}") from None
        raise BadArchive(f"it is a damaged archive ({problem})") from None


class _Sink(RawIOBase):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self.pieces.append(bytes(piece))
        return len(piece)

    def drain(self) -> bytes:
        drained, self.pieces = b"".join(self.pieces), []
        return drained
