"""The front page."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from fastapi import Response

from tilegate.store.dashboard_queries import MAX_TALLIED
from tilegate.store.devices.queries import LabQueries
from tilegate.store.filters import JobFilter

from .page_helpers import Choice, Visitor, page_router

router = page_router()

MAX_WORKING = 100

SpanName = Literal["hour", "day", "week", "month"]


class Span(NamedTuple):
    """A stretch of time that the front page can show, in equal steps."""

    step: timedelta
    steps: int
    clock: str  # how to write a time on its axis


SPANS: dict[SpanName, Span] = {
    "hour": Span(timedelta(minutes=2), 30, "%H:%M"),
    "day": Span(timedelta(hours=1), 24, "%H:%M"),
    "week": Span(timedelta(hours=6), 28, "%a %H:%M"),
    "month": Span(timedelta(days=1), 30, "%d %b"),
}


@router.get("/")
def overview_page(visit: Visitor, project: Choice = None, span: SpanName | None = None) -> Response:
    store, queries, scope, now = visit.store, visit.queries, visit.scope(project), datetime.now(UTC)
    chosen = span or _covering(queries.first_submitted(scope), now)
    starts = _starts(SPANS[chosen], now)
    outlook = queries.outlook(starts[0], scope)
    recent = store.queries.jobs(JobFilter(), scope, 6).items
    return visit.page(
        "overview",
        project=project,
        projects=queries.projects(visit.who.projects),
        span=chosen,
        spans=SPANS,
        tallies=queries.tallies(starts, scope),
        most_tallied=MAX_TALLIED,
        load=store.queries.load(scope),
        workers=store.workers.alive(),
        working=queries.working(scope, MAX_WORKING),
        devices=LabQueries(store.database).devices(scope),
        outlook=outlook,
        recent=recent,
        injected=queries.injected([*(each.job.job_id for each in outlook.breakages), *(job.id for job in recent)]),
    )


def _covering(first: datetime | None, now: datetime) -> SpanName:
    """Choose a week, unless the service is younger than a shorter span."""
    age = now - (first or now)
    if age < timedelta(minutes=55):
        return "hour"
    return "day" if age < timedelta(hours=23) else "week"


def _starts(span: Span, now: datetime) -> list[datetime]:
    last = now - (now - datetime(1970, 1, 1, tzinfo=UTC)) % span.step
    return [last - span.step * k for k in reversed(range(span.steps))]
