"""All that configures or bends Celery and kombu. No other module imports them.

Some of this leans on their internals, so `pyproject.toml` bounds their versions. Read it again before raising those.
"""

import os
import ssl
from collections.abc import Callable
from typing import Any

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport
from kombu.utils.url import parse_url
from sqlalchemy import column, delete, table

from tilegate.store.settings import BadSetting

QUEUE = "tilegate"
WAKE_TASK = "tilegate.run_queued_jobs"

# The default is a second, and this transport takes it neither as an option nor from a subclass.
sql_transport.Transport.polling_interval = 0.05


class Publisher:
    """The sending side of a broker. Its methods raise if the broker does not answer within a second or so."""

    def __init__(self, url: str) -> None:
        self._is_embedded = _is_embedded(url)
        # Left to its defaults, a publisher waits without end for a Redis that has gone silent.
        timeouts = {} if self._is_embedded else {"socket_timeout": 1, "socket_connect_timeout": 1}
        self._app = _app(url, broker_transport_options={"max_retries": 0, **timeouts})

    def send(self) -> None:
        self._app.send_task(WAKE_TASK, retry=False)

    def declare_queue(self) -> None:
        with self._app.connection_for_write() as connection:
            connection.default_channel.queue_declare(QUEUE)

    def delete_delivered(self) -> None:
        """Delete delivered messages, which the embedded broker would keep for ever."""
        if self._is_embedded:
            messages = table("kombu_message", column("visible"))
            with self._app.connection_for_write() as connection, connection.default_channel.session as session:
                session.execute(delete(messages).where(messages.c.visible.is_(False)))
                session.commit()

    def close(self) -> None:
        self._app.close()


class Consumer:
    """The receiving side, which calls `on_message` for each message. A process can run only one."""

    def __init__(self, url: str, on_message: Callable[[], None]) -> None:
        def run_queued_jobs() -> None:  # Celery takes only a plain function
            on_message()

        self.app = _app(
            url,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            # A busy worker must leave messages to idle ones. The embedded worker has no peers, and takes them all.
            worker_disable_prefetch=not _is_embedded(url),
            worker_prefetch_multiplier=0 if _is_embedded(url) else 1,
        )
        self.app.task(run_queued_jobs, name=WAKE_TASK, shared=False, lazy=False)

    def run(self, concurrency: int) -> None:
        """Take messages until `stop` is called."""
        self.app.set_default()  # where the threads of the pool look the task up
        # Threads, because a slot only waits for its sandbox, and a prefork child may not have children.
        # The bare controller, because Celery's `Worker` takes over the process's signals, logging and output.
        controller = self.app.WorkController(
            pool_cls="threads",
            concurrency=concurrency,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        # Celery's loop sleeps until its next timer, a second or more, before it sees a freed slot.
        controller.timer.call_repeatedly(0.05, lambda: None)
        controller.start()

    def stop(self) -> None:
        """Ask `run` to return, which it does when it next wakes."""
        from celery.worker import state  # the API has no use for the worker's many modules

        state.should_stop = 0  # as Celery's own signal handler does; the value is an exit status


def _is_embedded(url: str) -> bool:
    return url.startswith("sqla+")


def _app(url: str, **settings: Any) -> Celery:
    _forget_celerys_variables()
    app = Celery("tilegate", broker=url, set_as_current=False)
    # Late acknowledgement stays off. Leases recover jobs, and unlike redelivery they count the attempts.
    app.conf.update(task_default_queue=QUEUE, task_ignore_result=True, broker_use_ssl=_tls(url), **settings)
    return app


def _forget_celerys_variables() -> None:
    """Remove what was set for some other Celery on this machine.

    `CELERY_BROKER_URL` and its kin outrank every setting, and Celery reads them again at each connection.
    """
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        os.environ.pop(name, None)


def _tls(url: str) -> dict[str, Any] | bool:
    """Give the TLS settings for a URL with no `ssl_*` parameter, for which kombu would verify nothing.

    With any such parameter, kombu passes on only those, and the Redis client verifies unless they say otherwise.
    """
    if _is_embedded(url):
        return False
    try:
        parse_url(url)
    except (KeyError, ValueError):
        raise BadSetting("The broker URL has a bad port, or ssl_cert_reqs is not required, optional or none.") from None
    return url.startswith("rediss://") and {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
