"""The agent's life: check the device's health, claim a run, keep its lease, and hand in the report."""

import logging
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn

from tilegate.agent.child import in_a_child
from tilegate.agent.link import Link, Refused
from tilegate.agent.protocol import MAX_TEXT, Assignment, CheckIn
from tilegate.client.retries import Unavailable, with_steady_retries
from tilegate.devices import Driver, check_health, open_order, reset, run_order
from tilegate.errors import Rejected
from tilegate.report.model import DeviceReport
from tilegate.report.text import one_line
from tilegate.util.children import NoAnswer

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0
RECHECK_SECONDS = 30.0  # between the health checks of a device that is failing them

log = logging.getLogger(__name__)


@dataclass
class Agent:
    """The go-between of one device and a service."""

    link: Link
    driver: Driver
    labels: Sequence[str]
    run_seconds: float  # for all of one run: building, repeats and replay included
    health_seconds: float

    def serve(self, attached: Callable[[], None]) -> NoReturn:
        """Work for the service, and ride out its outages. Raises `Refused` if it will not have this agent."""
        health = self._check_in()
        attached()
        while True:
            self._work(healthy=health.fault is None)
            health = self._check_in()

    def _check_in(self) -> CheckIn:
        report = self._guarded(partial(check_health, self.driver))
        fault = None if report.status == "passed" else one_line(report.message or "It gave no answer.")[:MAX_TEXT]
        if fault:
            log.warning("the health check failed, so the device is quarantined: %s", fault)
        health = CheckIn(labels=list(self.labels), identity=one_line(report.identity or "")[:MAX_TEXT], fault=fault)
        with_steady_retries(partial(self.link.check_in, health), math.inf, RETRY_SECONDS, log.warning)
        return health

    def _work(self, healthy: bool) -> None:
        """Take runs until a health check is due. A quarantined device asks too, which shows that its agent is alive."""
        due = time.monotonic() + (self.health_seconds if healthy else min(self.health_seconds, RECHECK_SECONDS))
        while time.monotonic() < due:
            try:
                claim = with_steady_retries(self.link.claim, due - time.monotonic(), RETRY_SECONDS, log.warning)
            except Unavailable:
                return
            except Refused as refusal:
                if refusal.status == HTTPStatus.NOT_FOUND:  # the service has forgotten the device
                    return
                raise
            if claim.run:
                self._attempt(claim.run)
            elif claim.quarantined and healthy:
                return
            else:
                time.sleep(POLL_SECONDS)

    def _attempt(self, run: Assignment) -> None:
        log.info("job %s: attempt %d started", run.job, run.attempt)
        try:
            report = self._guarded(partial(self._run, run), partial(self._renew, run), run.lease_seconds / 4)
            _within_lease(run, partial(self.link.finish, run, report))
            log.info("job %s: %s. %s", run.job, report.status, one_line(report.message or ""))
        except (Refused, Unavailable) as problem:
            log.warning("job %s: dropped. %s", run.job, problem)
            self._reset()
        except KeyboardInterrupt:  # hand it back now, so that it need not wait for the lease to run out
            with suppress(Refused, Unavailable):
                self.link.finish(run, self._silence("Its agent was stopped."))
            raise

    def _run(self, run: Assignment) -> DeviceReport:
        with tempfile.TemporaryDirectory(prefix="tilegate-agent-") as folder:
            try:
                path = Path(folder, "order.zip")
                _within_lease(run, partial(self.link.download, run, path))
                with open_order(path) as order:
                    return run_order(order, self.driver)
            except (Refused, Unavailable, Rejected, OSError) as problem:
                return self._silence(f"Its agent could not get the work order: {problem}")

    def _renew(self, run: Assignment) -> None:
        """Renew a run's lease. Only the service knows that one is lost, so the run goes on while it is away."""
        with suppress(Unavailable):
            self.link.renew(run)

    def _guarded(
        self, work: Callable[[], DeviceReport], tick: Callable[[], None] = lambda: None, every: float = 1
    ) -> DeviceReport:
        try:
            return in_a_child(work, self.run_seconds, tick, every)
        except NoAnswer as problem:
            self._reset(tick, every)
            return self._silence(str(problem))

    def _reset(self, tick: Callable[[], None] = lambda: None, every: float = 1) -> None:
        with suppress(NoAnswer):  # the next health check will tell
            in_a_child(partial(reset, self.driver), self.run_seconds, tick, every)

    def _silence(self, message: str) -> DeviceReport:
        return DeviceReport(name=self.link.device, status="not_run", cause="broken", message=message)


def _within_lease(run: Assignment, request: Callable[[], None]) -> None:
    """Retry a request for as long as the lease could last."""
    with_steady_retries(request, run.lease_seconds, POLL_SECONDS)
