"""A Celery worker and its chores, in background threads of the process that `worker` or `serve` runs."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from tilegate.store.celery_app import Consumer

from .reconciler import reconcile
from .runner import Runner
from .webhook_delivery import WebhookDelivery

RECONCILE_SECONDS = 2.0
ANNOUNCE_SECONDS = 4.0
DELIVER_SECONDS = 1.0
TRIM_SECONDS = 60.0
PRUNE_SECONDS = 3600.0

log = logging.getLogger(__name__)


class Worker:
    """A worker, which works for as long as its `with` block lasts.

    Leaving the block drains it: running jobs get `drain_seconds` to end, and are then handed back to the queue.
    """

    def __init__(self, runner: Runner, concurrency: int, drain_seconds: float, retention_days: float | None) -> None:
        self.runner, self.concurrency = runner, concurrency
        self.drain_seconds, self.retention_days = drain_seconds, retention_days
        self._consumer = Consumer(runner.store.broker.url, runner.run_queued)
        self._consuming = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._crashed = False

    def __enter__(self) -> Self:
        self.runner.sandbox.warm_up()
        self._consuming.start()
        self._every(RECONCILE_SECONDS, "reconcile", self._reconcile)
        self._every(ANNOUNCE_SECONDS, "announce this worker", self._announce)
        delivery = WebhookDelivery(self.runner.store.webhooks, self.runner.stopping)
        self._every(DELIVER_SECONDS, "deliver webhooks", delivery.start_due)
        self._every(PRUNE_SECONDS, "prune", self._prune)
        if self.runner.cache_bytes:
            self._every(TRIM_SECONDS, "trim the cache", lambda: self.runner.store.cache.trim(self.runner.cache_bytes))
        return self

    def __exit__(self, *_: object) -> None:
        self._drain()
        self.runner.stopping.set()
        self._consumer.stop()
        # These tell peers of the released jobs. The embedded consumer waits twice more, and they cut both waits short.
        for _wait in range(2):
            self.runner.store.broker.wake()
        self._consuming.join(8)
        if self._crashed:
            raise RuntimeError("the Celery worker stopped by itself; the log says why")

    def _drain(self) -> None:
        self.runner.draining.set()
        deadline = time.monotonic() + self.drain_seconds
        with suppress(KeyboardInterrupt):  # a second signal ends the wait
            if self.runner.in_hand:
                log.info("draining: %d job(s) have %g s to end", len(self.runner.in_hand), self.drain_seconds)
            while self.runner.in_hand and time.monotonic() < deadline:
                time.sleep(0.05)

    def _consume(self) -> None:
        try:
            self._consumer.run(self.concurrency)
        finally:
            if not self.runner.stopping.is_set():  # a process that takes no jobs must not look alive
                self._crashed = True
                os.kill(os.getpid(), signal.SIGTERM)

    def _every(self, seconds: float, name: str, chore: Callable[[], object]) -> None:
        """Repeat a chore until the worker stops.

        Each chore has a thread, so that a long prune holds up nothing else.
        """

        def repeat() -> None:
            while not self.runner.stopping.is_set():
                try:
                    chore()
                except Exception as problem:
                    log.warning("cannot %s: %s", name, problem)
                self.runner.stopping.wait(seconds)

        threading.Thread(target=repeat, name=name, daemon=True).start()

    def _reconcile(self) -> None:
        idle = 0 if self.runner.draining.is_set() else self.concurrency - len(self.runner.in_hand)
        reconcile(self.runner.store, idle_slots=idle)

    def _announce(self) -> None:
        self.runner.store.workers.announce(self.runner.name, 0 if self.runner.draining.is_set() else self.concurrency)

    def _prune(self) -> None:
        pruned = self.runner.store.retention.prune(self.retention_days)
        if pruned.jobs or pruned.blobs:
            log.info("pruned %d job(s) and %d blob(s)", pruned.jobs, pruned.blobs)
