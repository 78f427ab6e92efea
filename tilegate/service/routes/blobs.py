"""Sending files ahead of the jobs that name them. A blob can be read only as a job's artifact."""

import hashlib
from tempfile import SpooledTemporaryFile

from fastapi import APIRouter, HTTPException, Request, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from tilegate.store.blobs.storage import CHUNK_BYTES
from tilegate.store.jobs.request import Destination, Digest

from ..access import Submitter
from ..context import Service
from ..limits import streaming

router = APIRouter(prefix="/v1/blobs", tags=["blobs"])

BYTES = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


class Offer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    project: Destination = "default"
    digests: list[Digest] = Field(max_length=1000)


class Missing(BaseModel):
    missing: list[Digest]


@router.post("/missing")
def find_missing_blobs(who: Submitter, offer: Offer, service: Service) -> Missing:
    """Which of these the project has yet to send. What other projects hold does not count."""
    who.require(offer.project)
    return Missing(missing=service.store.ownership.missing(offer.project, offer.digests))


@router.put("/{digest}", status_code=204, openapi_extra={"requestBody": BYTES})
async def put_blob(
    who: Submitter, digest: Digest, request: Request, service: Service, project: Destination = "default"
) -> None:
    """Store the body for the project. It is kept for as long as a job needs it, and for some hours without one."""
    who.require(project)
    with SpooledTemporaryFile(CHUNK_BYTES) as file:
        spool, seen = UploadFile(file), hashlib.sha256()  # type: ignore[arg-type]  # it keeps the disk off the loop
        async for chunk in streaming(request).stream():
            seen.update(chunk)
            await spool.write(chunk)
        if seen.hexdigest() != digest:
            raise HTTPException(422, f"The body's SHA-256 is {seen.hexdigest()}, which is not the one in the path.")
        file.seek(0)
        await run_in_threadpool(service.store.ownership.keep, project, file, digest)
