"""Devices, and the routes of their agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from tilegate.agent.protocol import NAME, Assignment, CheckIn, Claim
from tilegate.report.model import DeviceReport
from tilegate.store.devices.queries import Device, DeviceEvent, LabQueries, Standing
from tilegate.store.devices.runs import RunLease
from tilegate.store.jobs.state_machine import LeaseLost

from ..access import Agent, Principal, Reader
from ..context import Service
from ..downloads import chunks_of
from ..parameters import find_job
from ..problems import documented

router = APIRouter(prefix="/v1/devices", tags=["devices"])

NO_DEVICE = documented({404: "There is no such device."})
NOT_HELD = documented({404: "There is no such device or job.", 409: "The run is no longer this device's."})
RUN = "/{name}/runs/{job}/{position}/{attempt}"

Name = Annotated[str, Path(pattern=NAME)]
Number = Annotated[int, Path(ge=0, lt=2**31)]


class Devices(BaseModel):
    items: list[Device]


class DeviceHistory(BaseModel):
    items: list[DeviceEvent]
    next: str | None = Field(description="The `cursor` of the next page, or null at the end.")


def _queries(service: Service) -> LabQueries:
    return LabQueries(service.store.database)


Queries = Annotated[LabQueries, Depends(_queries)]


@router.get("")
def list_devices(who: Reader, queries: Queries) -> Devices:
    """Each device that serves a project of yours, with its state and its latest events."""
    return Devices(items=queries.devices(who.projects))


@router.get("/{name}", responses=NO_DEVICE)
def get_device(name: Name, who: Reader, queries: Queries) -> Device:
    """One device, with its state and its latest events."""
    found = queries.devices(who.projects, name)
    if not found:
        raise _no_device(name)
    return found[0]


@router.get("/{name}/history", responses=NO_DEVICE)
def get_device_history(
    device: Annotated[Device, Depends(get_device)],
    who: Reader,
    queries: Queries,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="The `next` of the page before.")] = None,
) -> DeviceHistory:
    """What happened to a device, newest first. The runs of other projects are left out."""
    events = queries.history(device.name, who.projects, limit + 1, int(cursor) if cursor else None)
    return DeviceHistory(items=events[:limit], next=str(events[limit - 1].id) if events[limit:] else None)


@router.put("/{name}", status_code=204, responses=documented({409: "Another project's device has this name."}))
def check_in_device(name: Name, health: CheckIn, who: Agent, queries: Queries, service: Service) -> None:
    """For an agent: attach a device, or tell how its health check went. It serves the token's projects."""
    standing = queries.standing(name)
    if standing and standing.online and not _speaks_for(who, standing):
        raise HTTPException(409, f"The name {name!r} is taken. Give the device another, with --name.")
    service.store.lab.check_in(name, health.labels, health.identity, who.projects, health.fault)


def _own_device(name: Name, who: Agent, queries: Queries) -> Standing:
    standing = queries.standing(name)
    if standing is None or not _speaks_for(who, standing):
        raise _no_device(name)
    return standing


OwnDevice = Annotated[Standing, Depends(_own_device)]


@router.post("/{name}/claim", responses=NO_DEVICE)
def claim_device_run(name: Name, standing: OwnDevice, service: Service) -> Claim:
    """For an agent: take the next run. Asking also keeps the device online."""
    lab = service.store.lab
    if (lease := lab.claim(name)) is None:
        return Claim(run=None, quarantined=standing.quarantined)
    run = Assignment(job=lease.job_id, position=lease.position, attempt=lease.attempt, lease_seconds=lab.lease_seconds)
    return Claim(run=run, quarantined=False)


def _lease(
    name: Name, job: str, position: Number, attempt: Number, _: OwnDevice, who: Agent, service: Service
) -> RunLease:
    return RunLease(name, find_job(job, who, service).id, position, attempt)


Lease = Annotated[RunLease, Depends(_lease)]


@router.get(
    f"{RUN}/order", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}} | NOT_HELD
)
def get_work_order(lease: Lease, service: Service) -> Response:
    """For an agent: the program, its inputs, and what the model made of them."""
    with _held():
        digest = service.store.lab.order(lease)
    return StreamingResponse(chunks_of(service.store.ownership, digest), media_type="application/zip")


@router.post(f"{RUN}/renew", status_code=204, responses=NOT_HELD)
def renew_device_run(lease: Lease, service: Service) -> None:
    """For an agent: keep the lease."""
    with _held():
        service.store.lab.renew(lease)


@router.put(f"{RUN}/report", status_code=204, responses=NOT_HELD)
def finish_device_run(lease: Lease, report: DeviceReport, service: Service) -> None:
    """For an agent: end the attempt. One with no answer is tried again, on another device if there is one."""
    with _held():
        service.store.lab.finish(lease, report.model_copy(update={"name": lease.device}))


def _speaks_for(who: Principal, device: Standing) -> bool:
    """Tell whether a token covers every project that a device serves, since its agent is handed all their graphs."""
    return who.projects is None or (device.projects is not None and device.projects <= who.projects)


def _no_device(name: str) -> HTTPException:
    return HTTPException(404, f"There is no device {name!r}.")


@contextmanager
def _held() -> Iterator[None]:
    try:
        yield
    except LeaseLost:
        raise HTTPException(
            409, "The run is no longer this device's: it was cancelled, or its lease ran out."
        ) from None
