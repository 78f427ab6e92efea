"""The routes that make a job."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from tilegate.store import tables
from tilegate.store.jobs.request import MAX_FILES, JobRequest
from tilegate.store.views import Job

from ..access import Principal, Submitter
from ..context import Context, Service, context_of
from ..forms import whole_form
from ..limits import streaming
from ..parameters import NO_JOB, IdempotencyKey, StoredJob
from ..problems import documented
from ..submission import CHECK, REPORT, TRACE, Form

ACCEPTED: dict[int | str, dict[str, Any]] = {
    202: {"headers": {"Location": {"description": "Where to follow it.", "schema": {"type": "string"}}}},
    **documented({429: "The project's queue is full."}),
}
UPLOAD = documented({415: "The body is neither multipart nor JSON."})
DERIVED = NO_JOB | documented({409: "The job is not of the kind, or in the state, that this needs."})

router = APIRouter(prefix="/v1", tags=["jobs"], responses=ACCEPTED)
log = logging.getLogger(__name__)


@router.post("/jobs", status_code=202, openapi_extra=CHECK.documented, responses=UPLOAD)
async def submit_job(
    request: Request, response: Response, who: Submitter, idempotency_key: IdempotencyKey = None
) -> Job:
    """Queue a graph to be checked. Only a worker opens the graph, so a bad one is accepted, and ends `rejected`."""
    return await _submit(CHECK, request, response, who, idempotency_key)


@router.post("/traces", status_code=202, openapi_extra=TRACE.documented, responses=UPLOAD)
async def submit_trace(
    request: Request, response: Response, who: Submitter, idempotency_key: IdempotencyKey = None
) -> Job:
    """Queue the snapshots that another compiler wrote after each of its passes."""
    return await _submit(TRACE, request, response, who, idempotency_key)


@router.post("/reports", status_code=202, openapi_extra=REPORT.documented, responses=UPLOAD)
async def submit_report(
    request: Request, response: Response, who: Submitter, idempotency_key: IdempotencyKey = None
) -> Job:
    """Queue a report that was made elsewhere, for history. One that is malformed or too large ends `rejected`."""
    return await _submit(REPORT, request, response, who, idempotency_key)


@router.post("/jobs/{id}/rerun", status_code=202, responses=DERIVED)
def rerun_job(
    _: Submitter, job: StoredJob, response: Response, service: Service, idempotency_key: IdempotencyKey = None
) -> Job:
    """Queue an ended job's request again, never reusing a report. It takes the place of equal jobs only."""
    if job.finished is None:
        raise HTTPException(409, "The job has not ended. Wait for it, or cancel it first.")
    if job.kind == "upload":
        raise HTTPException(409, "Its report was made elsewhere. Run `tilegate trace --url` there again.")
    if job.kind == "fuzz":
        raise HTTPException(409, "It is a share of a campaign. Start a campaign with the same seed.")
    return _accepted(service.store.admission.rerun(job, idempotency_key), response, service)


@router.post("/jobs/{id}/reduce", status_code=202, responses=DERIVED)
def reduce_job(
    _: Submitter,
    job: StoredJob,
    response: Response,
    service: Service,
    seconds: Annotated[float, Query(gt=0, le=86400, description="The budget, within the worker's own limit.")] = 60,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue a job that shrinks a failed job's graph while it fails the same way. The result is its artifact."""
    if job.verdict != "failed" or job.kind != "check":
        raise HTTPException(409, "Only a check that has failed can be reduced. A trace's passes cannot be run again.")
    if job.blamed_pass is None:
        raise HTTPException(409, "It failed on a device. Run `tilegate reduce` on its reproducer, beside that device.")
    return _accepted(service.store.admission.reduce(job, seconds, idempotency_key), response, service)


@router.post("/jobs/{id}/sources", status_code=202, responses=DERIVED)
def write_sources(_: Submitter, job: StoredJob, response: Response, service: Service) -> Job:
    """The job that writes this one's C sources, as its artifact. Asking again gives the same job."""
    if job.kind != "check" or job.state != "done":
        raise HTTPException(409, "Only a check that is done has C sources.")
    return _accepted(service.store.admission.sources(job), response, service)


async def _submit(form: Form, request: Request, response: Response, who: Principal, key: str | None) -> Job:
    service = context_of(request)

    def enqueue(read: Callable[[], JobRequest]) -> Job:
        return _accepted(service.store.admission.submit(read(), key), response, service)

    match request.headers.get("content-type", "").partition(";")[0].strip().lower():
        case "application/json":
            return await run_in_threadpool(enqueue, partial(form.from_json, await request.body(), who))
        case "multipart/form-data":
            async with whole_form(streaming(request), MAX_FILES, max_fields=len(form.parts)) as parts:
                return await run_in_threadpool(enqueue, partial(form.from_parts, parts, who, service.store.ownership))
    raise HTTPException(415, f"Send multipart/form-data with the file part `{form.subject}`, or JSON that names blobs.")


def _accepted(job: tables.Job, response: Response, service: Context) -> Job:
    service.store.broker.wake_soon()  # the job is safe already, so the reply need not wait for the broker
    log.info("accepted", extra={"job_id": job.id, "project": job.project})
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return service.store.queries.describe(job)
