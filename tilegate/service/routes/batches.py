"""Batches: the jobs of one build, with one verdict."""

import logging
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BeforeValidator

from tilegate.store.filters import Filter
from tilegate.store.jobs.request import BatchSpec
from tilegate.store.views import Batch, Page

from ..access import Principal, Reader, Submitter
from ..context import Context, Service
from ..parameters import IdempotencyKey, Paging, Wait
from ..problems import documented
from ..submission import require_allowed, require_small_jobs
from .submissions import ACCEPTED

router = APIRouter(prefix="/v1/batches", tags=["batches"])
log = logging.getLogger(__name__)

NO_BATCH = documented({404: "There is no such batch."})

SmallBatch = Annotated[BatchSpec, BeforeValidator(require_small_jobs)]


class BatchListing(Paging, Filter):
    pass


@router.post("", status_code=202, responses=ACCEPTED)
def submit_batch(
    who: Submitter, spec: SmallBatch, response: Response, service: Service, idempotency_key: IdempotencyKey = None
) -> Batch:
    """Queue all of these jobs, or none. `GET /v1/jobs?batch=ID` lists them."""
    require_allowed(spec.jobs, who)
    batch = service.store.admission.submit_batch(spec, idempotency_key)
    service.store.broker.wake_soon()
    log.info("accepted %d jobs", batch.size, extra={"batch_id": batch.id, "project": batch.project})
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    return _find(batch.id, who, service)


@router.get("")
def list_batches(who: Reader, wanted: Annotated[BatchListing, Query()], service: Service) -> Page[Batch]:
    """The batches that match every filter, newest first."""
    who.require(wanted.project)
    return service.store.batches.find(wanted, who.projects, wanted.limit, wanted.cursor)


@router.get("/{id}", responses=NO_BATCH)
async def get_batch(who: Reader, id: str, request: Request, service: Service, wait: Wait = 0) -> Batch:
    """How far a batch has come, and at the end its verdict."""
    batch = await run_in_threadpool(_find, id, who, service)
    if batch.finished or not wait:
        return batch
    await service.watcher.until_ended(batch.id, request, wait)
    return await run_in_threadpool(_find, id, who, service)


@router.post("/{id}/cancel", responses=NO_BATCH)
def cancel_batch(who: Submitter, id: str, service: Service) -> Batch:
    """Cancel those of its jobs that have not ended."""
    for job_id in service.store.batches.open_jobs(_find(id, who, service).id):
        service.store.jobs.cancel(job_id)
    return _find(id, who, service)


def _find(batch_id: str, who: Principal, service: Context) -> Batch:
    batch = service.store.batches.get(batch_id)
    if batch is None or not who.sees(batch.project):
        raise HTTPException(404, f"There is no batch {batch_id!r}.")
    return batch
