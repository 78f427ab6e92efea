"""The order of commits, kept as one number for each so that an index can hold it.

A commit's rank is its time, or failing that the time it was first seen, moved as little as it takes to put it
after its parent and before its children. So commits may arrive in any order, and a wrong clock loses to a parent.
"""

from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, func, select, update
from sqlalchemy.orm import Session

from tilegate.store.database import is_postgres
from tilegate.store.tables import Commit, ResultRow

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Built once, and run past the ORM: nearly every submission asks it.
_KNOWN = select(Commit.parent, Commit.time).filter_by(project=bindparam("project"), commit=bindparam("commit"))


def rank_of(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def place(session: Session, project: str, commit: str, parent: str | None, time: datetime | None) -> None:
    """Note a commit. The first parent and the first time that any job names for it stand."""
    parent = None if parent == commit else parent
    known = session.connection().execute(_KNOWN, {"project": project, "commit": commit}).first()
    if known and (known.parent or not parent) and (known.time or not time):
        return
    if is_postgres(session):  # SQLite has one writer anyway
        session.execute(select(func.pg_advisory_xact_lock(func.hashtext(project))))
    row = session.get(Commit, (project, commit), populate_existing=True)
    row = row or Commit(project=project, commit=commit, rank=rank_of(datetime.now(UTC)))
    row.parent, row.time = row.parent or parent, row.time or time
    session.add(row)
    _move(session, row, _best_rank(session, row))


def _best_rank(session: Session, row: Commit) -> int:
    rank = rank_of(row.time) if row.time else row.rank
    for child in _children(session, row):
        rank = min(rank, child.rank - 1)
    parent = session.get(Commit, (row.project, row.parent)) if row.parent else None
    return max(rank, parent.rank + 1) if parent else rank


def _move(session: Session, first: Commit, rank: int) -> None:
    """Set a rank, and push on the descendants that are no longer above their parents."""
    moves, moved = [(first, rank)], set()  # `moved` ends the walk if parents were named in a circle
    while moves:
        row, rank = moves.pop()
        moved.add(row.commit)
        if row.rank != rank:
            row.rank = rank
            session.flush()  # waits for any job that is ending with the old rank, so that the next line sees it
            session.execute(update(ResultRow).filter_by(project=row.project, commit=row.commit).values(rank=rank))
        behind = [child for child in _children(session, row) if child.rank <= rank and child.commit not in moved]
        moves += [(child, rank + 1) for child in behind]


def _children(session: Session, row: Commit) -> list[Commit]:
    return list(session.scalars(select(Commit).filter_by(project=row.project, parent=row.commit)))
