"""The broker, which carries one message: "there may be work". Losing or doubling it is harmless."""

import logging
import threading
import time
from typing import Any

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport
from sqlalchemy import column, delete, table

from tilegate.store.settings import BadSetting

QUEUE = "tilegate"
WAKE_TASK = "tilegate.run_queued_jobs"
WAKE_SECONDS = 0.1  # the least time between two messages of `wake_soon`

log = logging.getLogger(__name__)

# The default is a second, and this transport takes it neither as an option nor from a subclass.
sql_transport.Transport.polling_interval = 0.05


class Broker:
    """A connection to Redis, or to the embedded broker."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("redis://", "rediss://", "sqla+sqlite://")):
            raise BadSetting("The broker URL must start with redis://, rediss:// or sqla+sqlite://.")
        self.url = url
        self.embedded = url.startswith("sqla+")
        # Left to its defaults, a publisher waits without end for a Redis that has gone silent.
        timeouts = {} if self.embedded else {"socket_timeout": 1, "socket_connect_timeout": 1}
        self._publisher = self._app(broker_transport_options={"max_retries": 0, **timeouts})
        self._wanted = threading.Event()
        self._closed = False
        self._waker: threading.Thread | None = None

    def consumer(self) -> Celery:
        """Make a Celery app to run a worker with."""
        return self._app(
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            # A busy worker must leave messages to idle ones. The embedded worker has no peers, and takes them all.
            worker_disable_prefetch=not self.embedded,
            worker_prefetch_multiplier=0 if self.embedded else 1,
        )

    def wake(self) -> None:
        """Tell one worker to look for jobs. Never raises: the reconciler makes up for a message that is not sent."""
        try:
            self._publisher.send_task(WAKE_TASK, retry=False)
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
        with self._publisher.connection_for_write() as connection:
            connection.default_channel.queue_declare(QUEUE)

    def sweep(self) -> None:
        """Delete delivered messages, which the embedded broker would keep for ever."""
        if self.embedded:
            messages = table("kombu_message", column("visible"))
            with self._publisher.connection_for_write() as connection, connection.default_channel.session as session:
                session.execute(delete(messages).where(messages.c.visible.is_(False)))
                session.commit()

    def close(self) -> None:
        self._closed = True
        self._wanted.set()
        self._publisher.close()

    def _wake_when_wanted(self) -> None:
        while self._wanted.wait() and not self._closed:
            self._wanted.clear()
            self.wake()
            time.sleep(WAKE_SECONDS)

    def _app(self, **settings: Any) -> Celery:
        app = Celery("tilegate", broker=self.url, set_as_current=False)
        # Late acknowledgement stays off. Leases recover jobs, and unlike redelivery they count the attempts.
        app.conf.update(task_default_queue=QUEUE, task_ignore_result=True, **settings)
        return app
