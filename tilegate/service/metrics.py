"""Prometheus metrics. Those of jobs are read from the database, so every API process gives the same ones."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilegate.report import EXIT_CODES
from tilegate.store.store import Store
from tilegate.store.tokens import Projects

RECENT = timedelta(minutes=15)

PROCESS = CollectorRegistry()
ProcessCollector(registry=PROCESS)
REQUESTS = Histogram(
    "tilegate_http_request_seconds", "Until the reply began.", ["operation", "status"], registry=PROCESS
)


@dataclass(frozen=True)
class Timing:
    """Middleware that times each request."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), None

        def observe(status: int) -> None:
            # By the route's name and never by its path, which holds ids and whatever a client made up.
            operation = getattr(scope.get("route"), "name", "other")
            REQUESTS.labels(operation, status).observe(time.perf_counter() - start)

        async def timed(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                observe(status := message["status"])
            await send(message)

        try:
            await self.app(scope, receive, timed)
        except Exception:
            if status is None:
                observe(500)
            raise


@dataclass(frozen=True)
class JobMetrics(Collector):
    """The gauges that are read from the database."""

    store: Store
    projects: Projects

    def collect(self) -> Iterator[Metric]:
        try:
            gauges = list(self._gauges())
        except SQLAlchemyError:  # an outage is when the other metrics are wanted most
            gauges = []
        yield GaugeMetricFamily("tilegate_database_up", "Whether the database answered.", bool(gauges))
        yield from gauges

    def _gauges(self) -> Iterator[Metric]:
        now, queries = datetime.now(UTC), self.store.queries
        load, recent = queries.load(self.projects), queries.verdicts(now - RECENT, self.projects)
        states = load.model_dump(include={"queued", "running", "waiting"})
        yield _by("state", "tilegate_jobs", "Jobs that have not ended.", states)
        yield _by("verdict", "tilegate_recent_jobs", "Done in 15 minutes.", dict.fromkeys(EXIT_CODES, 0) | recent)
        waited = (now - (load.oldest_queued or now)).total_seconds()
        yield GaugeMetricFamily("tilegate_oldest_queued_seconds", "The age of the oldest queued job.", waited)
        yield GaugeMetricFamily("tilegate_workers", "Workers that are alive.", len(self.store.workers.alive()))
        yield GaugeMetricFamily("tilegate_busy_workers", "Workers that hold a job.", len(load.workers))
        hooks = [hook for hook in self.store.webhooks.all() if self.projects is None or hook.project in self.projects]
        messages = {state: sum(getattr(hook, state) for hook in hooks) for state in ("owed", "given_up")}
        yield _by("state", "tilegate_webhook_messages", "Messages that have not been delivered.", messages)


def exposition(store: Store, projects: Projects) -> bytes:
    """Write the metrics for Prometheus.

    The process's own figures add up all projects' requests, so only a reader of all projects gets them.
    """
    return generate_latest(JobMetrics(store, projects)) + (generate_latest(PROCESS) if projects is None else b"")


def _by(label: str, name: str, meaning: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
