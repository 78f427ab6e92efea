"""Reads the TOML files that users write. `what` begins each message, as in "The target file"."""

import os
import tomllib
from pathlib import Path
from typing import Any

from tilegate.errors import Rejected


def is_toml_name(name: str | os.PathLike[str]) -> bool:
    """Tell whether a name ends in `.toml`, in any case, and so means a file rather than something built in."""
    return os.fspath(name).lower().endswith(".toml")


def read(path: Path, what: str) -> dict[str, Any]:
    """Read a file's table, or raise `Rejected`."""
    try:
        content = path.read_bytes()
    except OSError as problem:
        raise Rejected(f"Cannot read {path}: {problem.strerror}.") from None
    return parse(content, what)


def parse(content: bytes, what: str) -> dict[str, Any]:
    """Parse a file's content, which may begin with a byte order mark, or raise `Rejected`."""
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Rejected(f"{what} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as problem:
        raise Rejected(f"{what} is not valid TOML: {problem}.") from None
