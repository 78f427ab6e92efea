"""Every table, for migrations."""

from tilegate.store import farm_tables, history_tables, lab_tables, tables

__all__ = ["farm_tables", "history_tables", "lab_tables", "metadata"]

metadata = tables.Base.metadata
