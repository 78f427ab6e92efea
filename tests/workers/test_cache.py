"""The cache that a project's workers share, with real children and the real compiler."""

from sqlalchemy import select, update

from tests.properties.test_cache import Case
from tests.support.stores import report_of, upload
from tilegate.store.cache import ROW_BYTES
from tilegate.store.jobs.request import JobOptions, JobRequest
from tilegate.store.jobs.state_machine import NewJob
from tilegate.store.tables import CacheRow
from tilegate.workers import compiler
from tilegate.workers.child import Caps
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox


def checked(store, project="default", **options):
    """Run a job on a worker of its own."""
    graph = upload(store, "model.onnx", Case().model().SerializeToString())
    request = JobRequest(graph=graph, options=JobOptions(project=project, probes=0, **options))
    job_id = store.jobs.submit(NewJob(request.model_dump_json(), project, "model")).id
    Runner(store, Sandbox(Caps(60, 2**31), compiler.PRELOAD), cache_bytes=2**20).run_queued()
    report = report_of(store, job_id)
    assert report.verdict == "passed", report.summary
    return report


def test_a_projects_workers_share_results_and_nobody_else_does(store):
    assert not checked(store).reuse_in_words
    assert "1 of 1 tile plans" in checked(store, seed=1).reuse_in_words
    assert not checked(store, "another", seed=2).reuse_in_words
    assert checked(store, seed=3, fresh=True).reused == {}
    with store.database.writing() as session:
        session.execute(update(CacheRow).values(content=b"damaged"))
    assert not checked(store, seed=4).reuse_in_words
    assert "1 of 1 tile plans" in checked(store, seed=5).reuse_in_words


def test_each_project_is_trimmed_to_what_it_used_last(store):
    store.cache.write("small", {"a": b"1"}, ())
    store.cache.write("large", dict.fromkeys("abc", b"1"), ())
    with store.database.writing() as session:
        session.execute(update(CacheRow).values(used=0))
    store.cache.write("large", {"d": b"1"}, ["b"])
    store.cache.trim(2 * (ROW_BYTES + 1))
    with store.database.reading() as session:
        left = sorted(session.execute(select(CacheRow.project, CacheRow.key)))
    assert left == [("large", "b"), ("large", "d"), ("small", "a")]
