"""The front page."""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from fastapi import Response

from tilegate.store.dashboard_queries import MAX_TALLIED, Streak
from tilegate.store.devices.queries import LabQueries
from tilegate.store.filters import JobFilter
from tilegate.store.history.models import Cause
from tilegate.store.history.questions import CauseFilter
from tilegate.store.tokens import Projects

from .page_helpers import Choice, Visit, Visitor, page_router

router = page_router()

MAX_CAUSES = 8
MAX_BRANCHES = 3
COMMITS = 8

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


class Breakage(NamedTuple):
    """A group of failures, and whether it is new, known or mended."""

    cause: Cause
    streak: Streak  # of the model that showed it last
    standing: Literal["new", "known", "mended"]


@router.get("/")
def overview_page(visit: Visitor, project: Choice = None, span: SpanName | None = None) -> Response:
    store, queries, scope, now = visit.store, visit.queries, visit.scope(project), datetime.now(UTC)
    chosen = span or _covering(queries.first_submitted(scope), now)
    starts = _starts(SPANS[chosen], now)
    breakages, more = _breakages(visit, scope, starts[0])
    branches = queries.branches(scope, MAX_BRANCHES)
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
        working=queries.working(scope, 12),
        devices=LabQueries(store.database).devices(scope),
        breakages=breakages,
        more_breakages=more,
        builds=[(branch, queries.latest_builds(branch, COMMITS)) for branch in branches],
        recent=recent,
        injected=queries.injected([*(each.cause.last.job_id for each in breakages), *(job.id for job in recent)]),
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


def _breakages(visit: Visit, scope: Projects, since: datetime) -> tuple[list[Breakage], bool]:
    """List the groups of failures in a span, and say whether there are more.

    Causes first seen in the span must not be crowded out by old ones that recur, so they are asked for apart.
    """
    filters = CauseFilter(new_since=since), CauseFilter(since=since)
    found = {
        cause.id: cause for each in filters for cause in visit.store.history.causes(each, scope, MAX_CAUSES + 1).items
    }
    breakages = [_judged(visit, cause, since) for cause in list(found.values())[:MAX_CAUSES]]
    breakages.sort(key=lambda each: ("new", "known", "mended").index(each.standing))
    return breakages, len(found) > MAX_CAUSES


def _judged(visit: Visit, cause: Cause, since: datetime) -> Breakage:
    streak = visit.queries.streak(cause.project, (cause.last.name, cause.last.target), cause.last.branch)
    if streak.last_passed and not streak.failing:
        return Breakage(cause, streak, "mended")
    began = streak.first_failed.created if streak.first_failed else cause.first_seen
    return Breakage(cause, streak, "new" if max(began, cause.first_seen) >= since else "known")
