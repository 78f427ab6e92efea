"""Bodies that are cut short, or too large to parse."""

import hashlib
import tracemalloc

import httpx
import pytest

from tests.support.api import GRAPH, client_of, post, problem
from tilegate.service.limits import MAX_VALUES
from tilegate.store.jobs.request import MAX_BATCH

JSON = {"Content-Type": "application/json"}
JOB = {"graph": {"name": "model.onnx", "digest": hashlib.sha256(b"graph").hexdigest()}}


@pytest.fixture
def api(sqlite_store):
    return client_of(sqlite_store, max_body_bytes=2**30)


def test_a_multipart_body_that_is_cut_anywhere_makes_no_job(api):
    parts = [GRAPH, ("inputs", ("in.npz", b"inputs")), ("expected", ("out.npz", b"expected"))]
    whole = httpx.Request("POST", "/", files=parts, headers={"Content-Type": "multipart/form-data; boundary=b"})
    body, headers = whole.read().removesuffix(b"\r\n"), {"Content-Type": whole.headers["Content-Type"]}

    statuses = {api.post("/v1/jobs", content=body[:end], headers=headers).status_code for end in range(-140, 0)}

    assert statuses == {400}
    assert "closing boundary" in problem(api.post("/v1/jobs", content=body[:-7], headers=headers), 400)
    assert api.get("/v1/jobs").json()["items"] == []
    assert api.post("/v1/jobs", content=body, headers=headers).status_code == 202


def test_the_limit_on_options_holds_in_json_and_in_a_batch(api):
    post(api)  # so that the service holds the blob that `JOB` names
    job = JOB | {"options": {"unchecked": ["x" * 2**20]}}

    assert problem(api.post("/v1/jobs", json=job), 422) == "options: is larger than 1,048,576 bytes."
    assert "jobs.1.options: is larger than 1,048,576" in problem(
        api.post("/v1/batches", json={"jobs": [JOB, job]}), 422
    )


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/batches", b'{"jobs":[' + b"{}," * 10**7 + b"{}]}", 413, "2,000,000 values"),
        ("/v1/batches", b'{"jobs":[' + b"{}," * (MAX_BATCH - 1) + b"{}]}", 422, "either a graph or snapshots"),
        ("/v1/batches", b'{"jobs":[{"inputs":[' + b"0," * MAX_VALUES + b"0]}]}", 422, "jobs.0: has more than 100,000"),
        ("/v1/jobs", b'{"options":{"unchecked":[' + b"0," * MAX_VALUES + b"0]}}", 413, "100,000 values"),
        ("/v1/blobs/missing", b'{"digests":[' + b"[]," * 10**6 + b"0]}", 413, "100,000 values"),
    ],
    ids=["ten million jobs", "a full batch of bad jobs", "one huge job", "options", "another route"],
)
def test_json_of_many_small_values_is_refused_in_little_memory(api, path, body, status, words):
    tracemalloc.start()
    reply = api.post(path, content=body, headers=JSON)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert words in problem(reply, status)
    assert peak < 40 * 2**20
