"""Probes for an orchestrator or a load balancer."""

import logging

from fastapi import APIRouter, HTTPException

from tilegate import migrations

from ..context import Service
from ..problems import documented
from ..replies import Health

router = APIRouter(tags=["health"])
log = logging.getLogger(__name__)


@router.get("/healthz")
async def get_liveness() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", responses=documented({503: "A part that the service needs is unavailable."}))
def get_readiness(service: Service) -> Health:
    """The database, the broker and the blob store answer, and the schema is up to date."""
    store = service.store
    faults = []
    for part, ping in ("database", store.queries.ping), ("broker", store.broker.ping), ("blob store", store.blobs.ping):
        try:
            ping()
        except Exception as problem:  # its text may name hosts and paths, so it goes only to the log
            log.warning("the %s is unavailable: %s", part, problem)
            faults.append(f"The {part} is unavailable.")
    if faults:
        raise HTTPException(503, " ".join(faults))
    if not migrations.is_current(store.database):
        raise HTTPException(503, "The database's schema is not this version's. Run `tilegate migrate`.")
    return Health()
