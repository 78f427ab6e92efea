"""Each project's cache of results, which all workers share."""

from collections.abc import Collection, Mapping

from sqlalchemy import delete, func, select, update

from tilegate.store.database import Clock, Database, upsert
from tilegate.store.postgres import replies_within
from tilegate.store.tables import CacheRow

ROW_BYTES = 300  # that an entry takes beside its content, with its indexes
CHUNK = 200  # entries to a transaction, so that no worker waits long for a lock


class SharedCache:
    def __init__(self, database: Database) -> None:
        self.database = database

    def read(self, project: str, key: str) -> bytes | None:
        with self.database.reading() as session:
            return session.scalar(select(CacheRow.content).filter_by(project=project, key=key))

    def write(self, project: str, new: Mapping[str, bytes], used: Collection[str]) -> None:
        """Keep new entries, and note that others were of use. Rows are taken in order, so that no two writers cross."""
        for keys in _in_chunks(new):
            rows = [{"key": key, "size": len(new[key]) + ROW_BYTES, "content": new[key]} for key in keys]
            with self.database.writing() as session:
                insert = upsert(session, CacheRow).values(project=project, used=Clock())
                anew = {name: insert.excluded[name] for name in ("used", "size", "content")}  # the old was damaged
                statement = insert.on_conflict_do_update(index_elements=["project", "key"], set_=anew)
                session.connection().execute(statement, rows)
        for keys in _in_chunks(used):
            with self.database.writing() as session:
                free = select(CacheRow.key).where(CacheRow.project == project, CacheRow.key.in_(keys))
                chosen = CacheRow.key.in_(free.with_for_update(skip_locked=True))
                session.execute(update(CacheRow).where(CacheRow.project == project, chosen).values(used=Clock()))

    def trim(self, most_bytes: int) -> None:
        """Bring each project within its limit, by removing what was used longest ago."""
        large = select(CacheRow.project).group_by(CacheRow.project).having(func.sum(CacheRow.size) > most_bytes)
        with replies_within(None):
            with self.database.reading() as session:
                projects = list(session.scalars(large))
            for project in projects:
                self._trim(project, most_bytes)

    def _trim(self, project: str, most_bytes: int) -> None:
        total = func.sum(CacheRow.size).over(order_by=(CacheRow.used.desc(), CacheRow.key)).label("total")
        newest_first = select(CacheRow.key, total).filter_by(project=project).subquery()
        with self.database.reading() as session:
            spare = list(session.scalars(select(newest_first.c.key).where(newest_first.c.total > most_bytes)))
        for keys in _in_chunks(spare):
            with self.database.writing() as session:
                session.execute(delete(CacheRow).where(CacheRow.project == project, CacheRow.key.in_(keys)))


def _in_chunks(keys: Collection[str]) -> list[list[str]]:
    ordered = sorted(keys)
    return [ordered[start : start + CHUNK] for start in range(0, len(ordered), CHUNK)]
