"""Which workers are alive, for people to see. Scheduling never looks at it."""

from sqlalchemy import delete, select

from tilegate.store.database import Clock, Database, upsert
from tilegate.store.tables import WorkerRow

SILENT_SECONDS = 15.0


class WorkerRegistry:
    """The workers that have announced themselves lately."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def announce(self, name: str, slots: int) -> None:
        with self.database.writing() as session:
            row = upsert(session, WorkerRow).values(name=name, slots=slots, seen=Clock())
            session.execute(row.on_conflict_do_update(index_elements=["name"], set_={"slots": slots, "seen": Clock()}))
            session.execute(delete(WorkerRow).where(WorkerRow.seen < Clock() - SILENT_SECONDS, WorkerRow.name != name))

    def alive(self) -> dict[str, int]:
        """List the live workers, with how many jobs each can run at once. One that is draining has no slots."""
        heard = select(WorkerRow).where(WorkerRow.seen >= Clock() - SILENT_SECONDS).order_by(WorkerRow.name)
        with self.database.reading() as session:
            return {row.name: row.slots for row in session.scalars(heard)}
