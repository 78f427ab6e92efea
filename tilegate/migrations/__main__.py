"""Draft a migration from the difference between the existing ones and `tilegate.store.tables`."""

import sys

from alembic import command

from tilegate.store.database import Database

from .runner import configured, head, upgrade

database = Database("sqlite://")
upgrade(database)
with database.writer.begin() as connection:
    number = int(head() or 0) + 1
    command.revision(configured(connection), " ".join(sys.argv[1:]), autogenerate=True, rev_id=f"{number:04}")
