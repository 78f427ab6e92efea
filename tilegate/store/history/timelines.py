"""One model's answers over commits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from tilegate.store.history import pairing, results
from tilegate.store.history.builds import Built
from tilegate.store.history.results import DONE, NEWEST_FIRST, Entry, Model, key_of
from tilegate.store.tables import BuildRow, ResultRow

MAX_STAND_IN_AGE = 20  # commits at which the model ran


class Point(NamedTuple):
    """A model's jobs that count at one commit. A job with no commit is a point of its own."""

    commit: str | None
    entries: list[Entry]
    abandoned: bool

    @property
    def answers(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.answered]

    @property
    def sound(self) -> bool:
        """Whether the model is known to pass here."""
        return all(entry.sound for entry in self.entries) and not all(entry.bisects for entry in self.entries)

    @property
    def failures(self) -> list[Entry]:
        return [entry for entry in self.answers if not entry.sound]


def points(
    session: Session, project: str, model: Model, *where: ColumnElement[bool], expected: int = 10
) -> Iterator[Point]:
    """Yield a model's points, newest first. `expected` is how many the caller is likely to take."""
    query = DONE.where(ResultRow.model == key_of(project, *model), *where).order_by(*NEWEST_FIRST)
    page, size = query, expected + 2
    while len(found := results.read(session, page.limit(size))) == size:
        last = found[-1].rank  # the page may end in the middle of this commit, so the next begins with it
        yield from _grouped(session, project, [entry for entry in found if entry.rank != last])
        page, size = query.where(ResultRow.rank <= last), 4 * size
    yield from _grouped(session, project, found)


def stand_ins(session: Session, baseline: Built, jobs: Sequence[Entry]) -> dict[str, Entry]:
    """Find, for each of a model's jobs, the last answer of the same sizes that a branch gave before a build."""
    earlier = (
        ResultRow.branch == baseline.branch,
        ResultRow.rank <= baseline.rank,
        ResultRow.commit != baseline.commit,
    )
    found: dict[str, Entry] = {}
    for point in islice(points(session, baseline.project, jobs[0].model, *earlier, expected=2), MAX_STAND_IN_AGE):
        for old, job in pairing.pairs([] if point.abandoned else point.entries, jobs):
            if old and job and old.answered and old.request.options.dims == job.request.options.dims:
                found.setdefault(job.job_id, old)
        if len(found) == len(jobs):
            break
    return found


def since_last_pass(newest_first: Iterable[Point]) -> tuple[list[Point], list[Point], Point | None]:
    """Give the points that fail since the last that passed, those before them that say nothing, and that last one."""
    failing: list[Point] = []
    silent: list[Point] = []
    for point in newest_first:
        if point.sound:
            return failing, silent, point
        if point.failures:
            failing.append(point)
            silent.clear()
        else:
            silent.append(point)
    return failing, silent, None


def run_of(fault: str | None, newest_first: Iterable[Point]) -> tuple[list[Entry], Point | None]:
    """List a job with this fault at each point, back to the first that answers otherwise. Return that point too."""
    run = []
    for point in newest_first:
        if job := next((each for each in point.failures if each.fault == fault), None):
            run.append(job)
        elif all(each.answered and not each.bisects for each in point.entries):
            return run, point
    return run, None


def _grouped(session: Session, project: str, entries: Iterable[Entry]) -> Iterator[Point]:
    groups: dict[tuple[str | None, str | None], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.commit, None if entry.commit else entry.job_id].append(entry)
    left = set()
    if commits := [commit for commit, _ in groups if commit]:
        builds = select(BuildRow.branch, BuildRow.commit).where(BuildRow.project == project, BuildRow.abandoned)
        left = {tuple(row) for row in session.connection().execute(builds.where(BuildRow.commit.in_(commits)))}
    for (commit, _), jobs in groups.items():
        if counted := results.counted(jobs, answers_stand=True):
            yield Point(commit, counted, all((job.branch, commit) in left for job in jobs))
