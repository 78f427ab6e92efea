"""The lab."""

from fastapi import Response

from tilegate.store.devices.queries import LabQueries

from .page_helpers import Visitor, page_router

router = page_router()

MAX_DEVICES = 150
URGENT_FIRST = ("quarantined", "busy", "idle", "offline")


@router.get("/devices")
def devices_page(visit: Visitor, all: bool = False) -> Response:
    devices = LabQueries(visit.store.database).devices(visit.who.projects)
    shown = sorted(devices, key=lambda device: URGENT_FIRST.index(device.state))[: None if all else MAX_DEVICES]
    jobs = {job for device in shown for job in (device.job, *(event.job for event in device.history)) if job}
    names, leases = visit.queries.names(jobs), visit.queries.leases()
    return visit.page("devices", devices=shown, total=len(devices), names=names, leases=leases)
