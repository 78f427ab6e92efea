import json
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.api import GRAPH, client_of, post, problem
from tests.support.processes import ROOT
from tests.support.stores import PASSED
from tilegate import migrations
from tilegate.report import PassReport
from tilegate.service.app import specification
from tilegate.store.jobs.request import JobRequest
from tilegate.store.settings import Settings
from tilegate.store.store import Store

TINY = (ROOT / "tilegate/targets/tiny.toml").read_bytes()


def test_a_submission_is_stored_whole(api, sqlite_store):
    parts = [
        ("graph", ("builds/42/net.onnx", b"graph")),
        ("weights", ("./data/w.bin", b"weights")),
        ("inputs", ("set.npz", b"first")),
        ("inputs", ("set.npz", b"second")),
        ("expected", ("out.npz", b"")),
        ("target", ("mine.toml", TINY)),
    ]
    reply = post(api, *parts, project="vision", dims={"batch": 2}, fresh=True)
    assert reply.status_code == 202
    job = api.get(reply.headers["location"]).json()
    assert job == reply.json()
    assert (job["state"], job["project"], job["name"], job["verdict"]) == ("queued", "vision", "net.onnx", None)

    request = JobRequest.model_validate_json(sqlite_store.queries.job(job["id"]).request)
    uploads = [request.graph, *request.weights, *request.inputs, *request.expected, request.target]
    assert [u.name for u in uploads] == ["net.onnx", "data/w.bin", "set.npz", "set.npz", "out.npz", "mine.toml"]
    for upload, (_, (_, content)) in zip(uploads, parts, strict=True):
        with sqlite_store.blobs.open(upload.digest) as blob:
            assert blob.read() == content
    assert request.options.of_check().dims == {"batch": 2}


def test_options_may_be_a_file_or_absent(api):
    assert api.post("/v1/jobs", files=[GRAPH, ("options", ("o.json", b'{"name": "n"}'))]).json()["name"] == "n"
    assert api.post("/v1/jobs", files=[GRAPH]).json()["project"] == "default"


def weights(*names):
    return [GRAPH, *(("weights", (name, b"w")) for name in names)]


