"""One job: reading it, following it, and changing it."""

from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel, ConfigDict

from tilegate.report import Report
from tilegate.report.encoding import as_json
from tilegate.store.jobs.activity import Mark
from tilegate.store.jobs.request import Priority
from tilegate.store.views import Job

from ..access import Reader, Submitter
from ..context import Service
from ..downloads import chunks_of
from ..parameters import NO_JOB, StoredJob, Wait, find_job
from ..problems import LOST, documented
from ..replies import Passes

router = APIRouter(prefix="/v1/jobs/{id}", tags=["jobs"], responses=NO_JOB)

FILE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


class JobChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    priority: Priority | None = None
    pinned: bool | None = None


@router.get("")
async def get_job(job: StoredJob, request: Request, who: Reader, service: Service, wait: Wait = 0) -> Job:
    """A job's labels, state and verdict. Even with `wait` it may not have ended, so look at `state`."""
    if job.finished is None and wait:
        await service.watcher.until_ended(job.id, request, wait)
        job = await run_in_threadpool(find_job, job.id, who, service)
    return await run_in_threadpool(service.store.queries.describe, job)


@router.patch("")
def change_job(who: Submitter, job: StoredJob, change: JobChange, service: Service) -> Job:
    """Set a job's priority, or pin it so that retention leaves it."""
    service.store.admission.amend(job, change.priority, change.pinned)
    return service.store.queries.describe(find_job(job.id, who, service))


@router.post("/cancel", responses=documented({409: "The job is done."}))
def cancel_job(who: Submitter, job: StoredJob, service: Service) -> Job:
    """Stop a job. If it is running, its process is killed within a few seconds."""
    service.store.jobs.cancel(job.id)
    job = find_job(job.id, who, service)
    if job.state == "done":
        raise HTTPException(409, f"The job is done already, with the verdict {job.verdict}.")
    return service.store.queries.describe(job)


@router.get("/report", response_model=Report, responses=documented({409: "The job is not done."}))
def get_report(job: StoredJob, service: Service) -> Response:
    """The report of a job that is done."""
    report = service.store.queries.report(job)
    if report is None:
        state = service.store.queries.describe(job).state
        raise HTTPException(409, f"The job is {state}, and has no report. Its ?wait=SECONDS waits for the end.")
    return Response(report, media_type="application/json")


@router.get("/passes")
def get_passes(job: StoredJob, service: Service) -> Passes:
    """The passes that have ended so far. The report has the last word on each."""
    return Passes(attempt=job.attempt, items=service.store.queries.passes(job))


@router.get("/events", response_class=EventSourceResponse)
async def follow_job(
    job: StoredJob,
    request: Request,
    who: Reader,
    service: Service,
    last_event_id: Annotated[str, Header(pattern=r"^[0-9]{1,9}\.[0-9]{1,9}$")] = "0.0",
) -> AsyncIterator[ServerSentEvent]:
    """A `pass` event as each pass ends, a `job` event when the job changes, and `end` with the job at the last.

    A pass's id is `ATTEMPT.COUNT`. The passes start again with each attempt.
    """
    queries, told = service.store.queries, None
    attempt, count = map(int, last_event_id.split("."))
    while True:
        if job.attempt != attempt:
            attempt, count = job.attempt, 0
        for row in (await run_in_threadpool(queries.passes, job))[count:]:
            count += 1
            yield ServerSentEvent(event="pass", id=f"{attempt}.{count}", raw_data=as_json(row))
        standing = (job.state, job.attempt, job.current_pass)
        if standing != told:
            told = standing
            view = await run_in_threadpool(queries.describe, job)
            yield ServerSentEvent(event="end" if job.finished else "job", raw_data=as_json(view))
        if job.finished or not await service.watcher.until_changed(job.id, Mark.of(job), request):
            return
        job = await run_in_threadpool(find_job, job.id, who, service)


@router.get("/artifacts/{name:path}", response_class=StreamingResponse, responses=FILE | LOST)
def get_artifact(job: StoredJob, name: str, service: Service) -> Response:
    """A file that the job produced."""
    digest = service.store.queries.artifact(job, name)
    if digest is None:
        raise HTTPException(404, f"The job has no artifact {name!r}.")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
        "ETag": f'"{digest}"',
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(chunks_of(service.store.ownership, digest), 200, headers, "application/octet-stream")
