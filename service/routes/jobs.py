"""Submitting jobs and reading them back."""

import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field
from starlette.datastructures import FormData

from tilegate.report import Report
from tilegate.store import tables
from tilegate.store.jobs import NewJob
from tilegate.store.queries import Cursor, JobFilter
from tilegate.store.store import Store

from .. import submission
from ..context import Service
from ..problems import documented
from ..replies import Job, JobPage, Passes

router = APIRouter(
    prefix="/v1/jobs",
    tags=["jobs"],
    responses=documented({422: "A parameter or part is invalid.", 503: "The database is unavailable."}),
)
NOT_FOUND = documented({404: "There is no such job."})


class Listing(JobFilter):
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, description="The `next` of the page before.")


def stored_job(id: str, service: Service) -> tables.Job:
    job = service.store.queries.job(id)
    if job is None:
        raise HTTPException(404, f"There is no job {id!r}.")
    return job


StoredJob = Annotated[tables.Job, Depends(stored_job)]


@router.post(
    "",
    status_code=202,
    openapi_extra={"requestBody": submission.REQUEST_BODY},
    responses={
        202: {"headers": {"Location": {"description": "The job's address.", "schema": {"type": "string"}}}},
        **documented({400: "The body is malformed.", 413: "The body is too large.", 415: "It is not multipart."}),
    },
)
async def submit_job(request: Request, response: Response, afterwards: BackgroundTasks, service: Service) -> Job:
    """Queue a graph to be checked. Only a worker opens the graph, so a bad one is accepted, and ends `rejected`."""
    async with submission.read_form(request, service.max_body_bytes) as form:
        job = await run_in_threadpool(_enqueue, form, service.store)
    afterwards.add_task(service.store.broker.wake)  # the job is safe already, so the reply need not wait for this
    response.headers["Location"] = request.url_for("get_job", id=job.id).path
    return Job.model_validate(job)


@router.get("")
def list_jobs(listing: Annotated[Listing, Query()], service: Service) -> JobPage:
    """The jobs that match every filter, newest first."""
    try:
        after = Cursor.parse(listing.cursor) if listing.cursor else None
    except ValueError as problem:
        raise HTTPException(422, f"query.cursor: {problem}.") from None
    page = service.store.queries.find(listing, listing.limit, after)
    return JobPage(items=[Job.model_validate(job) for job in page.jobs], next=str(page.next) if page.next else None)


@router.get("/{id}", responses=NOT_FOUND)
async def get_job(
    job: StoredJob,
    request: Request,
    service: Service,
    wait: Annotated[float, Query(ge=0, le=3600, description="Hold the reply this many seconds for the end.")] = 0,
) -> Job:
    """A job's labels, state and verdict. Even with `wait` it may not have ended, so look at `state`."""
    start = time.monotonic()
    while job.finished is None and (waited := time.monotonic() - start) < wait:
        if service.closing.is_set() or await request.is_disconnected():
            break
        # A short job is noticed quickly, and a long one costs two queries a second. No thread is held in between.
        await asyncio.sleep(min(0.02 + waited / 20, 0.5, wait - waited))
        job = await run_in_threadpool(stored_job, job.id, service)
    return Job.model_validate(job)


@router.get("/{id}/report", response_model=Report, responses=NOT_FOUND | documented({409: "The job is not done."}))
def get_report(job: StoredJob, service: Service) -> Response:
    """The report of a job that is done."""
    report = service.store.queries.report(job)
    if report is None:
        raise HTTPException(409, f"The job is {job.state}, and has no report. Its ?wait=SECONDS waits for one.")
    return Response(report, media_type="application/json")


@router.get("/{id}/passes", responses=NOT_FOUND)
def get_passes(job: StoredJob, service: Service) -> Passes:
    """The passes that have ended so far. The report has the last word on each."""
    return Passes(attempt=job.attempt, items=service.store.queries.passes(job))


def _enqueue(form: FormData, store: Store) -> tables.Job:
    request = submission.keep(form, store.blobs)
    options = request.options
    name = options.name or request.graph.name
    return store.jobs.submit(NewJob(request.model_dump_json(), options.project, name, options.branch, options.commit))
