import subprocess
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from tests.support.processes import TILEGATE
from tilegate import migrations
from tilegate.store.database import Database
from tilegate.store.tables import metadata


def constraints(connection):
    """What Alembic's comparison leaves out."""
    inspector = inspect(connection)
    return {
        table: (inspector.get_check_constraints(table), inspector.get_pk_constraint(table)) for table in metadata.tables
    }


def test_the_migrations_build_exactly_the_models(store):
    with store.database.writer.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        migrated = constraints(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == constraints(connection)


@pytest.mark.slow
def test_two_migrations_at_once_both_succeed(database_url):
    line = [TILEGATE, "migrate", "--database-url", database_url]
    both = [subprocess.Popen(line) for _ in range(2)]
    assert [process.wait(60) for process in both] == [0, 0]
    with closing(Database(database_url)) as database:
        assert migrations.is_current(database)
