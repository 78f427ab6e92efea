"""The history of jobs, and two of them side by side."""

from typing import Annotated

from fastapi import HTTPException, Query, Response
from pydantic import ValidationError

from tilegate.report.html.rendering import address
from tilegate.store.filters import JobFilter
from tilegate.store.jobs.request import HISTORY_KINDS, Label
from tilegate.store.views import Page

from ..context import Service
from ..parameters import find_job
from ..problems import explain
from .page_helpers import Visitor, page_router, redirect

router = page_router()

PAGE_SIZE = 50
FILTERS = frozenset(field.alias or name for name, field in JobFilter.model_fields.items())


@router.get("/jobs")
def jobs_page(visit: Visitor) -> Response:
    query = dict(visit.request.query_params)
    given = {field: value for field, value in query.items() if value}
    if given != query:  # the form's empty fields would clutter an address that people share
        return redirect(address("/jobs", given))
    cursor, problem = given.pop("cursor", None), None
    ignored = [field for field in given if field not in FILTERS]  # a mail or a chat may add its own to a link
    given = {field: value for field, value in given.items() if field in FILTERS}
    try:
        wanted = JobFilter.model_validate(given)
        visit.who.require(wanted.project)
        found = visit.store.queries.jobs(wanted, visit.who.projects, PAGE_SIZE, cursor)
    except ValidationError as invalid:
        found, problem = Page(items=[], next=None), explain(invalid)
    return visit.page(
        "jobs",
        status=422 if problem else 200,
        given=given,
        ignored=ignored,
        cursor=cursor,
        problem=problem,
        found=found,
        projects=visit.queries.projects(visit.who.projects),
        injected=visit.queries.injected(job.id for job in found.items),
    )


@router.get("/compare")
def compare_page(visit: Visitor, service: Service, job: Annotated[list[Label] | None, Query()] = None) -> Response:
    if job is None or len(job) != 2:
        raise HTTPException(422, "A comparison needs two jobs. Tick two in the list of jobs.")
    pair = sorted((find_job(job_id, visit.who, service) for job_id in job), key=lambda each: each.created)
    if unfinished := [each for each in pair if each.state != "done"]:
        raise HTTPException(409, f"The job {unfinished[0].name!r} is not done, so it has no report to compare.")
    if made := [each for each in pair if each.kind not in HISTORY_KINDS]:
        raise HTTPException(409, f"The job {made[0].name!r} only made a file. Compare the job that it came from.")
    project = pair[0].project if pair[0].project == pair[1].project else None
    diff = visit.store.history.diff_jobs(*pair)
    return visit.page("compare", project=project, diff=diff, injected=visit.queries.injected(job))
