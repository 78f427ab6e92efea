"""One job's pages: its summary, each pass, its memory and its timeline."""

import json
from typing import Annotated, Any

from fastapi import HTTPException, Query, Response

from tilegate.driver.reproducers.archive import EVIDENCE
from tilegate.report import Report
from tilegate.report.details.archive import Details, Unreadable
from tilegate.report.details.records import FILE
from tilegate.report.html.job import JobPages
from tilegate.report.html.links import ServiceLinks
from tilegate.report.html.passes import Focus, PassPage
from tilegate.store import tables
from tilegate.store.blobs.ownership import BlobLost, StorageFailed
from tilegate.store.jobs.request import HISTORY_KINDS, Contents
from tilegate.store.store import Store

from ..parameters import StoredJob
from ..prefix import prefix_of
from .page_helpers import Visit, Visitor, page_router

router = page_router()

Number = Annotated[int | None, Query(ge=0)]


@router.get("/jobs/{id}")
def job_page(visit: Visitor, job: StoredJob) -> Response:
    target = Contents.model_validate_json(job.request).target_name
    before = visit.store.history.job_before(job)
    return _page(visit, job, _pages(visit, job), "summary", target=target, before=before)


@router.get("/jobs/{id}/passes/{position}")
def pass_page(
    visit: Visitor, job: StoredJob, position: int, function: str = "", start: Number = None, op: Number = None
) -> Response:
    pages = _pages(visit, job)
    if not 0 <= position < len(pages.passes):
        raise HTTPException(404, f"The job has no pass number {position}.")
    page = PassPage(pages, position, Focus(function, start or 0, op) if function else None)
    if function and function not in page.changes:
        raise HTTPException(404, f"There is no function {function!r} before or after the pass {page.row.name}.")
    return _page(visit, job, pages, "pass", page=page)


@router.get("/jobs/{id}/memory")
def memory_page(visit: Visitor, job: StoredJob, map: Number = None) -> Response:
    pages = _pages(visit, job)
    return _page(visit, job, pages, "memory", number=_chosen(map, pages.maps, "memory map"))


@router.get("/jobs/{id}/timeline")
def timeline_page(visit: Visitor, job: StoredJob, schedule: Number = None) -> Response:
    pages = _pages(visit, job)
    return _page(visit, job, pages, "timeline", number=_chosen(schedule, pages.schedules, "schedule"))


def _chosen(number: int | None, known: list[int], what: str) -> int | None:
    if number is not None and number not in known:
        raise HTTPException(404, f"The job has no {what} number {number}.")
    return next(iter(known), None) if number is None else number


def _page(visit: Visit, job: tables.Job, pages: JobPages, tab: str, **values: Any) -> Response:
    inject = json.loads(job.request).get("options", {}).get("inject")
    about = visit.store.queries.describe(job)
    made = [name for name in about.artifacts if name != FILE and not name.startswith(f"{EVIDENCE}/")]
    return visit.page("job", tab=tab, job=pages, about=about, project=job.project, made=made, inject=inject, **values)


def _pages(visit: Visit, job: tables.Job) -> JobPages:
    store = visit.store
    # A job that ends between the two reads would otherwise show a report beside the state `running`.
    stored = store.queries.report(job) if job.state == "done" else None
    report = Report.model_validate_json(stored) if stored else None
    links = ServiceLinks(f"/jobs/{job.id}", prefix_of(visit.request))
    passes = report.passes if report else store.queries.passes(job)
    try:
        return JobPages(links, passes, report, _details(store, job))
    except Unreadable as reason:
        return JobPages(links, passes, report, None, str(reason))


def _details(store: Store, job: tables.Job) -> Details:
    digest = store.queries.artifact(job, FILE)
    if digest is None:
        raise Unreadable(_why_none(job))
    try:
        with store.ownership.open(digest) as blob:
            return Details(blob.read())
    except BlobLost as problem:
        raise Unreadable(f"This job's details are lost: {problem.strerror}. A rerun makes them again.") from None
    except StorageFailed:
        raise Unreadable("The blob store did not give this job's details. Try again shortly.") from None


def _why_none(job: tables.Job) -> str:
    if job.finished is None:
        return "The IR and the drawings arrive when the job ends."
    if job.state == "cancelled":
        return "The job was cancelled before it recorded its IR and drawings."
    if job.kind == "fuzz":
        return "This job checked many graphs. Each failure that was new to its campaign has a job of its own."
    if job.kind not in HISTORY_KINDS:
        return "This job only made a file. The job that it came from has the IR and the drawings."
    if job.kind == "upload":
        return "The report was made elsewhere, and no IR was kept with it."
    if job.verdict == "rejected":
        return "The graph was rejected before any pass had run."
    return "The job recorded no IR and no drawings. One that is stopped at a cap, or whose worker is lost, leaves none."
