"""What a build farm does with jobs beyond submitting and reading one."""

import csv
import io
import json
import re

from tests.support.api import post, problem
from tests.support.stores import failed, finish_next, passed, ran, upload
from tilegate.report import Blame, PassReport
from tilegate.service import exports, limits
from tilegate.store.jobs.request import JobRequest


def test_a_repeated_key_gives_the_first_job_and_another_request_under_it_is_refused(api):
    key = {"Idempotency-Key": "build 7"}
    assert post(api, headers=key).json()["id"] == post(api, headers=key).json()["id"]
    assert "was different" in problem(post(api, headers=key, name="other"), 422)


def test_a_full_queue_says_when_to_come_back(api, sqlite_store):
    sqlite_store.admission.max_queued = 1
    post(api)
    assert "may have 1" in problem(reply := post(api), 429) and reply.headers["retry-after"] == "10"


def test_json_has_a_limit_of_its_own_and_a_blob_has_the_uploads(api, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_BYTES", 100)
    assert "100 bytes" in problem(api.post("/v1/batches", json={"name": "n" * 100}), 413)
    assert "2,097,152 bytes" in problem(api.put(f"/v1/blobs/{'0' * 64}", content=iter([bytes(2**21 + 1)])), 413)


def test_a_job_can_be_hurried_cancelled_and_rerun(api, sqlite_store):
    first, second = (post(api).headers["location"] for _ in range(2))
    assert api.patch(second, json={"priority": 5, "pinned": True}).json()["pinned"]
    assert second.endswith(finish_next(sqlite_store))
    assert problem(api.post(f"{second}/cancel"), 409) and problem(api.post(f"{first}/rerun"), 409)
    assert api.post(f"{first}/cancel").json()["state"] == "cancelled"
    rerun = api.post(f"{first}/rerun").json()
    assert [each["id"] for each in api.get(first).json()["derived"]] == [rerun["id"]]
    assert JobRequest.model_validate_json(sqlite_store.queries.job(rerun["id"]).request).options.fresh


def test_reductions_and_sources_are_jobs_that_history_leaves_out(api, sqlite_store):
    good, bad = ran(sqlite_store), ran(sqlite_store, failed())
    assert problem(api.post(f"/v1/jobs/{good}/reduce"), 409)
    assert api.post(f"/v1/jobs/{bad}/reduce?seconds=5").json()["kind"] == "reduce"
    assert len({api.post(f"/v1/jobs/{good}/sources").json()["id"] for _ in range(2)}) == 1
    assert [len(api.get("/v1/jobs", params=kind).json()["items"]) for kind in ({}, {"kind": "all"})] == [2, 4]


def test_a_failure_that_a_worker_cannot_run_again_is_not_reduced(api, sqlite_store):
    on_a_device = failed().model_copy(update={"blame": Blame(pass_=None, device="board")})
    assert "on a device" in problem(api.post(f"/v1/jobs/{ran(sqlite_store, on_a_device)}/reduce"), 409)
    api.post("/v1/traces", files=[("snapshots", ("a.onnx", b"a"))])
    assert "trace" in problem(api.post(f"/v1/jobs/{finish_next(sqlite_store, failed())}/reduce"), 409)


def test_a_batch_is_taken_whole_or_not_at_all(api, sqlite_store):
    graph = upload(sqlite_store, "g", b"graph").model_dump()

    def send(*options):
        return api.post("/v1/batches", json={"jobs": [{"graph": graph, "options": each} for each in options]})

    assert "would hide the others" in problem(send({}, {}), 422)
    assert "same project" in problem(send({}, {"commit": "c"}), 422)
    assert "no target" in problem(send({}, {"target": "huge"}), 422)
    assert sqlite_store.jobs.count_queued() == 0
    path = send({}, {"target": "tiny"}).headers["location"]
    finish_next(sqlite_store)
    assert api.post(f"{path}/cancel").json()["counts"] == {"passed": 1, "cancelled": 1}
    assert api.get(f"{path}?wait=60").json()["verdict"] == "error"


def test_events_name_each_pass_and_go_on_from_the_last_one_seen(api, sqlite_store):
    report = passed()
    report.passes.append(PassReport(name="line\nbreak"))
    path = f"/v1/jobs/{ran(sqlite_store, report)}/events"
    for last, names in (("0.0", ["tile", "line\nbreak"]), ("1.1", ["line\nbreak"])):
        text = api.get(path, headers={"Last-Event-ID": last}).text
        *rows, end = map(json.loads, re.findall(r"^data: (.*)$", text, re.MULTILINE))
        assert ([row["name"] for row in rows], end["verdict"]) == (names, "passed") and "event: end" in text


def test_exports_hold_every_row_and_names_stay_text(api, sqlite_store, monkeypatch):
    monkeypatch.setattr(exports, "PAGE_SIZE", 2)
    names = ["=1+1", " @x", "'quoted", '<b>"a",\n模型', "plain"]
    for name in reversed(names):
        ran(sqlite_store, failed(node=name), name=name)
    for what in ("jobs", "findings"):
        lines = api.get(f"/v1/exports/{what}?format=jsonl").text.splitlines()
        assert [json.loads(line)["name"] for line in lines] == names
        rows = list(csv.DictReader(io.StringIO(api.get(f"/v1/exports/{what}").text)))
        assert [row["name"] for row in rows] == ["'=1+1", "' @x", "''quoted", *names[3:]]
        assert not any(cell.lstrip().startswith(tuple("=@")) for row in rows for cell in row.values())


def test_metrics_count_jobs_and_time_requests_by_route(api, sqlite_store):
    ran(sqlite_store, failed())
    post(api)
    lines = api.get("/metrics").text.splitlines()
    assert {'tilegate_jobs{state="queued"} 1.0', 'tilegate_recent_jobs{verdict="failed"} 1.0'} <= set(lines)
    assert any(line.startswith('tilegate_http_request_seconds_count{operation="submit_job"') for line in lines)
