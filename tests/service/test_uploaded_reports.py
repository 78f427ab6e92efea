"""Snapshots that are code are checked where they are, and the service takes in the report without trusting it."""

import io
import json
import zipfile

import numpy as np
import pytest

from tests.support.api import problem, text_of
from tests.support.chains import CodeChainFormat
from tests.support.processes import tilegate_here
from tilegate.adapters import folders
from tilegate.errors import Rejected
from tilegate.report.details.archive import Details, Writer
from tilegate.report.details.records import Index, Stage
from tilegate.workers import uploaded

ROW = {"name": "fold", "status": "passed", "changed": True}
PASSED = {"verdict": "passed", "summary": "Fine.", "passes": [ROW]}
FAULT = {"rule": "values-unchanged", "code": "X", "message": "<script>alert(1)</script>"}


@pytest.fixture
def send(served, tmp_path, monkeypatch):
    """Give a function that runs `trace --url` on two snapshots, which the worker has no format for."""
    monkeypatch.setattr(folders, "installed_formats", lambda: [CodeChainFormat()])
    (folder := tmp_path / "lowering").mkdir()

    def send(after, *flags):
        (folder / "0-input.chain").write_text("negative negative tanh")
        (folder / "1-fold.chain").write_text(after)
        line = ["trace", folder, "--project", "p", "--report", tmp_path / "report.json", *flags]
        done = served(lambda url: tilegate_here(*line, "--url", url))
        return done, json.loads((tmp_path / "report.json").read_text())

    return send


def test_an_upload_enters_history_the_gate_and_the_dashboard_marked_as_made_elsewhere(send, api):
    done, report = send("tanh", "--branch", "main", "--commit", "c1")
    assert (done.returncode, report["made_elsewhere"]) == (0, True)
    done, report = send("abs", "--branch", "fix", "--commit", "c2", "--parent", "c1")
    assert (done.returncode, report["blame"]["pass"]) == (1, "1-fold")

    gate = api.get("/v1/gate", params={"project": "p", "commit": "c2", "against": "main"}).json()
    assert (gate["verdict"], [each["kind"] for each in gate["changes"]]) == ("failed", ["new_failure"])
    [job] = api.get("/v1/jobs", params={"pass": "1-fold"}).json()["items"]
    assert (job["kind"], job["name"], job["summary"][:15]) == ("upload", "lowering", "Made elsewhere:")
    page = text_of(api.get(f"/jobs/{job['id']}"))
    assert "made elsewhere" in page and "Rerun" not in page and "Reproducer" not in page
    assert "negative" in text_of(api.get(f"/jobs/{job['id']}/passes/1"))
    assert "made elsewhere" in problem(api.post(f"/v1/jobs/{job['id']}/rerun"), 409)
    assert problem(api.get(f"/v1/jobs/{job['id']}/reproducer"), 409)


def test_a_retry_takes_the_first_ones_place_and_nothing_is_reused(send, api):
    for _ in range(2):
        send("tanh", "--branch", "main", "--commit", "c1")
    assert [job["reused_from"] for job in api.get("/v1/jobs").json()["items"]] == [None, None]
    [build] = api.get("/v1/history/builds", params={"project": "p", "branch": "main"}).json()["items"]
    assert len(build["results"]) == 1


@pytest.mark.parametrize("flag", ["--inputs", "--plugin"])
def test_an_upload_with_another_folder_of_inputs_or_another_plug_in_is_no_retry(send, api, tmp_path, flag):
    given = {"--inputs": tmp_path / "inputs", "--plugin": tmp_path / "mine.py"}
    given["--inputs"].mkdir()
    for number in range(2):
        np.save(given["--inputs"] / "x.npy", np.full(16, number, np.float32))
        given["--plugin"].write_text(f"from tilegate.plugins import Plugin\nplugin = Plugin()  # {number}\n")
        assert send("tanh", "--branch", "main", "--commit", "c1", flag, given[flag])[0].returncode == 0
    [build] = api.get("/v1/history/builds", params={"project": "p", "branch": "main"}).json()["items"]
    assert len(build["results"]) == 2


