"""Noting commits, their parents and the branches that built them, in whatever order they arrive.

The order of commits is kept as one number for each, so that an index can hold it. A commit's rank is its time, or
failing that the time it was first seen, moved as little as it takes to put it after its parents and before its
children. So a wrong clock loses to a parent.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from tilegate.store import refs
from tilegate.store.database import is_postgres
from tilegate.store.history import hashes, lineage
from tilegate.store.history.results import key_of
from tilegate.store.tables import BuildRow, Commit, Job, ParentRow, ResultRow

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_OF_COMMIT = (ParentRow.project == Commit.project) & (ParentRow.commit == Commit.commit)
_OF_PARENT = (ParentRow.project == Commit.project) & (ParentRow.parent == Commit.commit)
# Built once, and run past the ORM: nearly every submission asks it.
_KNOWN = (
    select(BuildRow.pruned, Commit.time, select(func.count()).where(_OF_COMMIT).scalar_subquery().label("parents"))
    .join_from(BuildRow, Commit, (Commit.project == BuildRow.project) & (Commit.commit == BuildRow.commit))
    .where(BuildRow.id == bindparam("id"))
)


def rank_of(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)


def filed_as(session: Session, project: str, commit: str) -> str:
    """Give the name under which history keeps a commit. It holds until the transaction ends."""
    if not hashes.may_be_short(commit):
        return commit
    _lock(session, project)
    return hashes.longest(session, project, commit)


def place(session: Session, job: Job, commit: str, parents: Sequence[str], time: datetime | None) -> None:
    """Note a job's commit and its build. The first time and parents named stand, though a job may add parents."""
    parents = [parent for parent in parents if parent != commit]
    build_id = key_of(job.project, job.branch, commit)
    known = session.connection().execute(_KNOWN, {"id": build_id}).first()
    if known and not known.pruned and known.parents >= len(parents) and (known.time or not time):
        return
    _lock(session, job.project)
    row = session.get(Commit, (job.project, commit), populate_existing=True) or _new_commit(session, job, commit)
    hashes.absorb_shorter(session, row)
    row.time = row.time or time
    _link(session, row, parents)
    _move(session, row, _best_rank(session, row))

    labels = {"project": job.project, "branch": job.branch, "commit": commit}
    build = session.get(BuildRow, build_id) or BuildRow(id=build_id, **labels, rank=row.rank, created=job.created)
    build.pruned = bool(build.pruned and job.source_id)  # a rerun of one pinned job does not bring the others back
    session.add(build)
    _mark_abandoned(session, row)


def _lock(session: Session, project: str) -> None:
    if is_postgres(session):  # SQLite has one writer anyway
        session.execute(select(func.pg_advisory_xact_lock(func.hashtext(project))))


def _new_commit(session: Session, job: Job, commit: str) -> Commit:
    session.add(row := Commit(project=job.project, commit=commit, rank=rank_of(job.created)))
    return row


def _link(session: Session, row: Commit, named: Sequence[str]) -> None:
    own = {"project": row.project, "commit": row.commit}
    parents = [each for each in dict.fromkeys(_in_full(session, row, name) for name in named) if each != row.commit]
    if set(session.scalars(select(ParentRow.parent).filter_by(**own))) < set(parents):
        session.execute(delete(ParentRow).filter_by(**own))
        session.add_all(ParentRow(**own, position=k, parent=parent) for k, parent in enumerate(parents))


def _in_full(session: Session, child: Commit, parent: str) -> str:
    if not refs.is_hash(parent):
        return parent
    meant = refs.commits_meant(session, Commit.commit, parent, Commit.project == child.project)
    return meant[0] if len(meant) == 1 else parent


def _best_rank(session: Session, row: Commit) -> int:
    wanted = rank_of(row.time) if row.time else row.rank
    rank = min([wanted, *(child.rank - 1 for child in _children(session, row))])
    parents = select(Commit.rank).join_from(ParentRow, Commit, _OF_PARENT)
    ranks = session.scalars(parents.where(ParentRow.project == row.project, ParentRow.commit == row.commit))
    return max([rank, *(each + 1 for each in ranks)])


def _move(session: Session, first: Commit, rank: int) -> None:
    """Set a rank, and push on the descendants that are no longer above their parents.

    They are taken in their old order, so a merge moves once, after all its parents. That also ends a circle.
    """
    wanted, queue = {first.commit: rank}, [(first.rank, first.commit, first)]
    while queue:
        _, commit, row = heapq.heappop(queue)
        if row.rank != wanted[commit]:
            row.rank = wanted[commit]
            session.flush()  # waits for any job that is ending with the old rank, so that the next lines see it
            for table in (ResultRow, BuildRow):
                session.execute(update(table).filter_by(project=row.project, commit=commit).values(rank=row.rank))
        for child in _children(session, row):
            if child.rank <= row.rank:
                if child.commit not in wanted:
                    heapq.heappush(queue, (child.rank, child.commit, child))
                wanted[child.commit] = max(wanted.get(child.commit, child.rank), row.rank + 1)


def _children(session: Session, row: Commit) -> list[Commit]:
    links = select(Commit).join(ParentRow, _OF_COMMIT)
    return list(session.scalars(links.where(ParentRow.project == row.project, ParentRow.parent == row.commit)))


def _mark_abandoned(session: Session, changed: Commit) -> None:
    """Decide anew which builds were left behind, on each branch that may hold a commit that is new or has changed."""
    project = changed.project
    ranks = select(Commit.rank).filter_by(project=project).order_by(Commit.rank.desc()).limit(lineage.WINDOW).subquery()
    floor = session.scalars(select(func.min(ranks.c.rank))).one()
    links = select(ParentRow.commit, ParentRow.parent).join(Commit, _OF_COMMIT).order_by(ParentRow.position)
    parents = defaultdict(list)
    for commit, parent in session.execute(links.where(Commit.project == project, Commit.rank >= floor)):
        parents[commit].append(parent)

    above = select(Commit.commit).where(Commit.project == project, Commit.rank >= max(floor, changed.rank))
    # The `+ ""` keeps SQLite on the index of commits.
    branches = select(BuildRow.branch + "").where(BuildRow.project == project, BuildRow.commit.in_(above))
    for branch in filter(None, set(session.scalars(branches))):
        recent = select(BuildRow.id, BuildRow.commit, BuildRow.created, BuildRow.abandoned).where(
            BuildRow.rank >= floor
        )
        builds = session.execute(recent.filter_by(project=project, branch=branch)).all()
        left = lineage.abandoned(parents, {build.commit: build.created for build in builds})
        if flipped := [build.id for build in builds if build.abandoned != (build.commit in left)]:
            session.execute(update(BuildRow).where(BuildRow.id.in_(flipped)).values(abandoned=~BuildRow.abandoned))
