"""Taking work in: single jobs, batches, and the jobs that are made from another."""

import hashlib
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from tilegate.errors import Rejected
from tilegate.store.blobs.ownership import BlobOwnership
from tilegate.store.jobs.request import BatchSpec, JobRequest, Kind
from tilegate.store.jobs.state_machine import Jobs, KeyReused, NewJob, enqueue
from tilegate.store.tables import BatchRow, Job

MAX_QUEUED = 50_000
RECOUNT_SECONDS = 1.0


class QueueFull(Exception):
    """The project has as many jobs queued as it may."""


class Admission:
    """The way into the queue, for work whose files are held and whose project has room."""

    def __init__(self, jobs: Jobs, ownership: BlobOwnership, max_queued: int = MAX_QUEUED) -> None:
        self.jobs, self.ownership, self.database, self.max_queued = jobs, ownership, jobs.database, max_queued
        self._depths: dict[str, int] = {}
        self._recount_at = 0.0

    def submit(self, request: JobRequest, key: str | None = None, source: Job | None = None) -> Job:
        self._require_files([request])
        self._require_room(request.options.project, 1, Job, key)
        return self.jobs.submit(new_job(request, idempotency_key=key, source_id=source.id if source else None))

    def submit_batch(self, spec: BatchSpec, key: str | None = None) -> BatchRow:
        """Queue all of the jobs or none."""
        return self.submit_together([JobRequest.of(job) for job in spec.jobs], spec.name, key)

    def submit_together(
        self,
        requests: Sequence[JobRequest],
        name: str | None,
        key: str | None,
        along: Callable[[Session, str], None] = lambda session, batch_id: None,
    ) -> BatchRow:
        """Queue requests as a batch. `along` writes whatever else must arrive with it."""
        labels = requests[0].options
        if len(requests) > self.max_queued:
            raise Rejected(f"The batch has {len(requests):,} jobs, and a project may queue {self.max_queued:,}.")
        self._require_files(requests)
        self._require_room(labels.project, len(requests), BatchRow, key)
        batch_id = uuid.uuid4().hex
        jobs = [new_job(request, batch_id=batch_id) for request in requests]
        batch = BatchRow(
            id=batch_id,
            created=datetime.now(UTC),
            name=name,
            **labels.model_dump(include={"project", "branch", "commit"}),
            idempotency_key=key,
            digest=hashlib.sha256(repr([name, *(job.request for job in jobs)]).encode()).hexdigest(),
            size=len(jobs),
            remaining=len(jobs),
        )
        try:
            with self.database.writing() as session:
                session.add(batch)
                session.flush()
                along(session, batch_id)
                for job in jobs:
                    enqueue(session, job)
        except IntegrityError:
            if (first := self._first_with_key(batch)) is None:
                raise
            return first
        return batch

    def rerun(self, job: Job, key: str | None = None) -> Job:
        """Queue the same request, to be run afresh. In history it takes the place of the jobs that equal it."""
        request = _request_of(job)
        afresh = {"fresh": True, "priority": job.priority, "replaces": None}  # what the first replaced stays replaced
        request.options = request.options.model_copy(update=afresh)
        return self.submit(request, key, source=job)

    def reduce(self, job: Job, seconds: float, key: str | None = None) -> Job:
        return self.submit(_derived(job, "reduce", seconds), key, source=job)

    def sources(self, job: Job) -> Job:
        """Find or queue the job that writes this one's C sources.

        It is made once, and again only if that gave no answer.
        """
        made = select(Job).where(Job.source_id == job.id, Job.kind == "sources").order_by(Job.created)
        with self.database.reading() as session:
            earlier = session.scalars(made).all()
        if earlier and earlier[-1].state != "cancelled" and earlier[-1].verdict != "error":
            return earlier[-1]
        # Racing requests agree on this key, and no user's key can equal it, since those are ASCII.
        key = f"§sources {job.id} {earlier[-1].id if earlier else ''}"
        return self.submit(_derived(job, "sources"), key, source=job)

    def amend(self, job: Job, priority: int | None, pinned: bool | None) -> None:
        changes = {field: value for field, value in (("priority", priority), ("pinned", pinned)) if value is not None}
        if changes:
            with self.database.writing() as session:
                session.execute(update(Job).where(Job.id == job.id).values(changes))

    def _first_with_key(self, batch: BatchRow) -> BatchRow | None:
        same = select(BatchRow).filter_by(project=batch.project, idempotency_key=batch.idempotency_key)
        with self.database.reading() as session:
            first = session.scalar(same) if batch.idempotency_key else None
        if first and first.digest != batch.digest:
            raise KeyReused(f"The key was used for batch {first.id}, whose request was different.")
        return first

    def _require_files(self, requests: Sequence[JobRequest]) -> None:
        digests = {digest for request in requests for digest in request.digests}
        if missing := self.ownership.missing(requests[0].options.project, digests):
            raise Rejected(f"The project holds no blob {missing[0]}. Send it with PUT /v1/blobs/{{digest}}.")

    def _require_room(self, project: str, count: int, table: type[Job | BatchRow], key: str | None) -> None:
        """Raise `QueueFull` unless the project has room.

        Counting a long queue is slow, so between counts, and while there is room, this keeps its own tally.
        """
        if time.monotonic() > self._recount_at:
            self._depths, self._recount_at = {}, time.monotonic() + RECOUNT_SECONDS
        depth = self._depths.get(project, self.max_queued)
        if depth + count > self.max_queued:
            retry = select(table.id).where(table.project == project, table.idempotency_key == key)
            with self.database.reading() as session:
                if key and session.scalar(retry):
                    return  # it adds nothing, and its sender must learn that the first one arrived
                depth = session.scalar(select(func.count()).where(Job.state == "queued", Job.project == project)) or 0
        if depth + count > self.max_queued:
            raise QueueFull(f"The project has {depth:,} jobs queued, and may have {self.max_queued:,}.")
        self._depths[project] = depth + count


def _request_of(job: Job) -> JobRequest:
    request = JobRequest.model_validate_json(job.request)
    # Reading trims the name, and an earlier release may have stored the job and its files under an untrimmed one.
    request.options = request.options.model_copy(update={"project": job.project})
    return request


def _derived(job: Job, kind: Kind, seconds: float | None = None) -> JobRequest:
    return _request_of(job).model_copy(update={"kind": kind, "seconds": seconds})


def new_job(request: JobRequest, **links: Any) -> NewJob:
    labels = request.options.model_dump(include={"project", "branch", "commit", "priority"})
    return NewJob(request.as_stored(), name=request.name, kind=request.kind, **labels, **links)
