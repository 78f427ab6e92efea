"""The archive's format. The service writes it too, so this imports nothing of the compiler.

manifest.json  what was asked: which members are the graph and the inputs, and the options
report.json    what came of it
graph/         the graph or the snapshots, with their weights
evidence/      what only the compiler knew; see `packing`. A job that was killed at a cap left none
"""

import os
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilegate.errors import Rejected
from tilegate.report import Report
from tilegate.report.encoding import as_json
from tilegate.util import archives
from tilegate.util.validation import describe

MANIFEST, GRAPH, EVIDENCE = "manifest.json", "graph", "evidence"
VERSION = 1


class _Versioned(BaseModel):
    """What the manifest of every version begins with."""

    format: Literal["tilegate-reproducer"] = "tilegate-reproducer"
    version: int = VERSION


class Manifest(_Versioned):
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
        with archives.Archive(given) as archive:
            return MANIFEST in archive
    except archives.BadArchive:
        return False


def packed(manifest: Manifest, report: Report, members: archives.Members) -> Iterator[bytes]:
    """Yield the archive piece by piece, so that a large model is never in memory."""
    records = {MANIFEST: manifest, "report.json": report}
    written = {name: lambda each=each: BytesIO(as_json(each, indent=2).encode()) for name, each in records.items()}
    return archives.stream({**written, **members})


def unpack(path: Path, folder: Path) -> Manifest:
    refusal = f"{path.name} is no reproducer that this version reads"
    try:
        with archives.Archive(path) as archive:
            archive.unpack(folder)
            manifest = archive.read(MANIFEST)
        archives.require_version(_Versioned.model_validate_json(manifest).version, VERSION)
        return Manifest.model_validate_json(manifest)
    except ValidationError as problem:
        raise Rejected(f"{refusal}: {describe(problem, limit=1)}.") from None
    except archives.BadArchive as problem:
        raise Rejected(f"{refusal}: {problem}.") from None


def member(folder: Path, name: str) -> Path:
    """Find a file that the manifest names. Raises `Rejected` if it is missing, or outside the archive."""
    path = (folder / name.replace("\0", "")).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.exists():
        raise Rejected(f"The reproducer names {name!r}, and does not hold it.")
    return path
