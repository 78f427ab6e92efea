"""Paths that a command will write. They are tried while the flags are parsed, not after a long run."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click


class OutputFolder(click.ParamType[Path]):
    """A flag's type for a folder that must be writable. It is made if it is missing."""

    name = "folder"

    def convert(self, value: str | Path, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        try:
            self.prepare(Path(value))
        except OSError as problem:
            self.fail(f"cannot write {value}: {problem.strerror}.", param, ctx)
        return Path(value)

    def prepare(self, path: Path) -> None:
        if not path.exists():
            path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()


class OutputFile(OutputFolder):
    """A flag's type for a file that must be writable."""

    name = "file"

    def prepare(self, path: Path) -> None:
        if not path.exists():
            super().prepare(path.parent)
        elif path.is_dir() or not os.access(path, os.W_OK):  # not opened: it may be a pipe
            code = errno.EISDIR if path.is_dir() else errno.EACCES
            raise OSError(code, os.strerror(code))


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Turn a failed write into a message. No early look can foresee a disk that fills."""
    try:
        yield path
    except OSError as problem:
        raise click.ClickException(f"cannot write {path}: {problem.strerror}.") from None
