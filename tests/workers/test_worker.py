"""A Celery worker in a process of its own, on Postgres and Redis."""

import json
import os
import signal
import sys
import tempfile
from contextlib import closing

import pytest

from tests.support.processes import ROOT, Daemon, eventually, is_alive
from tests.support.stores import enqueue, open_store, report_of


@pytest.fixture
def urls(stores, postgres, redis, tmp_path):
    return {"database_url": stores.migrated(postgres), "broker_url": redis.url, "blob_url": str(tmp_path / "blobs")}


@pytest.fixture
def store(urls, tmp_path):
    with closing(open_store(tmp_path, **urls)) as store:
        yield store


@pytest.fixture
def worker(urls, store, tmp_path):
    def start(**environment):
        line = [sys.executable, "-m", "tests.support.scripted", *urls.values()]
        return Daemon(*line, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)} | environment, start_new_session=True)

    return start


def childs_pid(folder):
    eventually((folder / "pid").exists)
    return (folder / "pid").read_text()


def test_messages_alone_start_jobs_side_by_side_and_spare_ones_do_nothing(store, worker, tmp_path):
    with worker(RECONCILE_SECONDS="600"):
        ids = [enqueue(store, f"write-pid {tmp_path}/{a}; wait-for {tmp_path}/{b}") for a, b in ("ab", "ba")]
        for _ in range(5):
            store.broker.wake()
        eventually(lambda: all(report_of(store, job_id) for job_id in ids))
    assert [(job.verdict, job.attempt) for job in map(store.queries.job, ids)] == [("passed", 1)] * 2


@pytest.mark.slow
def test_a_job_whose_message_was_lost_with_redis_still_runs(store, worker, redis):
    with worker():
        first = enqueue(store, "pass import")
        eventually(lambda: report_of(store, first))
        redis.stop()
        second = enqueue(store, "pass import")
        store.broker.wake()
        redis.start()
        assert eventually(lambda: report_of(store, second)).verdict == "passed"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
@pytest.mark.slow
def test_a_stopped_worker_hands_its_job_back_without_a_loss(store, worker, tmp_path, stop):
    job_id = enqueue(store, f"write-pid {tmp_path}/pid; sleep 600")
    with worker() as running:
        child = childs_pid(tmp_path)
        os.killpg(running.process.pid, stop)  # a terminal and systemd both signal the children too
        assert running.process.wait(10) == 0
    job = store.queries.job(job_id)
    assert (job.state, job.losses) == ("queued", 0)
    eventually(lambda: not is_alive(child), seconds=5)


def test_a_draining_worker_finishes_its_job_and_takes_no_other(store, worker, tmp_path):
    first = enqueue(store, f"write-pid {tmp_path}/pid; wait-for {tmp_path}/go")
    with worker(DRAIN_SECONDS="60") as running:
        childs_pid(tmp_path)
        running.process.terminate()
        eventually(lambda: "draining" in running.log)
        second = enqueue(store, "pass import")
        store.broker.wake()
        (tmp_path / "go").touch()
        assert running.process.wait(20) == 0
        lines = [json.loads(line) for line in running.log.splitlines()]
    assert (store.queries.job(first).verdict, store.queries.job(second).attempt) == ("passed", 0)
    told = [line["message"] for line in lines if line.get("job_id") == first]
    assert told == ["attempt 1 started", "attempt 1 ended: passed"]


@pytest.mark.slow
def test_a_killed_workers_child_dies_and_another_worker_takes_the_job(store, worker, tmp_path):
    job_id = enqueue(store, f"write-pid {tmp_path}/pid; wait-for {tmp_path}/go")
    with tempfile.TemporaryDirectory() as litter, worker(TMPDIR=litter) as doomed:
        child = childs_pid(tmp_path)
        doomed.process.kill()
        eventually(lambda: not is_alive(child), seconds=5)
    (tmp_path / "go").touch()
    with worker():
        assert eventually(lambda: report_of(store, job_id)).verdict == "passed"
    assert (store.queries.job(job_id).attempt, store.queries.job(job_id).losses) == (2, 1)


@pytest.mark.slow
def test_a_job_outlives_a_restart_of_postgres(store, worker, postgres, tmp_path):
    job_id = enqueue(store, f"write-pid {tmp_path}/pid; wait-for {tmp_path}/go; pass import")
    with worker() as running:
        childs_pid(tmp_path)
        postgres.stop()
        try:
            (tmp_path / "go").touch()
            eventually(lambda: "the database failed" in running.log)
        finally:
            postgres.start()
        assert eventually(lambda: report_of(store, job_id)).verdict == "passed"
