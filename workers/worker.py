"""A Celery worker and its reconciler, in background threads of the process that `worker` or `serve` runs."""

import logging
import os
import signal
import threading
from typing import Self

from celery import Celery
from celery.worker import state

from tilegate.store.broker import WAKE_TASK

from .reconciler import reconcile
from .runner import Runner

RECONCILE_SECONDS = 2.0

log = logging.getLogger(__name__)


def _celery_app(runner: Runner) -> Celery:
    def run_queued_jobs() -> None:
        runner.run_queued()

    app = runner.store.broker.consumer()
    app.task(run_queued_jobs, name=WAKE_TASK, shared=False, lazy=False)
    app.set_default()  # where the threads of the pool look the task up
    return app


class Worker:
    """Works for as long as its `with` block lasts. Leaving the block hands running jobs back to the queue."""

    def __init__(self, runner: Runner, concurrency: int) -> None:
        self.runner, self.concurrency = runner, concurrency
        self.app = _celery_app(runner)
        self._consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        self._crashed = False

    def __enter__(self) -> Self:
        self.runner.sandbox.warm_up()
        self._consumer.start()
        threading.Thread(target=self._reconcile, name="reconciler", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.runner.stopping.set()
        state.should_stop = 0  # as Celery's own signal handler does; the value is an exit status
        # These tell peers of the released jobs. The embedded consumer waits twice more, and they cut both waits short.
        for _wait in range(2):
            self.runner.store.broker.wake()
        self._consumer.join(8)  # within the ten seconds that Docker allows
        if self._crashed:
            raise RuntimeError("the Celery worker stopped by itself; the log says why")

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

    def _reconcile(self) -> None:
        while not self.runner.stopping.is_set():
            try:
                reconcile(self.runner.store, idle_slots=self.concurrency - len(state.active_requests))
            except Exception as problem:
                log.warning("cannot reconcile: %s", problem)
            self.runner.stopping.wait(RECONCILE_SECONDS)
