"""Finding the commit or the branch that a user means by a short hash, or by a name such as `origin/main`."""

import re
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, select
from sqlalchemy.orm import Session

Column = SQLColumnExpression[Any]

MIN_SHORT, MIN_HASH, MAX_HASH = 4, 7, 64  # git's least abbreviation, its usual one, and a whole SHA-256
MAX_MATCHES = 20

_HEX = re.compile(r"[0-9a-f]+")
_REMOTE = re.compile(r"^(refs/heads/|(refs/)?remotes/[^/]+/|origin/|upstream/)")


def commits_meant(session: Session, column: Column, given: str, *where: ColumnElement[bool]) -> list[str]:
    """List the commits in a column that `given` may mean: itself, or else the hashes that it shortens or extends."""

    def found(condition: ColumnElement[bool]) -> list[str]:
        return list(session.scalars(select(column).where(condition, *where).distinct().limit(MAX_MATCHES)))

    digits = given.lower()
    if not is_hash(digits, MIN_SHORT) or session.scalar(select(column).where(column == given, *where).limit(1)):
        return [given]
    longer = found((column >= digits) & (column < f"{digits}g"))
    hashes = [each for each in longer if each.startswith(digits) and is_hash(each)]
    return sorted(hashes or found(column.in_(abbreviations(digits)))) or [given]


def is_hash(name: str, least: int = MIN_HASH) -> bool:
    return least <= len(name) <= MAX_HASH and _HEX.fullmatch(name) is not None


def abbreviations(commit: str) -> list[str]:
    return [commit[:length] for length in range(MIN_HASH, len(commit))] if is_hash(commit) else []


def branch_meant(session: Session, column: Column, given: str, *where: ColumnElement[bool]) -> str:
    """Return `given`, or if the column has no such branch, the same branch with or without its remote."""
    for name in spellings(given):
        if session.scalar(select(column).where(column == name, *where).limit(1)):
            return name
    return given


def spellings(branch: str) -> list[str]:
    bare = without_remote(branch)
    return list(dict.fromkeys((branch, bare, f"origin/{bare}", f"refs/heads/{bare}")))


def without_remote(branch: str) -> str:
    return _REMOTE.sub("", branch)
