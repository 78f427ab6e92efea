"""Requests that wait for a job or a batch, on a real server."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import httpx
import pytest
from sqlalchemy import event

from tests.support.api import app_on, serving
from tests.support.processes import eventually
from tests.support.stores import batch_of, enqueue, finish_next
from tilegate.service import watcher
from tilegate.store.jobs import state_machine


@pytest.fixture(autouse=True)
def no_sweeps(monkeypatch):
    """A sweep would find, late, what the poll had missed."""
    monkeypatch.setattr(watcher, "SWEEP_SECONDS", 1000)


@pytest.fixture
def service(store):
    app = app_on(store)
    with ThreadPoolExecutor(2) as pool, serving(store) as url:
        yield Service(url, app.state.context.watcher, pool)


class Service:
    def __init__(self, url, watcher, pool):
        self.url, self.watcher, self.pool = httpx.URL(url), watcher, pool

    @property
    def waiting(self):
        return sum(map(len, list(self.watcher._waiters.values())))

    def get_later(self, path):
        reply = self.pool.submit(httpx.get, self.url.join(path), timeout=20)
        eventually(lambda: self.waiting and not self.watcher._doubtful)
        return reply

    @contextmanager
    def holding(self, paths):
        with ExitStack() as stack:
            for path in paths:
                connection = stack.enter_context(socket.create_connection((self.url.host, self.url.port)))
                connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {self.url.host}\r\n\r\n".encode())
            eventually(lambda: self.waiting == len(paths) and not self.watcher._doubtful)
            yield


def test_idle_waiters_make_no_query_of_their_own_and_are_forgotten_when_they_leave(store, service):
    ids, statements = [enqueue(store, "graph") for _ in range(10)], []

    with service.holding([f"/v1/jobs/{each}{how}" for each in ids for how in ("?wait=600", "/events")]):
        event.listen(store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        eventually(lambda: len(statements) > 12)
        assert len(set(statements[4:12]) - {"BEGIN"}) == 1

    eventually(lambda: service.waiting == 0)


@pytest.mark.parametrize("end", [lambda store, _: finish_next(store), lambda store, job_id: store.jobs.cancel(job_id)])
def test_a_waiter_hears_of_a_job_that_ends_between_two_polls(store, service, end):
    job_id = enqueue(store, "graph")
    reply = service.get_later(f"/v1/jobs/{job_id}?wait=600")

    end(store, job_id)

    assert reply.result().json()["finished"]


def test_a_waiter_outlasts_a_poll_that_breaks(store, service, monkeypatch):
    job_id, faults = enqueue(store, "graph"), [RuntimeError("unforeseen")]
    reply, lately = service.get_later(f"/v1/jobs/{job_id}?wait=600"), service.watcher.activity.lately

    def breaks_once():
        if faults:
            store.jobs.cancel(job_id)
            raise faults.pop()
        return lately()

    monkeypatch.setattr(watcher, "OUTAGE_PAUSE", 0)
    monkeypatch.setattr(service.watcher.activity, "lately", breaks_once)

    assert reply.result().json()["state"] == "cancelled"


def test_a_waiter_for_a_batch_hears_of_its_last_job(store, service):
    reply = service.get_later(f"/v1/batches/{batch_of(store, 'a', 'b').id}?wait=600")

    finish_next(store)
    finish_next(store)

    assert reply.result().json()["verdict"] == "passed"


def test_a_stream_tells_of_a_job_that_is_handed_back(store, service):
    job_id = enqueue(store, "graph")
    lease, _ = store.jobs.claim("worker")

    with httpx.stream("GET", service.url.join(f"/v1/jobs/{job_id}/events"), timeout=20) as reply:
        lines = (line for line in reply.iter_lines() if line.startswith("data:"))
        assert '"state":"running"' in next(lines)
        store.jobs.release(lease)
        assert '"state":"queued"' in next(lines)


def test_a_sweep_finds_an_end_that_a_slow_clock_stamped(store, service, monkeypatch):
    monkeypatch.setattr(watcher, "SWEEP_SECONDS", 0.3)
    monkeypatch.setattr(state_machine, "_now", lambda: datetime(2020, 1, 1, tzinfo=UTC))
    job_id = enqueue(store, "graph")
    reply = service.get_later(f"/v1/jobs/{job_id}?wait=600")

    store.jobs.cancel(job_id)

    assert reply.result().json()["state"] == "cancelled"
