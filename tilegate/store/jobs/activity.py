"""Cheap reads that tell whether jobs and batches have changed, for those who wait on many at once."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Executable, bindparam, literal, null, select, union_all

from tilegate.store.database import Database
from tilegate.store.jobs.state_machine import OPEN
from tilegate.store.tables import BatchRow, Job

LATELY = timedelta(seconds=2)
CHUNK = 5000  # ids to a statement


class Mark(NamedTuple):
    """How a job stands. Each write to a running job extends its lease, so the mark changes whenever the job does."""

    state: str
    attempt: int
    lease_until: float | None

    @classmethod
    def of(cls, job: Job) -> "Mark":
        return cls(job.state, job.attempt, job.lease_until)

    @property
    def has_ended(self) -> bool:
        return self.state not in OPEN


_JOBS = select(Job.id, Job.state, Job.attempt, Job.lease_until)
_ENDED_BATCHES = select(BatchRow.id, literal("done"), literal(0), null()).where(BatchRow.finished.is_not(None))
_ENDED_LATELY = Job.finished >= bindparam("since")
_LATELY: Executable = union_all(
    _JOBS.where(Job.state == "running"),
    _JOBS.where(_ENDED_LATELY),
    _ENDED_BATCHES.where(BatchRow.id.in_(select(Job.batch_id).where(_ENDED_LATELY))),
)
_IDS = bindparam("ids", expanding=True, type_=Job.id.type)
_BY_ID: Executable = union_all(_JOBS.where(Job.id.in_(_IDS)), _ENDED_BATCHES.where(BatchRow.id.in_(_IDS)))


class Activity:
    """The marks of jobs and batches, by id. A batch has one only once it has ended."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def lately(self) -> dict[str, Mark]:
        """Mark all that is running or has just ended. The cost follows the workers, not the queue or its waiters."""
        return self._marks(_LATELY, since=datetime.now(UTC) - LATELY)

    def of(self, ids: Collection[str]) -> dict[str, Mark]:
        marks: dict[str, Mark] = {}
        listed = list(ids)
        for start in range(0, len(listed), CHUNK):
            marks |= self._marks(_BY_ID, ids=listed[start : start + CHUNK])
        return marks

    def _marks(self, query: Executable, **values: object) -> dict[str, Mark]:
        with self.database.engine.connect() as connection:
            return {id_: Mark(*mark) for id_, *mark in connection.execute(query, values)}
