"""Alembic runs this file for each command. `runner.py` supplies the connection, and owns the transaction."""

from alembic import context

from tilegate.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,  # SQLite can alter a table only by copying it
)
context.run_migrations()
