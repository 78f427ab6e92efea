"""Writes a recording: a journal of the passes as they begin and end, and the files that it names.

Each line reaches the disk at once, so the journal of a compiler that crashed ends inside the guilty pass.
"""

import fcntl
import hashlib
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

JOURNAL = "recording.jsonl"
OBJECTS = "objects"
FORMAT, VERSION = "tilegate-recording", 1
OBJECT_NAME = re.compile(r"[0-9a-f]{24}\.(?:json|bin)")


class Journal:
    """Begins a recording in a folder, in place of any that it holds."""

    def __init__(self, folder: str | os.PathLike[str], compiler: str, release: str) -> None:
        self.folder = Path(folder).absolute()
        (self.folder / OBJECTS).mkdir(parents=True, exist_ok=True)
        (self.folder / JOURNAL).write_bytes(b"")
        for path in (self.folder / OBJECTS).iterdir():
            if OBJECT_NAME.fullmatch(path.name):
                path.unlink()
        self._write(format=FORMAT, version=VERSION, compiler=compiler, release=release, python=sys.executable)

    def store(self, content: bytes, suffix: str = "bin") -> str:
        """Keep a file under a name that follows from its content, and return that name."""
        name = name_of(content, suffix)
        if not (path := self.folder / OBJECTS / name).exists():
            path.write_bytes(content)
        return name

    def store_json(self, document: object) -> str:
        return self.store(json.dumps(document).encode(), "json")

    def enter(self, name: str, given: str, is_another_program: bool = False) -> None:
        """Note that a pass begins, on this snapshot. Passes may nest."""
        self._write(event="enter", name=name, snapshot=given, is_another_program=is_another_program)

    def leave(self, left: str) -> None:
        """Note that the innermost pass has ended, and left this snapshot."""
        self._write(event="leave", snapshot=left)

    def raised(self, error: BaseException | None) -> None:
        """Note that the innermost pass, or else the compiler, has ended by an exception, which may be unknown."""
        log = "".join(traceback.format_exception(error))[-8000:] if error else None
        self._write(event="raised", error=brief(error) if error else "an exception", log=log)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Mark a stretch in which the compiler is at work, so that its death between two passes is seen too."""
        with (self.folder / JOURNAL).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # which tells a reader that this process is alive
            self._write(event="open")
            yield
            self._write(event="close")

    def _write(self, **entry: Any) -> None:
        with (self.folder / JOURNAL).open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")


def name_of(content: bytes, suffix: str) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.{suffix}"


def brief(error: BaseException) -> str:
    """Put an exception on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
