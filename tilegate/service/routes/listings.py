"""Jobs and findings by filter, a page at a time or all at once."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from tilegate.store.filters import FindingFilter, JobFilter
from tilegate.store.views import FoundFinding, Job, Page

from .. import exports
from ..access import Reader
from ..context import Service
from ..parameters import Paging

router = APIRouter(prefix="/v1", tags=["history"])


class JobListing(Paging, JobFilter):
    pass


class FindingListing(Paging, FindingFilter):
    pass


class JobExport(JobFilter):
    format: exports.Format = "csv"


class FindingExport(FindingFilter):
    format: exports.Format = "csv"


@router.get("/jobs")
def list_jobs(wanted: Annotated[JobListing, Query()], who: Reader, service: Service) -> Page[Job]:
    """The jobs that match every filter, newest first."""
    who.require(wanted.project)
    return service.store.queries.jobs(wanted, who.projects, wanted.limit, wanted.cursor)


@router.get("/findings")
def list_findings(wanted: Annotated[FindingListing, Query()], who: Reader, service: Service) -> Page[FoundFinding]:
    """The findings that match every filter, newest first."""
    who.require(wanted.project)
    return service.store.queries.findings(wanted, who.projects, wanted.limit, wanted.cursor)


@router.get("/exports/jobs", response_class=StreamingResponse, responses=exports.DOCUMENTED)
def export_jobs(wanted: Annotated[JobExport, Query()], who: Reader, service: Service) -> Response:
    """Every job that matches, as CSV or JSON lines."""
    who.require(wanted.project)
    jobs = service.store.queries.jobs
    return exports.export("jobs", Job, wanted.format, lambda size, cursor: jobs(wanted, who.projects, size, cursor))


@router.get("/exports/findings", response_class=StreamingResponse, responses=exports.DOCUMENTED)
def export_findings(wanted: Annotated[FindingExport, Query()], who: Reader, service: Service) -> Response:
    """Every finding that matches, as CSV or JSON lines."""
    who.require(wanted.project)
    findings = service.store.queries.findings
    return exports.export(
        "findings", FoundFinding, wanted.format, lambda size, cursor: findings(wanted, who.projects, size, cursor)
    )
