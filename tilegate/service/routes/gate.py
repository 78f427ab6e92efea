"""The regression gate, and its waivers."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import ConfigDict, Field

from tilegate.store.history.models import Gate, NewWaiver, Thresholds, Waiver, Waivers
from tilegate.store.jobs.request import Label

from ..access import Admin, Reader
from ..context import Service
from ..problems import documented

router = APIRouter(prefix="/v1", tags=["gate"])


class GateQuery(Thresholds):
    model_config = ConfigDict(extra="forbid")

    project: Label = "default"
    commit: Label = Field(description="A hash may be cut short.")
    branch: Label | None = Field(None, description="Judge only this branch's jobs of the commit. By default, all.")
    against: Label = Field(description="The baseline branch.")


@router.get("/gate", responses=documented({404: "The commit, or the branch, has no jobs."}))
def judge_commit(who: Reader, asked: Annotated[GateQuery, Query()], service: Service) -> Gate:
    """Compare a commit with a branch. The status is 200 whatever the verdict."""
    who.require(asked.project)
    return service.store.history.gate(asked.project, asked.commit, asked.against, asked, asked.branch)


@router.post("/waivers", status_code=201)
def add_waiver(who: Admin, waiver: NewWaiver, service: Service) -> Waiver:
    """Let a model get worse without blocking the gate, until a time. A job with no answer blocks regardless."""
    who.require(waiver.project)
    return service.store.waivers.add(waiver, who.name)


@router.get("/waivers")
def list_waivers(who: Reader, service: Service, project: Label | None = None, expired: bool = False) -> Waivers:
    """The waivers in force, and with `expired` the others too."""
    who.require(project)
    return service.store.waivers.all([project] if project else who.projects, expired)


@router.post("/waivers/{id}/end", responses=documented({404: "There is no such waiver."}))
def end_waiver(who: Admin, id: str, service: Service) -> Waiver:
    """Make a waiver expire now."""
    waiver = service.store.waivers.end(id, who.projects)
    if waiver is None:
        raise HTTPException(404, f"There is no waiver {id!r}.")
    return waiver