@pytest.mark.parametrize(
    ("parts", "options", "words"),
    [
        ([("inputs", ("a.npz", b""))], {}, "graph: this part is required"),
        ([("graph", (None, "model.onnx"))], {}, "graph: must be a file"),
        ([GRAPH, GRAPH], {}, "graph: send only one"),
        ([("graph", ("..", b""))], {}, "graph: '..' is not a relative path"),
        ([GRAPH, ("input", ("a.npz", b""))], {}, "no part 'input'"),
        (weights("../w.bin"), {}, "inside the graph's folder"),
        (weights("/tmp/w.bin"), {}, "inside the graph's folder"),
        (weights("a/../../w.bin"), {}, "inside the graph's folder"),
        (weights("w" * 256), {}, "too long"),
        (weights("model.onnx"), {}, "collides"),
        (weights("a/w", "a"), {}, "collides"),
        (weights("a", "a/w"), {}, "collides"),
        ([GRAPH], {"target": str(ROOT / "tilegate/targets/tiny.toml")}, "There is no target"),
        ([GRAPH, ("target", ("t.toml", b"cores ="))], {}, "not valid TOML"),
        ([GRAPH, ("target", ("t.toml", b"#" * (2**20 + 1)))], {}, "target: is larger than"),
        ([GRAPH, ("target", ("t.toml", TINY))], {"target": "tiny"}, "not both"),
        ([GRAPH, ("target", (None, "tiny"))], {}, "Name a built-in target in the options"),
        ([GRAPH], {"sed": 1}, "options.sed: Extra inputs"),
        ([GRAPH], {"dims": {"n": -1}}, "options.dims.n:"),
        ([GRAPH], {"name": "a\0b"}, "options.name: must not hold a NUL"),
        ([GRAPH], {"branch": "b" * 256}, "options.branch:"),
        ([GRAPH], {"commit": "\ud800"}, "options: Invalid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_submission_is_refused_by_name_and_nothing_is_kept(api, sqlite_store, parts, options, words):
    assert words in problem(post(api, *parts, **options), 422)
    assert sqlite_store.jobs.count_queued() == 0
    assert not any(path.is_file() for path in sqlite_store.blobs.root.rglob("*"))


def test_a_body_past_the_limit_is_refused_whether_or_not_it_declares_its_length(api):
    request = api.build_request("POST", "/v1/jobs", files=[("graph", ("big.onnx", bytes(2**21)))])
    body, headers = request.read(), {"content-type": request.headers["content-type"]}
    for content in (body, iter([body])):
        assert "2,097,152 bytes" in problem(api.post("/v1/jobs", content=content, headers=headers), 413)


def test_every_other_error_is_problem_json_too(api, sqlite_store):
    assert "multipart" in problem(api.post("/v1/jobs", content=b"?"), 415)
    assert problem(api.post("/v1/jobs", content=b"?", headers={"content-type": "multipart/form-data; boundary=b"}), 400)
    assert problem(api.put("/v1/jobs"), 405)
    assert problem(api.get("/nowhere"), 404)
    for query in ("limit=0", "cursor=x", "verdict=green", "since=0001-01-01T00:00%2B10:00", "name=%00", "projcet=p"):
        assert query.split("=")[0] in problem(api.get(f"/v1/jobs?{query}"), 422)
    sqlite_store.blobs.incoming.rmdir()
    assert str(sqlite_store.blobs.root) not in problem(post(api), 503)


def test_an_unknown_job_is_not_found(store):
    for path in ("nothing", "nothing/report", "nothing/passes", "a%00b"):
        assert "no job" in problem(client_of(store).get(f"/v1/jobs/{path}"), 404)


def test_rows_show_as_they_are_stored_and_the_report_at_the_end(api, sqlite_store):
    path = post(api).headers["location"]
    lease, _ = sqlite_store.jobs.claim("worker")
    sqlite_store.jobs.record(lease, 0, [PassReport(name="import")], "normalize")
    assert [row["name"] for row in api.get(f"{path}/passes").json()["items"]] == ["import"]
    assert api.get(path).json()["current_pass"] == "normalize"
    assert "running" in problem(api.get(f"{path}/report"), 409)
    sqlite_store.jobs.finish(lease, PASSED)
    assert api.get(f"{path}/report").json() == PASSED.model_dump()


def test_wait_holds_until_the_job_ends_the_time_is_up_or_the_server_closes(api, sqlite_store):
    def held(path, wait):
        start = time.monotonic()
        state = api.get(path, params={"wait": wait}).json()["state"]
        assert 0.2 <= time.monotonic() - start < 10
        return state

    path = post(api).headers["location"]
    assert held(path, 0.2) == "queued"
    threading.Timer(0.3, sqlite_store.jobs.finish, (sqlite_store.jobs.claim("worker")[0], PASSED)).start()
    assert held(path, 60) == "done"
    path = post(api).headers["location"]
    threading.Timer(0.3, api.app.state.context.closing.set).start()
    assert held(path, 60) == "queued"


def test_the_listing_filters_and_pages(api):
    name = "=1+1 <b>'\"%_\\ 模型"
    ids = [post(api, name=name).json()["id"] for _ in range(3)]
    post(api)
    first = api.get("/v1/jobs", params={"name": name, "limit": 2}).json()
    second = api.get("/v1/jobs", params={"name": name, "limit": 2, "cursor": first["next"]}).json()
    assert [(job["id"], job["name"]) for job in first["items"] + second["items"]] == [(id, name) for id in ids[::-1]]
    assert second["next"] is None
    assert api.get("/v1/jobs?pass=tile").json()["items"] == []


def test_without_its_broker_the_service_is_not_ready_but_takes_jobs(tmp_path, redis):
    with closing(Store(replace(Settings.embedded(tmp_path), broker_url=redis.url))) as store:
        api = client_of(store)
        assert "tilegate migrate" in problem(api.get("/readyz"), 503)
        migrations.upgrade(store.database)
        assert api.get("/readyz").status_code == 200
        redis.stop()
        assert problem(api.get("/readyz"), 503) == "The broker is unavailable."
        assert post(api).status_code == 202


def test_without_its_database_the_service_is_alive_and_says_to_retry(tmp_path, postgres):
    with closing(Store(replace(Settings.embedded(tmp_path), database_url=postgres.new_database()))) as store:
        migrations.upgrade(store.database)
        api = client_of(store)
        postgres.stop()
        try:
            assert api.get("/healthz").status_code == 200
            assert problem(api.get("/readyz"), 503) == "The database is unavailable."
            refusal = post(api)
            assert problem(refusal, 503) and refusal.headers["retry-after"]
        finally:
            postgres.start()
        assert post(api).status_code == 202


def test_the_docs_need_no_other_host(api):
    page = api.get("/docs")
    assert page.status_code == 200 and "://" not in page.text
    assert api.get("/static-offline-docs/swagger-ui-bundle.js").status_code == 200


def test_the_published_specification_is_current(api):
    published = json.loads((ROOT / "openapi/openapi.json").read_text())
    assert published == specification() == api.get("/openapi.json").json(), "run `make openapi`"


def test_a_range_is_part_of_a_request_and_a_bad_one_is_refused_at_once(api):
    key = {"Idempotency-Key": "k"}
    first = post(api, headers=key, ranges={"n": "1..9"}).json()

    assert post(api, headers=key, ranges={"n": [1, 9]}).json()["id"] == first["id"]
    assert "different" in problem(post(api, headers=key, ranges={"n": "1..10"}), 422)
    assert "ends before it begins" in problem(post(api, ranges={"n": "9..1"}), 422)
