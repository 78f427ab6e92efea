from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.stores import PASSED, batch_of, failed, finish_next, request_for
from tilegate.store.jobs.admission import QueueFull
from tilegate.store.jobs.state_machine import KeyReused


def test_a_batch_has_the_worst_verdict_once_its_last_job_ends(store):
    batch_id = batch_of(store, "a", "b").id
    finish_next(store, failed())
    batch = store.batches.get(batch_id)
    assert (batch.state, batch.verdict, batch.counts) == ("running", None, {"failed": 1, "queued": 1})
    finish_next(store)
    assert (store.batches.get(batch_id).state, store.batches.get(batch_id).verdict) == ("done", "failed")


def test_a_batch_with_a_cancelled_job_is_not_green(store):
    batch_id = batch_of(store, "a", "b").id
    finish_next(store)
    store.jobs.cancel(*store.batches.open_jobs(batch_id))
    assert store.batches.get(batch_id).verdict == "error"


def test_jobs_that_end_at_once_finish_their_batch_once(store):
    store.webhooks.add("http://127.0.0.1/never-sent")
    batch_id = batch_of(store, *"abcdef").id
    leases = [store.jobs.claim("worker")[0] for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(store.jobs.finish, leases, [PASSED] * 6))
    assert (store.batches.get(batch_id).verdict, store.webhooks.all()[0].owed) == ("passed", 1)


def test_a_full_queue_refuses_a_whole_batch_but_not_a_retry_or_another_project(store):
    store.admission.max_queued = 3
    first = batch_of(store, "a", "b", key="build 1")
    with pytest.raises(QueueFull):
        batch_of(store, "c", "d")
    assert batch_of(store, "a", "b", key="build 1").id == first.id
    with pytest.raises(KeyReused):
        batch_of(store, "a", "c", key="build 1")
    store.admission.submit(request_for(store))
    assert store.jobs.count_queued() == 3
    assert batch_of(store, "a", "b", key="build 1", project="other").id != first.id
