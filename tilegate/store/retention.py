"""Removing old jobs, and the blobs that no job needs. Any number of processes may do so at once."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel
from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.orm import Session, aliased

from tilegate.store.blobs.ownership import GRACE_SECONDS
from tilegate.store.blobs.storage import Blobs
from tilegate.store.database import Clock, Database
from tilegate.store.jobs.request import HISTORY_KINDS, Contents
from tilegate.store.jobs.state_machine import OPEN
from tilegate.store.postgres import replies_within
from tilegate.store.tables import Artifact, BatchRow, Blob, BuildRow, CauseRow, Delivery, Job, JobUpload, ResultRow

CHUNK = 200  # jobs to a transaction, so that no worker waits long for a lock


class Pruned(BaseModel):
    jobs: int
    blobs: int


class Retention:
    """The remover of old jobs and unused blobs."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self.database, self.blobs = database, blobs

    def prune(self, days: float | None) -> Pruned:
        """Remove the jobs that ended more than `days` ago, and unused blobs.

        A build goes whole, once its last job is that old, and each branch keeps its newest.
        Without `days`, every job stays, and only blobs go.
        """
        with replies_within(None):
            return Pruned(jobs=0 if days is None else self._prune_jobs(_ago(days)), blobs=self._prune_blobs())

    def count_prunable(self, days: float) -> int:
        cutoff = _ago(days)
        with self.database.reading() as session:
            counts = (select(func.count(Job.id)).where(jobs) for _, jobs in _prunable(session, cutoff))
            return sum(session.scalar(count) or 0 for count in counts)

    def _prune_jobs(self, cutoff: datetime) -> int:
        with self.database.reading() as session:
            groups = _prunable(session, cutoff)
        removed = sum(self._remove(build_id, jobs) for build_id, jobs in groups)
        with self.database.writing() as session:
            in_use = select(Job.id).where(Job.batch_id == BatchRow.id).exists()
            session.execute(delete(BatchRow).where(BatchRow.finished < cutoff, ~in_use))
            session.execute(delete(Delivery).where(Delivery.created < cutoff, Delivery.due.is_(None)))
        return removed

    def _remove(self, build_id: str | None, jobs: ColumnElement[bool]) -> int:
        # Under the lock, nobody can pin a job between its choice and its removal.
        chosen = select(Job.id).where(jobs).limit(CHUNK).with_for_update(skip_locked=True)
        removed = 0
        while True:
            with self.database.writing() as session:
                if not (ids := list(session.scalars(chosen))):
                    return removed
                if build_id:
                    session.execute(update(BuildRow).filter_by(id=build_id).values(pruned=True))
                _uncount_causes(session, ids)
                session.execute(delete(Job).where(Job.id.in_(ids)))
            removed += len(ids)

    def _prune_blobs(self) -> int:
        unused = (
            Blob.touched < Clock() - GRACE_SECONDS,
            ~select(JobUpload).where(JobUpload.digest == Blob.digest).exists(),
            ~select(Artifact).where(Artifact.digest == Blob.digest).exists(),
        )
        with self.database.reading() as session:
            doomed = set(session.scalars(select(Blob.digest).where(*unused)))
            if doomed:
                # A job that ends after this line has its uploads on record by the time that `unused` is asked again.
                for request in session.scalars(select(Job.request).where(Job.state.in_(OPEN))):
                    doomed -= Contents.model_validate_json(request).digests
        removed = 0
        for digest in doomed:
            with self.database.writing() as session:
                if session.scalar(delete(Blob).where(Blob.digest == digest, *unused).returning(Blob.digest)):
                    self.blobs.delete(digest)
                    removed += 1
        self.blobs.tidy(GRACE_SECONDS)
        return removed


def _ago(days: float) -> datetime:
    return datetime.now(UTC) - timedelta(days=days)


def _prunable(session: Session, cutoff: datetime) -> list[tuple[str | None, ColumnElement[bool]]]:
    """List the jobs to remove, as a condition for those of no build and one for each build, with its id."""
    unfinished_batch = select(BatchRow.id).where(BatchRow.id == Job.batch_id, BatchRow.finished.is_(None)).exists()
    old = (Job.finished < cutoff) & ~Job.pinned & ~unfinished_batch
    newer = aliased(BuildRow)
    # Until a newer build has ended, this one is the baseline that it will be held to.
    outdated = select(newer.id).where(
        newer.project == BuildRow.project,
        newer.branch == BuildRow.branch,
        newer.rank >= BuildRow.rank,
        (newer.rank > BuildRow.rank) | (newer.created > BuildRow.created),
        ~newer.abandoned,
        ~select(Job.id).where(_of_build(newer), Job.finished.is_(None)).exists(),
    )
    spent = select(BuildRow).where(
        BuildRow.created < cutoff,
        select(Job.id).where(_of_build(BuildRow), old).exists(),
        ~select(Job.id).where(_of_build(BuildRow), Job.finished.is_(None) | (Job.finished >= cutoff)).exists(),
        BuildRow.branch.is_(None) | BuildRow.abandoned | outdated.exists(),
    )
    loose = Job.commit.is_(None) | Job.kind.not_in(HISTORY_KINDS)
    return [(None, old & loose), *((build.id, old & _of_build(build)) for build in session.scalars(spent))]


def _of_build(build: BuildRow | type[BuildRow]) -> ColumnElement[bool]:
    # The `+ ""` and the function keep SQLite on the index of commits.
    labels = (Job.project + "" == build.project) & (func.coalesce(Job.branch, "") == func.coalesce(build.branch, ""))
    return labels & (Job.commit == build.commit) & Job.kind.in_(HISTORY_KINDS)


def _uncount_causes(session: Session, job_ids: list[str]) -> None:
    failures = select(ResultRow.cause, ResultRow.branch).where(ResultRow.job_id.in_(job_ids))
    counts = Counter(
        (cause, each) for cause, branch in session.execute(failures) if cause for each in {"", branch or ""}
    )
    for (cause, branch), count in sorted(counts.items()):
        session.execute(update(CauseRow).filter_by(id=cause, branch=branch).values(jobs=CauseRow.jobs - count))
        session.execute(delete(CauseRow).filter_by(id=cause, branch=branch, jobs=0))
