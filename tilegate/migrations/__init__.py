"""Alembic migrations of the database. `python -m tilegate.migrations "what changed"` drafts the next one."""

from .runner import is_current, upgrade

__all__ = ["is_current", "upgrade"]
