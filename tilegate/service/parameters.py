"""Parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Header, HTTPException, Query
from pydantic import BaseModel, Field

from tilegate.store import tables

from .access import Principal, Reader
from .context import Context, Service
from .problems import documented

NO_JOB = documented({404: "There is no such job."})

Wait = Annotated[float, Query(ge=0, le=3600, description="Hold the reply this many seconds for the end.")]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A request that repeats a key gets what the first one made."),
]


class Paging(BaseModel):
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, description="The `next` of the page before.")


def find_job(job_id: str, who: Principal, service: Context) -> tables.Job:
    job = service.store.queries.job(job_id)
    if job is None or not who.sees(job.project):
        raise HTTPException(404, f"There is no job {job_id!r}.")
    return job


def _stored_job(id: str, who: Reader, service: Service) -> tables.Job:
    return find_job(id, who, service)


StoredJob = Annotated[tables.Job, Depends(_stored_job)]
