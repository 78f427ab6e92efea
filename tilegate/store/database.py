"""Connections to Postgres or SQLite, made to behave alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Double, create_engine, event, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.functions import FunctionElement

from tilegate.store.postgres import postgres_engine
from tilegate.store.tables import Job

# Postgres's codes for what is an outage to us, though drivers class it as a fault of the statement.
READ_ONLY, IDLED_TOO_LONG = "25006", "25P03"
NO_TABLE, NO_COLUMN = "42P01", "42703"
NOT_MIGRATED = "The database's schema is not this version's. Run `tilegate migrate`."


class NotMigrated(OperationalError):
    """The database lacks a table or a column."""


class ReadOnly(OperationalError):
    """The database takes no writes, as a standby or a demoted primary does not."""


class Clock(FunctionElement[float]):
    """Seconds since the epoch by the database's clock, the only one that all workers share."""

    type = Double()
    inherit_cache = True


@compiles(Clock, "postgresql")
def _postgres_clock(*_: Any, **__: Any) -> str:
    return "extract(epoch FROM clock_timestamp())"


@compiles(Clock, "sqlite")
def _sqlite_clock(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


class Database:
    """A pool of connections, which gives out sessions for reading or for writing."""

    def __init__(self, url: str) -> None:
        address = make_url(url)
        if address.get_backend_name() == "sqlite":
            self.engine = create_engine(address, connect_args={"timeout": 30})
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            self.engine = postgres_engine(address)
        event.listen(self.engine, "handle_error", _as_outage)
        self.writer = self.engine.execution_options(writes=True)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Open one transaction, committed when the block ends."""
        with Session(self.writer, expire_on_commit=False) as session, session.begin():
            yield session

    def ping(self) -> None:
        """Raise `OperationalError` unless the database answers, and takes writes."""
        with self.reading() as session:
            # This lock is refused in a read-only transaction. SQLite leaves it out, and so waits for no writer.
            session.execute(select(Job.id).limit(0).with_for_update())

    def close(self) -> None:
        self.engine.dispose()


def _as_outage(context: ExceptionContext) -> OperationalError | None:
    """Turn each failure that an operator has to mend into an `OperationalError`, which is all that callers look for."""
    problem = context.original_exception
    code = getattr(problem, "sqlstate", None)
    if code in (NO_TABLE, NO_COLUMN) or str(problem).startswith(("no such table", "no such column")):  # SQLite's words
        return NotMigrated(context.statement, None, problem)
    if code in (READ_ONLY, IDLED_TOO_LONG):
        context.is_disconnect = True  # after a failover, a new connection may reach the new primary
        return (ReadOnly if code == READ_ONLY else OperationalError)(context.statement, None, problem)
    return None


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # `_begin_sqlite` opens transactions instead of the driver
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA foreign_keys = ON")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads and then writes fails at once if another wrote in between, so writers lock first.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def upsert(session: Session, table: type[Any]) -> postgresql.Insert | sqlite.Insert:
    """Make an INSERT that takes `on_conflict_…`, which SQLAlchemy has only by dialect."""
    return postgresql.insert(table) if is_postgres(session) else sqlite.insert(table)


def is_postgres(session: Session) -> bool:
    return session.get_bind().dialect.name == "postgresql"


def storable(text: str) -> str:
    """Escape what a text column refuses: NUL, and surrogates that have no pair."""
    return text.replace("\0", "\\x00").encode("utf-8", "backslashreplace").decode()
