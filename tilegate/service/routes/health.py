"""Probes for an orchestrator or a load balancer, and metrics."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tilegate import migrations
from tilegate.store.database import NOT_MIGRATED, Database, NotMigrated
from tilegate.util.disks import require_room

from ..access import REFUSALS, Reader
from ..context import Service
from ..metrics import exposition
from ..problems import documented, outage
from ..replies import Health

READY_SECONDS = 4.0

router = APIRouter(tags=["health"])
log = logging.getLogger(__name__)
_probing = ThreadPoolExecutor(16, "readiness")  # in an outage, the routes' own threads may all be waiting


@router.get("/healthz")
async def get_liveness() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", responses=documented({503: "A part that the service needs is unavailable."}))
async def get_readiness(service: Service) -> Health:
    """The database takes writes and its schema is up to date, the broker answers, and there is room for files."""
    store = service.store
    pings: dict[str, Callable[[], None]] = {
        "database": partial(_ping, store.database),
        "broker": store.broker.ping,
        "blob store": store.blobs.ping,
        "temporary folder": require_room,
    }
    faults = await asyncio.gather(*(_fault_of(part, ping) for part, ping in pings.items()))
    if any(faults):
        raise HTTPException(503, " ".join(filter(None, faults)))
    return Health()


@router.get("/metrics", response_class=PlainTextResponse, responses=REFUSALS)
def get_metrics(who: Reader, service: Service) -> Response:
    """For Prometheus. The jobs counted are those of the token's projects."""
    return Response(exposition(service.store, who.projects), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _ping(database: Database) -> None:
    database.ping()
    if not migrations.is_current(database):
        raise NotMigrated(None, None, RuntimeError(NOT_MIGRATED))


async def _fault_of(part: str, ping: Callable[[], None]) -> str | None:
    try:
        await asyncio.wait_for(asyncio.wrap_future(_probing.submit(ping)), READY_SECONDS)
    except Exception as problem:  # its text may name hosts and paths, so it goes only to the log
        log.warning("the %s is unavailable: %s", part, str(problem) or "it gave no answer in time")
        return outage(part, problem)
    return None
