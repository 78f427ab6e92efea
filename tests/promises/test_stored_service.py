"""A database and blobs that the release's service wrote are migrated, and then served whole."""

import gzip
import hashlib
import html
import io
import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import dataclass

import httpx
import psycopg
import pytest

import tilegate
from tests.promises.release import RELEASE, blamed, losses, read_json
from tests.support.api import client_of
from tests.support.processes import serve, tilegate_here
from tests.support.stores import open_store
from tilegate.client import Client


class Backup:
    """What a service left behind, and what it answered at the time."""

    def __init__(self, kind):
        folder = RELEASE / kind
        self.sql = (folder / "database.sql").read_text()
        self.replies = json.loads(gzip.decompress((folder / "replies.json.gz").read_bytes()))
        index = read_json(folder / "index.json")
        self.jobs, self.tokens = index["jobs"], index["tokens"]
        self.listings, self.metrics = index["listings"], index["metrics"]

    def restore(self, data, postgres=None):
        """Put the blobs in the folder `data`, and the database there or on a server. Return the database's URL."""
        shutil.copytree(RELEASE / "blobs", data / "blobs")
        if postgres is None:
            with closing(sqlite3.connect(data / "jobs.db")) as database:
                database.executescript(self.sql)
            return f"sqlite:///{data}/jobs.db"
        url = postgres.new_database()
        with psycopg.connect(url) as database:
            database.execute(self.sql)
        return url

    def report(self, role):
        return self.replies[f"/v1/jobs/{self.jobs[role]}/report"]


@dataclass
class Upgraded:
    backup: Backup
    database_url: str
    api: httpx.Client

    def ask(self, address, token="admin"):
        return self.api.get(address, headers={"Authorization": f"Bearer {self.backup.tokens[token]}"})

    def get(self, address):
        reply = self.ask(address)
        assert reply.status_code == 200, f"{address}: {reply.text}"
        return reply

    def words(self, address):
        """Give a page's text, without its markup."""
        return html.unescape(re.sub(r"<[^>]*>", "", self.get(address).text))

    def details(self, role, member):
        """Read a member of a job's `details.zip`."""
        content = self.get(f"/v1/jobs/{self.backup.jobs[role]}/artifacts/details.zip").content
        return zipfile.Path(io.BytesIO(content), member).read_text()


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def service(request, tmp_path_factory):
    """Today's API on the release's data, after `tilegate migrate`. It has no worker, and tests only read from it."""
    backup, data = Backup(request.param), tmp_path_factory.mktemp("upgraded")
    url = backup.restore(data, request.getfixturevalue("postgres") if request.param == "postgres" else None)
    migrated = tilegate_here("migrate", "--database-url", url)
    assert migrated.returncode == 0, migrated.stderr
    with closing(open_store(data, database_url=url)) as store:
        yield Upgraded(backup, url, client_of(store))


def test_the_service_is_ready_and_keeps_its_metrics(service):
    assert service.ask("/readyz").status_code == 200
    metrics = re.findall(r"^# TYPE (\w+)", service.get("/metrics").text, re.MULTILINE)
    assert set(service.backup.metrics) <= set(metrics)


def test_jobs_reports_batches_history_and_the_gate_answer_as_they_did(service):
    lost = []
    for address, stored in service.backup.replies.items():
        lost += losses(stored, service.get(address).json(), address)
    assert lost == []


def test_old_jobs_are_builds_with_their_parents_and_each_input_sets_measures(service):
    [build] = service.get("/v1/history/builds?project=vision&branch=topic").json()["items"]
    assert (build["commit"], build["gate"]["baseline"], build["gate"]["standing"]) == ("c3", "c1", "failed")
    [job] = [each for each in build["results"] if each["verdict"] == "passed"]
    [kept], [run] = job["measures"]["input_sets"], service.backup.report("passed")["runs"]
    assert (kept["cycles"], kept["peak_bytes"]) == (run["cycles"], run["peak_bytes"])
    assert kept["ddr_bytes"] == job["measures"]["ddr_bytes"]


def test_tokens_keep_their_scopes_and_projects_and_stay_revoked(service):
    jobs = service.backup.jobs
    assert service.ask(f"/v1/jobs/{jobs['trace']}", token="speech").status_code == 200
    assert service.ask(f"/v1/jobs/{jobs['passed']}", token="speech").status_code == 404
    assert service.ask("/v1/jobs", token="revoked").status_code == 401
    assert service.api.get("/v1/jobs").status_code == 401


