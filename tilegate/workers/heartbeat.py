"""Keeping a lease alive."""

import logging
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, Self, TypeVar

from sqlalchemy.exc import OperationalError, SQLAlchemyError

from tilegate.store.jobs.state_machine import Jobs, Lease, LeaseLost

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 0.25

log = logging.getLogger(__name__)


class Heartbeat:
    """A thread that renews a lease, since copying a large upload can take longer than the lease lasts."""

    def __init__(self, jobs: Jobs, lease: Lease) -> None:
        self.jobs, self.lease = jobs, lease
        self._good_until = time.monotonic() + jobs.lease_seconds
        self._done = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    @property
    def lapsed(self) -> bool:
        """Whether another worker may have the job by now."""
        return time.monotonic() > self._good_until

    def with_retries(self, write: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Ride out a restart of the database. Repeating a write is safe: each one is fenced by the lease."""
        give_up = time.monotonic() + self.jobs.lease_seconds
        while True:
            try:
                return write(*args, **kwargs)
            except OperationalError:
                if self.lapsed or time.monotonic() > give_up:
                    raise
                time.sleep(RETRY_SECONDS)

    def _beat(self) -> None:
        while not self._done.wait(self.jobs.lease_seconds / 4):
            asked = time.monotonic()
            try:
                self.jobs.renew(self.lease)
                self._good_until = asked + self.jobs.lease_seconds
            except LeaseLost:
                self._good_until = 0
                return
            except SQLAlchemyError as problem:
                log.warning("cannot renew the lease: %s", problem, extra={"job_id": self.lease.job_id})
