"""`submit` against the real API, with a worker that runs scripts in place of graphs."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import onnx
import pytest

from tests.support import scripted
from tests.support.api import serving
from tests.support.processes import EXAMPLES, ROOT, eventually, tilegate
from tests.support.servers import free_port
from tests.support.stores import enqueue
from tilegate.client import Client, weights_of
from tilegate.errors import Rejected
from tilegate.store.jobs.request import JobRequest
from tilegate.workers.child import Caps
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox


@pytest.fixture
def url(sqlite_store):
    with serving(sqlite_store) as url:
        yield url


@pytest.fixture
def runner(sqlite_store):
    return Runner(sqlite_store, Sandbox(Caps(60, 2**30), [scripted.__name__]), check=scripted.check)


def test_flags_and_files_reach_the_job_and_numpy_is_never_imported(url, sqlite_store, tmp_path):
    for name in ("net.json", "net.json.weights", "in.npz"):
        (tmp_path / name).write_text(name)
    flags = "--project p --commit c --fresh --inputs in.npz --dim a=b=3 -O0 --no-check-types --unchecked cse --seed 0"
    target = ROOT / "tilegate/targets/tiny.toml"
    environment = os.environ | {"TILEGATE_URL": url, "PYTHONPROFILEIMPORTTIME": "1"}
    done = tilegate("submit", "net.json", *flags.split(), "--target", target, cwd=tmp_path, env=environment)
    assert done.returncode == 0
    assert "httpx" in done.stderr and "numpy" not in done.stderr

    request = JobRequest.model_validate_json(sqlite_store.queries.job(done.stdout.strip()).request)
    names = [upload.name for upload in (request.graph, *request.weights, *request.inputs, request.target)]
    assert names == ["net.json", "net.json.weights", "in.npz", "tiny.toml"]
    assert request.options.model_dump(exclude_defaults=True) == {
        **{"project": "p", "commit": "c", "name": "net.json", "fresh": True},
        **{"dims": {"a=b": 3}, "opt_level": 0, "check_types": False, "unchecked": ["cse"]},
    }


def test_wait_reports_every_graph_and_exits_with_the_worst(url, sqlite_store, runner, tmp_path):
    (tmp_path / "good").write_text("pass import")
    (tmp_path / "large").write_bytes(bytes(2**24))
    with ThreadPoolExecutor() as pool:
        line = ["submit", "missing", "large", "good", "--url", url, "--wait", "--junit", "out/junit.xml"]
        submitting = pool.submit(tilegate, *line, cwd=tmp_path)
        eventually(sqlite_store.jobs.count_queued)
        runner.run_queued()
    done = submitting.result()
    assert done.returncode == 2
    assert "Cannot read missing" in done.stdout and "1,048,576 bytes" in done.stdout and "PASSED" in done.stdout
    suites = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert [(s.get("name"), s.get("errors")) for s in suites] == [("missing", "1"), ("large", "1"), ("good", "0")]


def test_a_service_that_is_down_gives_an_error_report(sqlite_store, tmp_path):
    with serving(sqlite_store) as url:
        pass
    flags = ["--url", url, "--retry-seconds", 0, "--wait", "--report", tmp_path / "report.json"]
    done = tilegate("submit", EXAMPLES / "mlp.onnx", *flags)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["verdict"]) == (3, "error") and url in report["summary"]


def test_waiting_shows_progress_and_outlasts_a_restart_of_the_service(sqlite_store, runner, tmp_path):
    class Seen(list):
        started = list.append

        def finished(self, row):
            self.append(f"{row.name} {row.status}")

    job_id = enqueue(sqlite_store, f"pass import; start tile; wait-for {tmp_path}/go")
    port, seen = free_port(), Seen()
    with ThreadPoolExecutor() as pool, Client(f"http://127.0.0.1:{port}") as client:
        try:
            with serving(sqlite_store, port):
                pool.submit(runner.run_queued)
                waiting = pool.submit(client.wait, job_id, seen)
                eventually(lambda: "tile" in seen)
        finally:
            (tmp_path / "go").touch()
        with serving(sqlite_store, port):
            assert waiting.result(30).verdict == "passed"
    assert seen.count("import passed") == 1


def test_a_model_cannot_make_its_user_upload_a_file_from_elsewhere(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(onnx.load(EXAMPLES / "mlp.onnx"), folder / "net.onnx", save_as_external_data=True, location="net.bin")
    assert weights_of(folder / "net.onnx") == ["net.bin"]
    (folder / "net.bin").rename(tmp_path / "private")
    (folder / "net.bin").symlink_to(tmp_path / "private")
    with pytest.raises(Rejected, match=r"net\.bin"):
        weights_of(folder / "net.onnx")
