"""The broker, which carries one message: "there may be work". Losing or doubling it is harmless."""

import logging
import threading
import time

from tilegate.store.celery_app import Publisher
from tilegate.store.settings import BadSetting

WAKE_SECONDS = 0.1  # the least time between two messages of `wake_soon`

log = logging.getLogger(__name__)


class Broker:
    """A connection to Redis, or to the embedded broker."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://", "sqla+sqlite://")):
            raise BadSetting("The broker URL must start with redis://, rediss:// or sqla+sqlite://.")
        self.url = url
        self._publisher = Publisher(url)
        self._wanted = threading.Event()
        self._closed = False
        self._waker: threading.Thread | None = None

    def wake(self) -> None:
        """Tell one worker to look for jobs. Never raises: the reconciler makes up for a message that is not sent."""
        try:
            self._publisher.send()
        except Exception as problem:
            log.warning("cannot wake a worker: %s", problem)

    def wake_soon(self) -> None:
        """Wake a worker, without waiting.

        A burst of calls makes few messages: a worker that finds more wakes the next.
        """
        self._wanted.set()
        if self._waker is None:
            self._waker = threading.Thread(target=self._wake_when_wanted, name="waker", daemon=True)
            self._waker.start()

    def ping(self) -> None:
        """Raise unless the broker answers. Also creates the queue, which two first users would race to do."""
        self._publisher.declare_queue()

    def sweep(self) -> None:
        """Delete delivered messages, which the embedded broker would keep for ever."""
        self._publisher.delete_delivered()

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        self._publisher.close()

    def _wake_when_wanted(self) -> None:
        while self._wanted.wait() and not self._closed:
            self._wanted.clear()
            self.wake()
            time.sleep(WAKE_SECONDS)
