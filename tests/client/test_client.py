import time
from email.utils import formatdate

import pytest

from tests.support.api import serving
from tests.support.canned import canned
from tests.support.stores import finish_next, upload
from tilegate.client import Client, ServiceError, Unavailable
from tilegate.errors import Rejected
from tilegate.store.jobs.request import JobRequest

ACCEPTED = (202, {}, {"id": "job"})
SPEC = {"graph": {}}


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    return pauses


@pytest.fixture
def client(sqlite_store):
    with serving(sqlite_store) as url, Client(url) as client:
        yield client


def test_a_submission_is_retried_with_backoff_under_one_key(pauses):
    with canned(None, (502, {}, "proxy"), (503, {}, {}), ACCEPTED) as (url, requests), Client(url, "secret") as client:
        assert client.submit_spec(SPEC) == "job"
    assert pauses == sorted(pauses) and pauses[2] >= 2 * pauses[0] > 0
    [(key, token)] = {(request.headers["idempotency-key"], request.headers["authorization"]) for request in requests}
    assert key and token == "Bearer secret"


def test_retry_after_is_honoured_as_seconds_or_as_a_date(pauses):
    full = [(429, {"Retry-After": when}, {}) for when in ("7", formatdate(time.time() + 40, usegmt=True), "soon")]
    with canned(*full, ACCEPTED) as (url, _), Client(url) as client:
        client.submit_spec(SPEC)
    assert pauses[0] == 7 and 20 < pauses[1] <= 40 and pauses[2] < 2


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ((429, {"Retry-After": "61"}, {"detail": "It is full."}), Unavailable, "It is full"),
        ((422, {}, {"detail": "options.seed: too large."}), Rejected, "options.seed"),
        ((200, {}, "<html>"), ServiceError, "like a tilegate service"),
        ((302, {"Location": "/login"}, ""), ServiceError, "answered 302"),
    ],
)
def test_what_waiting_cannot_mend_is_raised_at_once(pauses, reply, error, words):
    with canned(reply) as (url, _), Client(url) as client, pytest.raises(error, match=words):
        client.submit_spec(SPEC)
    assert pauses == []


def test_a_file_is_sent_once_to_each_project(client, tmp_path):
    (graph := tmp_path / "graph").write_text("graph")
    sent = []
    client._transport.http.event_hooks["request"].append(sent.append)
    for project in "aab":
        client.submit(graph, [graph], options={"project": project})
    assert [request.url.params["project"] for request in sent if request.method == "PUT"] == ["a", "b"]


def test_a_trace_is_its_folders_visible_files(client, sqlite_store, tmp_path):
    for name in ("steps/0.onnx", "steps/1/a.py", "steps/.git/config"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    job = sqlite_store.queries.job(client.submit_trace(tmp_path / "steps"))
    assert (job.kind, job.name) == ("trace", "steps")
    assert [each.name for each in JobRequest.model_validate_json(job.request).snapshots] == ["0.onnx", "1/a.py"]


def test_listings_follow_the_cursor_and_a_download_is_whole_or_absent(client, sqlite_store, tmp_path):
    (graph := tmp_path / "graph").write_text("graph")
    ids = [client.submit(graph) for _ in range(3)]
    assert [job["id"] for job in client.jobs(limit=2)] == ids[::-1]
    finish_next(sqlite_store, artifacts={"a/b c.txt": upload(sqlite_store, "file", b"made").digest})
    (out := tmp_path / "out").mkdir()
    client.download(ids[0], "a/b c.txt", out / "got")
    with pytest.raises(Rejected, match="no artifact"):
        client.download(ids[0], "other", out / "other")
    assert {path.name: path.read_text() for path in out.iterdir()} == {"got": "made"}
    client.cancel(ids[1])
    assert client.wait(ids[1]).verdict == "error"


def test_a_path_may_be_text_and_a_trace_may_be_one_file(client, tmp_path):
    (dump := tmp_path / "dump.json").write_text("{}")
    assert client.job(client.submit(str(dump), [str(dump)]))["name"] == "dump.json"
    assert client.job(client.submit_trace(str(dump)))["kind"] == "trace"
