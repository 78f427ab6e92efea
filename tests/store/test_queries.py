from datetime import UTC, datetime, timedelta, timezone

from sqlalchemy import update

from tests.support.stores import PASSED
from tilegate.report import Blame, Report
from tilegate.store.filters import JobFilter
from tilegate.store.jobs.state_machine import NewJob
from tilegate.store.tables import Job

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def add(store, created=NOON, report=PASSED, **labels):
    job = store.jobs.submit(NewJob("{}", **{"project": "p", "name": "model"} | labels))
    store.jobs.finish(store.jobs.claim("worker")[0], report)
    with store.database.writing() as session:
        session.execute(update(Job).where(Job.id == job.id).values(created=created))
    return job.id


def found(store, **wanted):
    return [job.id for job in store.queries.jobs(JobFilter(**wanted), None, limit=100).items]


def test_each_filter_matches_exactly(store):
    add(store, name="anything", branch="main", commit="c0")
    labels = {"project": "q", "name": "%_'\\ 模型", "branch": "Main", "commit": "c1"}
    job_id = add(store, report=Report(verdict="failed", summary="", blame=Blame(pass_="tile", rule="fits")), **labels)
    for key, value in (labels | {"verdict": "failed", "pass": "tile", "rule": "fits"}).items():
        assert found(store, **{key: value}) == [job_id], key
    assert found(store, project="q", branch="main") == []


def test_since_is_inclusive_until_is_not_and_offsets_count(store):
    before, noon = add(store, NOON - timedelta(microseconds=1)), add(store, NOON)
    for time in (NOON, NOON.astimezone(timezone(timedelta(hours=8))), NOON.replace(tzinfo=None)):
        assert (found(store, since=time), found(store, until=time)) == ([noon], [before])


def test_pages_neither_skip_nor_repeat_when_times_tie_and_jobs_arrive(store):
    for k in range(6):
        add(store, NOON + timedelta(seconds=k // 3))
    wanted, seen, cursor = found(store), [], None
    for _ in range(3):
        page = store.queries.jobs(JobFilter(), None, 2, cursor)
        seen += [job.id for job in page.items]
        cursor = page.next
        add(store, NOON + timedelta(hours=1))
    assert (seen, cursor) == (wanted, None)
