"""History's questions. The store answers them; these routes only say who may ask."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from tilegate.store.history.models import BuildDiff, Builds, Causes, JobDiff, Onset, Trend
from tilegate.store.history.questions import CauseFilter, ModelFilter
from tilegate.store.jobs.request import Label

from ..access import Reader
from ..context import Service
from ..parameters import find_job
from ..problems import documented

router = APIRouter(
    prefix="/v1/history", tags=["history"], responses=documented({404: "History holds nothing to answer with."})
)


class TrendQuery(ModelFilter):
    limit: int = Field(50, ge=1, le=1000, description="How many of the newest commits.")
    like: Label | None = Field(None, description="Where a commit has several jobs of the model, follow this job's.")


class CauseQuery(CauseFilter):
    limit: int = Field(50, ge=1, le=500)


@router.get("/first-failure")
def find_first_failure(who: Reader, wanted: Annotated[ModelFilter, Query()], service: Service) -> Onset:
    """At which commit did this model start to fail, and in which pass?"""
    who.require(wanted.project)
    return service.store.history.first_bad_commit(wanted)


@router.get("/causes")
def group_failures(who: Reader, wanted: Annotated[CauseQuery, Query()], service: Service) -> Causes:
    """Which failures are the same bug? `GET /v1/jobs?cause=ID` lists a group's jobs."""
    who.require(wanted.project)
    return service.store.history.causes(wanted, who.projects, wanted.limit)


@router.get("/trend")
def get_trend(who: Reader, wanted: Annotated[TrendQuery, Query()], service: Service) -> Trend:
    """How did cycles, tier peaks, DDR traffic, numeric error and each pass's time move over commits?"""
    who.require(wanted.project)
    return service.store.history.trend(wanted, wanted.limit, wanted.like)


@router.get("/builds")
def list_builds(
    who: Reader,
    service: Service,
    branch: Label,
    project: Label = "default",
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
    against: Annotated[Label | None, Query(description="The baseline branch. By default, the trunk.")] = None,
) -> Builds:
    """A branch's newest commits, each with its jobs that count, as the gate judges it."""
    who.require(project)
    return service.store.history.builds(project, branch, limit, against)


@router.get("/diff/jobs", responses=documented({409: "One of the jobs is not done."}))
def diff_jobs(who: Reader, before: Label, after: Label, service: Service) -> JobDiff:
    """What differs between these two jobs?"""
    jobs = find_job(before, who, service), find_job(after, who, service)
    if unfinished := [job.id for job in jobs if job.state != "done"]:
        raise HTTPException(409, f"The job {unfinished[0]} is not done, so it has no report to compare.")
    return service.store.history.diff_jobs(*jobs)


@router.get("/diff/builds")
def diff_builds(who: Reader, before: Label, after: Label, service: Service, project: Label = "default") -> BuildDiff:
    """What differs between these two builds? Each is a commit, or a batch's id."""
    who.require(project)
    return service.store.history.diff_builds(project, before, after)
