"""A Celery worker and its chores, in background threads of the process that `worker` or `serve` runs."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from celery import Celery
from celery.worker import state

from tilegate.store.broker import WAKE_TASK

from .reconciler import reconcile
from .runner import Runner
from .webhook_delivery import deliver_due

RECONCILE_SECONDS = 2.0
ANNOUNCE_SECONDS = 4.0
DELIVER_SECONDS = 1.0
PRUNE_SECONDS = 3600.0

log = logging.getLogger(__name__)


def _celery_app(runner: Runner) -> Celery:
    def run_queued_jobs() -> None:
        runner.run_queued()

    app = runner.store.broker.consumer()
    app.task(run_queued_jobs, name=WAKE_TASK, shared=False, lazy=False)
    app.set_default()  # where the threads of the pool look the task up
    return app


class Worker:
    """A worker, which works for as long as its `with` block lasts.

    Leaving the block drains it: running jobs get `drain_seconds` to end, and are then handed back to the queue.
    """

    def __init__(self, runner: Runner, concurrency: int, drain_seconds: float, retention_days: float | None) -> None:
        self.runner, self.concurrency = runner, concurrency
        self.drain_seconds, self.retention_days = drain_seconds, retention_days
        self.app = _celery_app(runner)
        self._consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._crashed = False

    def __enter__(self) -> Self:
        self.runner.sandbox.warm_up()
        self._consumer.start()
        self._every(RECONCILE_SECONDS, "reconcile", self._reconcile)
        self._every(ANNOUNCE_SECONDS, "announce this worker", self._announce)
        self._every(DELIVER_SECONDS, "deliver webhooks", partial(deliver_due, self.runner.store.webhooks))
        self._every(PRUNE_SECONDS, "prune", self._prune)
        return self

    def __exit__(self, *_: object) -> None:
        self._drain()
        self.runner.stopping.set()
        state.should_stop = 0  # as Celery's own signal handler does; the value is an exit status
        # These tell peers of the released jobs. The embedded consumer waits twice more, and they cut both waits short.
        for _wait in range(2):
            self.runner.store.broker.wake()
        self._consumer.join(8)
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
        # Threads, because a slot only waits for its sandbox, and a prefork child may not have children.
        # The bare controller, because Celery's `Worker` takes over the process's signals, logging and output.
        try:
            controller = self.app.WorkController(
                pool_cls="threads",
                concurrency=self.concurrency,
                without_gossip=True,
                without_heartbeat=True,
                without_mingle=True,
            )
            # Celery's loop sleeps until its next timer, a second or more, before it sees a freed slot.
            controller.timer.call_repeatedly(0.05, lambda: None)
            controller.start()
        finally:
            if not self.runner.stopping.is_set():  # a process that takes no jobs must not look alive
                self._crashed = True
                os.kill(os.getpid(), signal.SIGTERM)

    def _every(self, seconds: float, name: str, chore: Callable[[], None]) -> None:
        """Repeat a chore until the worker stops.

        Each chore has a thread, so that a slow webhook or a long prune holds up nothing else.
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
