"""One commit, whose hash jobs give at several lengths. History keeps it under the longest that it has seen."""

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from tilegate.errors import Rejected
from tilegate.store import refs
from tilegate.store.history.results import key_of
from tilegate.store.tables import BuildRow, Commit, Job, ParentRow, ResultRow

WHOLE_HASH = 40  # digits


def may_be_short(commit: str) -> bool:
    return refs.is_hash(commit) and len(commit) < WHOLE_HASH


def longest(session: Session, project: str, commit: str) -> str:
    """Give the known hash that a short one stands for, or else the name as it is."""
    known = select(Commit.commit).where(Commit.project == project, Commit.commit.between(commit, f"{commit}g"))
    longer = sorted(each for each in session.scalars(known) if commit in _shortenings(each))
    if rivals := [each for each in longer if not longer[-1].startswith(each)]:
        raise Rejected(f"The commit {commit!r} may be {rivals[0]} or {longer[-1]}. Give more of its digits.")
    return longer[-1] if longer else commit


def absorb_shorter(session: Session, row: Commit) -> None:
    """Move to a commit all that was filed under a shorter form of its hash."""
    if not (names := _shortenings(row.commit)):
        return
    for short in session.scalars(select(Commit).where(Commit.project == row.project, Commit.commit.in_(names))).all():
        # Jobs go first: one that is ending holds its own row, and then wants its commit's.
        session.execute(update(Job).filter_by(project=row.project, commit=short.commit).values(commit=row.commit))
        row.time, row.rank = short.time or row.time, short.rank
        session.flush()
        results = update(ResultRow).filter_by(project=row.project).where(ResultRow.commit.in_([*names, row.commit]))
        session.execute(results.values(commit=row.commit, rank=row.rank))
        _absorb_builds(session, row, short)
        _absorb_parents(session, row, short)
        session.delete(short)
    # Its children may have come first, and named it so.
    links = update(ParentRow).filter_by(project=row.project).where(ParentRow.parent.in_(names))
    session.execute(links.values(parent=row.commit))


def _shortenings(commit: str) -> list[str]:
    """List a hash's short forms. A number, such as a changelist's, has none: 12345678 comes long after 1234567."""
    return [] if commit.isdecimal() and len(commit) < WHOLE_HASH else refs.abbreviations(commit)


def _absorb_builds(session: Session, row: Commit, short: Commit) -> None:
    for old in session.scalars(select(BuildRow).filter_by(project=row.project, commit=short.commit)).all():
        build_id = key_of(row.project, old.branch, row.commit)
        if build := session.get(BuildRow, build_id):
            build.created, build.pruned = min(build.created, old.created), build.pruned or old.pruned
            session.delete(old)
        else:
            old.id, old.commit = build_id, row.commit
    session.execute(update(BuildRow).filter_by(project=row.project, commit=row.commit).values(rank=row.rank))


def _absorb_parents(session: Session, row: Commit, short: Commit) -> None:
    """Keep the longer of the two lists of parents."""

    def count(commit: Commit) -> int:
        links = select(func.count()).select_from(ParentRow).filter_by(project=row.project, commit=commit.commit)
        return session.scalars(links).one()

    session.execute(delete(ParentRow).filter_by(project=row.project, commit=min(row, short, key=count).commit))
    session.execute(update(ParentRow).filter_by(project=row.project, commit=short.commit).values(commit=row.commit))
