"""The files of a job: finding them, and sending those that the service does not hold."""

import hashlib
import mmap
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from tilegate.client.retries import Json
from tilegate.client.transport import Transport
from tilegate.errors import Rejected

CHUNK_BYTES = 2**20
MAX_OFFER = 1000
ANNOUNCED_BYTES = 16 * 2**20  # a smaller file is sent before anyone would wonder


@dataclass(frozen=True)
class File:
    """A local file, with the name and the digest that the service will know it by."""

    name: str
    path: Path
    digest: str
    size: int

    @property
    def reference(self) -> Json:
        return {"name": _sendable(self.name), "digest": self.digest}


class Uploader:
    """A sender of files, which hashes a large one once and skips those that the service holds."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._digests: dict[tuple[int, ...], str] = {}  # the jobs of a batch often share a large file

    def file(self, path: Path, name: str | None = None) -> File:
        with readable():
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise Rejected(f"Cannot send {path}: it is not a regular file.")
            version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
            if version not in self._digests or status.st_size < ANNOUNCED_BYTES:
                with path.open("rb") as content:
                    self._digests[version] = hashlib.file_digest(content, "sha256").hexdigest()
        return File(name or path.name, path, self._digests[version], status.st_size)

    def send(self, project: str, files: Sequence[File]) -> None:
        by_digest = {file.digest: file for file in files}
        for start in range(0, len(by_digest), MAX_OFFER):
            offer = {"project": project, "digests": list(by_digest)[start : start + MAX_OFFER]}
            for digest in self.transport.ask("POST", "/v1/blobs/missing", json=offer)["missing"]:
                self.transport.with_retries(partial(self._put, project, by_digest[digest]))

    def _put(self, project: str, file: File) -> None:
        with readable(), file.path.open("rb") as content:
            request = {"content": self._chunks(file, content), "headers": {"Content-Length": str(file.size)}}
            with self.transport.stream("PUT", f"/v1/blobs/{file.digest}", {"project": project}, **request) as reply:
                reply.read()

    def _chunks(self, file: File, content: IO[bytes]) -> Iterator[bytes]:
        told = None
        for sent in range(0, file.size, CHUNK_BYTES):
            percent = 25 * (4 * sent // file.size)
            if file.size >= ANNOUNCED_BYTES and percent != told:
                told = percent
                self.transport.tell(f"Sending {file.name}: {percent}% of {file.size / 2**20:,.0f} MiB")
            wanted = min(CHUNK_BYTES, file.size - sent)
            if len(chunk := content.read(wanted)) < wanted:
                raise Rejected(f"{file.path} changed while it was being sent.")
            yield chunk


@contextmanager
def readable() -> Iterator[None]:
    try:
        yield
    except OSError as problem:
        raise Rejected(f"Cannot read {problem.filename}: {problem.strerror}.") from None


def snapshots_in(folder: Path) -> dict[str, Path]:
    """List the files of a trace, by their paths from its folder. Hidden ones are no part of it."""
    if folder.is_file():  # one of PyPTO's dumps
        return {folder.name: folder}
    paths = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if not path.is_dir()]
    names = [path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)]
    if not names:
        raise Rejected(f"{folder} is not a folder of snapshots.")
    if strays := [name for name in names if not (folder / name).resolve().is_relative_to(folder.resolve())]:
        raise Rejected(f"{strays[0]} is a link that leads out of {folder}.")
    return {name: folder / name for name in names}


def weights_of(graph: Path) -> list[str]:
    """List the files that a graph keeps its weights in, as paths from its folder."""
    sidecar = f"{graph.name}.weights"
    names = [sidecar] if (graph.parent / sidecar).is_file() else []
    if _may_name_external_data(graph):
        from tilegate.frontends.onnx.files import external_files  # imports onnx, which takes a second

        names += external_files(graph)
    folder = graph.parent.resolve()
    for name in names:
        # Otherwise a downloaded model could make its user upload any file of theirs.
        if "\0" in name or not (folder / name).resolve().is_relative_to(folder):
            raise Rejected(f"{graph.name} keeps weights in {name!r}, which is outside its folder.")
    return list(dict.fromkeys(names))


def _may_name_external_data(graph: Path) -> bool:
    with graph.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(b"\x0a\x08location") >= 0  # the key of an external tensor, as protobuf writes it
        except (ValueError, OSError):  # empty, or a pipe
            return False


def _sendable(name: str) -> str:
    return name.encode("utf-8", "replace").decode()
