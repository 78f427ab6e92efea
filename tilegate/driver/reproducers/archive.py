"""The archive's format. The service writes it too, so this imports nothing of the compiler.

manifest.json  what was asked: which members are the graph and the inputs, and the options
report.json    what came of it
graph/         the graph or the snapshots, with their weights
evidence/      what only the compiler knew; see `packing`. A job that was killed at a cap left none
"""

import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO, RawIOBase
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import BaseModel, ValidationError

from tilegate.errors import Rejected
from tilegate.report import Report
from tilegate.report.encoding import as_json

MANIFEST, GRAPH, EVIDENCE = "manifest.json", "graph", "evidence"
_CHUNK_BYTES = 1 << 20

Members = Mapping[str, Callable[[], IO[bytes]]]


class Manifest(BaseModel):
    format: Literal["tilegate-reproducer"] = "tilegate-reproducer"
    version: Literal[1] = 1
    graph: str | None  # None for a trace
    inputs: list[str] = []
    expected: list[str] = []
    target: str  # a member, or else a target's name
    options: dict[str, Any] = {}
    pipeline: str | None = None  # the name of an installed one
    devices: list[str] = []  # the one that was blamed


def is_reproducer(given: object) -> bool:
    if not isinstance(given, str | os.PathLike) or not Path(given).is_file():
        return False
    try:
        with zipfile.ZipFile(given) as archive:
            return MANIFEST in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def packed(manifest: Manifest, report: Report, members: Members) -> Iterator[bytes]:
    """The archive, piece by piece, so that a large model is never in memory."""
    records = {MANIFEST: manifest, "report.json": report}
    written = {name: lambda each=each: BytesIO(as_json(each, indent=2).encode()) for name, each in records.items()}
    with zipfile.ZipFile(sink := _Sink(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, opener in {**written, **members}.items():
            with opener() as source, archive.open(name, "w", force_zip64=True) as member:
                while chunk := source.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield sink.drain()
    yield sink.drain()


def unpack(path: Path, folder: Path) -> Manifest:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > shutil.disk_usage(folder).free:
                raise Rejected(f"{path.name} unpacks to {size:,} bytes, which the temporary folder has no room for.")
            archive.extractall(folder)  # which keeps every member inside the folder, and makes no links
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError as problem:
        error = problem.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise Rejected(f"{path.name} is no reproducer that this version reads: {where}: {error['msg']}.") from None
    except Rejected:
        raise
    except Exception as problem:  # zipfile and its codecs raise half a dozen kinds
        raise Rejected(f"{path.name} is a damaged archive: {problem}.") from None


def member(folder: Path, name: str) -> Path:
    """A file that the manifest names, which may not lead out of the archive."""
    path = (folder / name.replace("\0", "")).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.exists():
        raise Rejected(f"The reproducer names {name!r}, and does not hold it.")
    return path


class _Sink(RawIOBase):
    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self.pieces.append(bytes(piece))
        return len(piece)

    def drain(self) -> bytes:
        drained, self.pieces = b"".join(self.pieces), []
        return drained
