"""Running Alembic on a connection of ours, with no `alembic.ini`."""

from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from tilegate.store.database import Database
from tilegate.store.postgres import replies_within

FOLDER = Path(__file__).parent
LOCK_KEY = int.from_bytes(b"tilegate")


def upgrade(database: Database) -> None:
    """Bring the schema up to date in one transaction. Of two that run at once, the second waits and does nothing."""
    with replies_within(None), database.writer.begin() as connection:
        if connection.dialect.name == "postgresql":  # on SQLite, a writer's BEGIN is already the lock
            connection.execute(select(func.pg_advisory_xact_lock(LOCK_KEY)))
        command.upgrade(configured(connection), "head")


def is_current(database: Database) -> bool:
    with database.engine.connect() as connection:
        return MigrationContext.configure(connection).get_current_revision() == head()


@cache
def head() -> str | None:
    return ScriptDirectory(FOLDER).get_current_head()


def configured(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config
