"""Probes for an orchestrator or a load balancer, and metrics."""

import logging

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tilegate import migrations

from ..access import REFUSALS, Reader
from ..context import Service
from ..metrics import exposition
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


@router.get("/metrics", response_class=PlainTextResponse, responses=REFUSALS)
def get_metrics(who: Reader, service: Service) -> Response:
    """For Prometheus. The jobs counted are those of the token's projects."""
    return Response(exposition(service.store, who.projects), media_type=CONTENT_TYPE_PLAIN_0_0_4)
