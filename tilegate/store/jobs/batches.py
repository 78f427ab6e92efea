"""Batches: jobs that were sent together, and have one verdict once all have ended."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from tilegate.report import EXIT_CODES, Verdict
from tilegate.report.fuzzing import Tally
from tilegate.store import webhooks
from tilegate.store.database import Database, storable
from tilegate.store.filters import Filter, among, newest_first
from tilegate.store.tables import BatchRow, CampaignRow, Job
from tilegate.store.tokens import Projects
from tilegate.store.views import Batch, Page, shown


class Batches:
    """The reads of batches."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get(self, batch_id: str) -> Batch | None:
        with self.database.reading() as session:
            row = session.get(BatchRow, storable(batch_id))
            return describe(session, [row])[0] if row else None

    def find(self, wanted: Filter, projects: Projects, limit: int, cursor: str | None = None) -> Page[Batch]:
        """List the batches that match, newest first."""
        row = BatchRow
        query = select(row).where(*wanted.span_of(row), among(row.project, projects))
        with self.database.reading() as session:
            query = query.where(*wanted.labels_of(row, session, projects))
            return newest_first(session, query, row, describe, limit, cursor)

    def open_jobs(self, batch_id: str) -> list[str]:
        """List a batch's jobs that have not ended.

        The last to run comes first, so that cancelling them in turn does not chase the workers.
        """
        jobs = select(Job.id).where(Job.batch_id == batch_id, Job.finished.is_(None)).order_by(Job.created.desc())
        with self.database.reading() as session:
            return list(session.scalars(jobs))


def worst(verdicts: Iterable[Verdict | None]) -> Verdict:
    """Pick the worst verdict, as `tilegate submit` ranks them. A job that ended without one is never green."""
    known: list[Verdict] = [verdict or "error" for verdict in verdicts]
    return max(known, key=EXIT_CODES.__getitem__, default="error")


def one_ended(session: Session, batch_id: str) -> None:
    """Count a job off its batch, and finish the batch with the last.

    The row's lock lines up jobs that end at once, so exactly one of them is the last, and it sees the others.
    """
    count_down = update(BatchRow).where(BatchRow.id == batch_id).values(remaining=BatchRow.remaining - 1)
    batch = session.scalar(count_down.returning(BatchRow), execution_options={"populate_existing": True})
    if batch and batch.remaining == 0:
        verdicts = session.execute(select(Job.verdict).where(Job.batch_id == batch_id).distinct())
        verdict, campaign = worst(row.verdict for row in verdicts), session.get(CampaignRow, batch_id)
        batch.finished, batch.verdict = datetime.now(UTC), _of_campaign(campaign, verdict) if campaign else verdict
        webhooks.announce(session, describe(session, [batch])[0])


def _of_campaign(campaign: CampaignRow, worst_share: Verdict) -> Verdict:
    """Judge all of a campaign's graphs together. Unless one has failed, any left unchecked means no answer."""
    tally = Tally.model_validate_json(campaign.tally)
    if tally.verdict == "failed" or tally.graphs >= json.loads(campaign.spec)["graphs"]:
        return tally.verdict
    return "rejected" if worst_share == "rejected" and not tally.graphs else "error"


def describe(session: Session, rows: Sequence[BatchRow]) -> list[Batch]:
    group = (Job.batch_id, Job.state, Job.verdict)
    tally = select(*group, func.count()).where(Job.batch_id.in_([row.id for row in rows])).group_by(*group)
    counts: dict[str | None, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for batch_id, state, verdict, count in session.execute(tally):
        counts[batch_id][verdict or shown(state)] += count
    return [Batch(**vars(row), state="done" if row.finished else "running", counts=counts[row.id]) for row in rows]
