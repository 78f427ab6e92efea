"""The lab."""

from fastapi import Response

from tilegate.store.lab_queries import LabQueries

from .showing import Visitor, page_router

router = page_router()

MAX_DEVICES = 150
URGENT_FIRST = ("quarantined", "busy", "idle", "offline")


@router.get("/devices")
def devices_page(visit: Visitor) -> Response:
    devices = LabQueries(visit.store.database).devices(visit.who.projects)
    shown = sorted(devices, key=lambda device: URGENT_FIRST.index(device.state))[:MAX_DEVICES]
    jobs = {job for device in shown for job in (device.job, *(event.job for event in device.history)) if job}
    names, leases = visit.surveys.names(jobs), visit.surveys.leases()
    return visit.page("devices", devices=shown, total=len(devices), names=names, leases=leases)
