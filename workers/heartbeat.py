"""Keeping a lease alive."""

import logging
import threading
import time
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from tilegate.store.jobs import Jobs, Lease, LeaseLost

log = logging.getLogger(__name__)


class Heartbeat:
    """Renews a lease from a thread of its own, since copying a large upload can take longer than the lease."""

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
                log.warning("job %s: cannot renew the lease: %s", self.lease.job_id, problem)