def test_a_report_that_the_service_refuses_is_an_error_which_keeps_the_findings(send):
    done, report = send("abs", "--replaces", "nothing")
    assert (done.returncode, report["verdict"]) == (3, "error")
    assert "was not uploaded" in report["summary"] and report["passes"][1]["status"] == "failed"


def test_a_form_needs_no_client_and_its_text_stays_text(served, api):
    row = ROW | {"status": "failed", "findings": [FAULT]}
    report = {"verdict": "failed", "summary": "<b>bad</b>", "blame": {"pass": "fold"}, "passes": [row]}
    files = {"report": ("report.json", json.dumps(report)), "options": (None, '{"target": "their-own"}')}
    job = api.post("/v1/reports", files=files).json()["id"]
    served(lambda url: api.get(f"/v1/jobs/{job}", params={"wait": 60}))
    page = api.get(f"/jobs/{job}").text + api.get(f"/jobs/{job}/passes/0").text
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page and "<b>bad" not in page


def test_a_report_comes_with_none_of_a_checks_files(api):
    file = {"name": "report.json", "digest": "0" * 64}
    assert "takes no weights" in problem(api.post("/v1/reports", json={"report": file, "weights": [file]}), 422)


def take_in(folder, report, details=None):
    (folder / "report.json").write_text(report if isinstance(report, str) else json.dumps(report))
    if details:
        (folder / "sent.zip").write_bytes(details)
    return uploaded.take_in(folder / "report.json", details and folder / "sent.zip", folder)


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ("{", "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="nested"),
        ({"verdict": "fine", "summary": ""}, "wrong at verdict"),
        (PASSED | {"passes": [ROW | {"seconds": float("nan")}]}, "NaN is not a finite number"),
        (PASSED | {"programs": 10**400}, "past 64 bits"),
        (PASSED | {"passes": [ROW | {"seconds": 1e308}] * 2}, "seconds in one pass"),
        (PASSED | {"passes": [ROW] * 5001}, "5,001 passes"),
        (PASSED | {"passes": [ROW | {"name": "x" * 256}]}, "256 characters"),
        (PASSED | {"passes": []}, "no pass of it was checked"),
        (PASSED | {"passes": [ROW | {"findings": [FAULT]}]}, "its pass fold failed"),
        (PASSED | {"devices": [{"name": "board", "status": "not_run"}]}, "board did not pass"),
        (PASSED | {"verdict": "failed"}, "must blame something"),
    ],
)
def test_a_report_that_is_malformed_too_large_or_at_odds_with_itself_is_rejected(tmp_path, report, words):
    with pytest.raises(Rejected, match=words):
        take_in(tmp_path, report)


def details_of(earlier=None, **extra):
    writer = Writer()
    stage = Stage("fold", earlier, {"main": writer.text("y = x")})
    with zipfile.ZipFile(buffer := io.BytesIO(writer.finish(Index([stage], {}, [], None, {}))), "a") as archive:
        for name, content in extra.items():
            archive.writestr(name, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def test_only_the_ir_of_the_details_is_kept(tmp_path):
    take_in(tmp_path, PASSED, details_of(stray=b"stray"))
    assert "stray" not in zipfile.ZipFile(tmp_path / "details.zip").namelist()
    assert Details((tmp_path / "details.zip").read_bytes()).text(0) == "y = x"


def test_details_that_are_damaged_too_large_or_undrawable_are_rejected(tmp_path):
    for details in (b"no zip", details_of(zeros=bytes(uploaded.MAX_DETAILS_BYTES))):
        with pytest.raises(Rejected, match="not a whole"):
            take_in(tmp_path, PASSED, details)
    with pytest.raises(Rejected, match="do not make pages"):
        take_in(tmp_path, PASSED, details_of(earlier=7))