@pytest.mark.parametrize("command", ["token", "webhook"])
def test_the_operator_lists_what_was_set_up(service, command):
    listed = tilegate_here(command, "list", "--json", "--database-url", service.database_url)
    assert losses(service.backup.listings[command], json.loads(listed.stdout)) == []


def test_every_artifact_downloads_byte_for_byte(service):
    dump, names = service.backup.sql.replace("', '", "','"), set()
    for job in service.backup.replies["/v1/jobs?kind=all"]["items"]:
        for name in job["artifacts"]:
            content = service.get(f"/v1/jobs/{job['id']}/artifacts/{name}").content
            row = f"'{job['id']}','{name}','{hashlib.sha256(content).hexdigest()}'"
            assert row in dump
            names.add(name)
    assert {"details.zip", "reduced/model.onnx"} <= names


@pytest.mark.parametrize("role", ["failed", "trace", "reduction"])
def test_a_failed_job_gives_a_reproducer_that_fails_as_it_did(service, role, tmp_path):
    (tmp_path / "bug.zip").write_bytes(service.get(f"/v1/jobs/{service.backup.jobs[role]}/reproducer").content)
    again = json.loads(tilegate.check(tmp_path / "bug.zip").report.model_dump_json())
    assert blamed(again) == blamed(service.backup.report(role))


def test_every_job_has_its_page(service):
    for job in service.backup.replies["/v1/jobs?kind=all"]["items"]:
        assert job["name"] in service.words(f"/jobs/{job['id']}")


def test_the_page_of_a_pass_shows_the_stored_ir(service):
    passes = [row["name"] for row in service.backup.report("passed")["passes"]]
    page = service.words(f"/jobs/{service.backup.jobs['passed']}/passes/{passes.index('insert-sync')}")
    stages, *_ = json.loads(service.details("passed", "index"))
    _name, _earlier, texts = stages[-1]
    flags = re.findall(r"wait\(\) \[.*?\]", service.details("passed", f"ir/{texts['matmul_0']}"))
    assert flags
    assert [flag for flag in flags if flag not in page] == []


def test_the_memory_page_shows_the_stored_buffers(service):
    page = html.unescape(service.get(f"/jobs/{service.backup.jobs['passed']}/memory?map=1").text)
    _ops, _loops, tiers, _left_out = json.loads(service.details("passed", "memory/1"))
    buffers = [f"{name}: {type_}" for blocks in tiers.values() for name, type_, *_ in blocks]
    assert buffers
    assert [buffer for buffer in buffers if buffer not in page] == []


def test_the_timeline_shows_the_stored_race(service):
    page = service.get(f"/jobs/{service.backup.jobs['race']}/timeline").text
    assert "data-race" in page
    first, second = service.backup.report("race")["passes"][-1]["findings"][0]["accesses"]
    assert first["op"] in page
    assert second["op"] in page


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("/?project=vision", "vision"),
        ("/jobs?project=vision", "junk.onnx"),
        ("/builds?project=vision&branch=main", "dense.onnx"),
        ("/build?project=vision&commit=c2&against=main", "It was never a graph."),
        ("/trends?project=vision", "dense.onnx"),
        ("/trend?project=vision&name=dense.onnx&target=default", "c1"),
        ("/devices", "lab1"),
        ("/rules", "pipe-race"),
    ],
)
def test_the_dashboard_shows_the_history_at_its_old_addresses(service, address, words):
    assert words in service.words(address)


def test_serve_takes_up_the_old_folder_and_runs_its_requests(tmp_path, monkeypatch):
    backup = Backup("sqlite")
    backup.restore(tmp_path)
    monkeypatch.setenv("TILEGATE_TOKEN", backup.tokens["admin"])
    with serve(tmp_path) as server, Client(server.url) as client:
        rerun = client.rerun(backup.jobs["failed"])
        assert client.job(backup.jobs["queued"], wait=60)["verdict"] == "passed"
        assert client.job(rerun, wait=60)["state"] == "done"
        assert blamed(json.loads(client.report(rerun).model_dump_json())) == blamed(backup.report("failed"))
