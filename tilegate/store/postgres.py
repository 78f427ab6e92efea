"""Connections to Postgres that notice when it has stopped answering, and that work through a pooler.

Nothing is kept on a server's session, neither a setting nor a prepared statement, since PgBouncer in transaction mode
gives each transaction another.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import InvalidatePoolError

T = TypeVar("T")

# Defaults that a URL's own parameters override. Without them, each end waits for hours on a peer that has vanished.
PARAMETERS = {"connect_timeout": "5", "keepalives_idle": "5", "keepalives_interval": "2", "tcp_user_timeout": "15000"}
# A frozen server's kernel still answers TCP, so only a deadline on each reply can tell.
PING_SECONDS, STATEMENT_SECONDS = 2.0, 20.0
POOL_SECONDS = 10.0
RESPITE_SECONDS = 2.0  # after a server has let a connection time out, before the next is tried
# Frees the rows that a lost worker had locked, unless the operator has set a limit.
LIMIT_IDLING = (
    "SELECT set_config('idle_in_transaction_session_timeout', '60s', true) "
    "WHERE current_setting('idle_in_transaction_session_timeout') = '0'"
)

_deadline: ContextVar[float | None] = ContextVar("deadline", default=STATEMENT_SECONDS)


@contextmanager
def replies_within(seconds: float | None) -> Iterator[None]:
    """Change how long Postgres has for each reply. None suits work that grows with the whole database."""
    token = _deadline.set(seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def postgres_engine(address: URL) -> Engine:
    address = address.set(drivername="postgresql+psycopg", query={**PARAMETERS, **address.query})
    engine = create_engine(address, pool_timeout=POOL_SECONDS)
    event.listen(engine, "do_connect", _Connector().connect)
    event.listen(engine, "checkout", _ping)
    event.listen(engine, "begin", _begin)
    return engine


class _ImpatientConnection(psycopg.Connection[Any]):
    """A connection that closes itself when a reply is overdue."""

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        seconds = _deadline.get() if timeout is None else timeout
        try:
            return super().wait(gen, interval, seconds)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.errors.ConnectionTimeout(f"the server gave no reply in {seconds:g} s") from None

    def ping(self, seconds: float | None) -> None:
        self.autocommit = True
        with replies_within(seconds):
            self.execute(";")
        self.autocommit = False


class _Connector:
    """A circuit breaker. While the server is silent, one caller at a time waits for it, and the others fail at once."""

    def __init__(self) -> None:
        self._next_try: float | None = None  # None while the server answers

    def connect(self, _dialect: object, _record: object, args: list[Any], params: dict[str, Any]) -> object:
        if self._next_try is not None:
            if time.monotonic() < self._next_try:
                raise psycopg.OperationalError("the server has stopped answering")
            self._next_try = float("inf")
        is_silent = False
        try:
            connection = _ImpatientConnection.connect(*args, **params, prepare_threshold=None)
            connection.ping(float(params["connect_timeout"]) or None)  # a pooler answers for a frozen server
        except psycopg.errors.ConnectionTimeout:
            is_silent = True
            raise
        finally:
            self._next_try = time.monotonic() + RESPITE_SECONDS if is_silent else None
        return connection


def _ping(connection: Any, *_: object) -> None:
    """Check a connection as it leaves the pool. If one has failed, the others have too."""
    try:
        connection.ping(PING_SECONDS)
    except psycopg.Error as problem:
        raise InvalidatePoolError(str(problem)) from problem


def _begin(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql(LIMIT_IDLING)
