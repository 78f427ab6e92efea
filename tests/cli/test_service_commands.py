"""The commands that talk to a service or its database, run in this process."""

import csv
import json
import shlex
import sys

import pytest

from tests.support.api import client_of, serving
from tests.support.repositories import Repository, without_ci
from tests.support.stores import NO_ANSWER, failed, finish_next, passed, ran, request_for
from tilegate import cli
from tilegate.store.filters import Filter


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Like `tilegate_here`, but with a real stdout, since an export writes bytes to it."""

    def run(line, status=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["tilegate", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        said = capfd.readouterr()
        assert (ended.value.code or 0) == status, said
        return said.err if status == 2 else said.out

    return run


@pytest.fixture
def store(sqlite_store, monkeypatch):
    with serving(sqlite_store) as url:
        monkeypatch.setenv("TILEGATE_URL", url)
        yield sqlite_store


@pytest.fixture
def jobs(store):
    return [
        ran(store, passed(cycles=12345), name="net", branch="main", commit="c1"),
        ran(store, failed(node="\x1b[2J<b>"), name="net", branch="topic", commit="c2", parent="c1"),
    ]


def test_the_gate_ends_with_its_verdict_and_a_waiver_changes_that(run, store, jobs, tmp_path):
    gate = "gate --commit c2 --against main"
    assert "1 model newly failing" in run(f"{gate} --markdown gate.md", 1)
    assert "| net | default | new failure | yes |" in (tmp_path / "gate.md").read_text()
    assert "must expire" in run("waiver add net --reason Known", 2)
    waiver = run("waiver add net --reason Known --days 7").strip()
    assert waiver in run("waiver list") and "waived until" in run(gate)
    run(f"waiver end {waiver}")
    assert json.loads(run(f"{gate} --json", 1))["verdict"] == "failed"
    ran(store, NO_ANSWER, name="net", branch="topic", commit="c2")
    assert "no answer" in run(gate, 3)
    assert "no job of the commit" in run("gate --commit c9 --against main", 2)


def test_the_gate_takes_its_commit_from_git_and_prints_its_notes(run, store, tmp_path, monkeypatch):
    without_ci(monkeypatch)
    repository = Repository(tmp_path)
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/model.onnx").write_text("graph")
    for branch, report in (("main", passed()), ("topic", failed())):
        commit = repository.commit(branch)
        job = store.queries.job(run(f"submit {tmp_path}/nets/model.onnx --git").strip())
        assert (job.name, job.branch, job.commit) == ("nets/model.onnx", branch, commit)
        finish_next(store, report)
    run("waiver add model.onnx --reason Misnamed --expires 20991231 --change NEW_FAILURE")
    said = run("gate --git --against origin/main --markdown gate.md", 1)
    assert "matches no model" in said and "not known to be an ancestor" not in said
    assert "matches no model" in (tmp_path / "gate.md").read_text()
    run(f"submit nets/model.onnx --git --seed 1 --replaces {job.id}")
    finish_next(store, passed())
    assert "PASSED" in run(f"gate --commit {commit[:7]} --against main")
    assert "--commit, or --git" in run("gate --against main", 2)


def test_spaces_around_a_projects_name_start_no_project(run, store, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEGATE_DATABASE_URL", str(store.database.engine.url))
    (tmp_path / "model.onnx").write_text("graph")
    job = store.queries.job(run("submit model.onnx --project 'vision ' --branch main --commit c1").strip())
    finish_next(store, failed())
    run("waiver add model.onnx --project ' vision' --reason Known --days 1")
    assert job.project == "vision" and "waived until" in run("gate --project 'vision ' --commit c1 --against main")
    run("token create --project 'vision '")
    assert [token.projects for token in store.tokens.all()] == [["vision"]]


def test_a_project_stored_with_spaces_keeps_its_jobs_and_their_reruns(store):
    request = request_for(store, project="vision ")
    request.options = request.options.model_copy(update={"project": "vision "})
    job = store.admission.submit(request)
    assert store.admission.rerun(job).project == "vision "
    assert len(client_of(store).get("/v1/jobs?project=vision%20").json()["items"]) == 2


def test_each_question_of_history_has_a_command(run, jobs):
    answers = {
        "first-failure net": "First failed  c2 failed tile fits",
        "causes": "tile fits view",
        "trend net": "c1 passed 12,345",
        "trend net --passes": "c1 passed 0.5",
        "builds topic": "c2 failed 1 net",
        f"diff-jobs {jobs[0]} {jobs[1]}": "verdict passed failed",
        "diff-builds c1 c2": "net default new_failure",
        "jobs --pass tile": jobs[1],
        "findings --rule fits": "\\x1b[2J<b> is wrong",
    }
    for line, words in answers.items():
        assert " ".join(words.split()) in " ".join(run(f"history {line}").split()), line
        assert json.loads(run(f"history {line} --json"))
    assert [row["id"] for row in csv.DictReader(run("history jobs --export csv").splitlines())] == jobs[::-1]
    assert "since" in run("history jobs --since yesterday", 2)


def test_a_job_can_be_pinned_rerun_reduced_and_cancelled(run, jobs):
    run(f"job set {jobs[0]} --pin")
    assert json.loads(run(f"job show {jobs[0]}"))["pinned"]
    for action, kind in (("rerun", "check"), ("reduce", "reduce"), ("sources", "sources")):
        made = run(f"job {action} {jobs[1]}").strip()
        run(f"job cancel {made}")
        assert json.loads(run(f"job show {made}")).items() >= {"kind": kind, "state": "cancelled"}.items()
    assert "has failed" in run(f"job reproducer {jobs[0]} -o r.zip", 2)


def test_several_graphs_make_one_batch_and_a_key_makes_it_once(run, store, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.onnx").write_text(folder)
    line = "submit a/model.onnx b/model.onnx --commit c1 --commit-time 1700000000 --idempotency-key k"
    ids = run(line).split()
    assert run(line).split() == ids
    assert [store.queries.job(job_id).name for job_id in ids] == ["a/model.onnx", "b/model.onnx"]
    assert [batch.size for batch in store.batches.find(Filter(), None, 9).items] == [2]


def test_an_operator_manages_tokens_webhooks_and_retention(run, store, jobs, monkeypatch):
    monkeypatch.setenv("TILEGATE_DATA", ".")
    secret = run("token create --name ci --scope read --project default").strip()
    assert "Send a token" in run("history jobs", 2) and jobs[0] in run(f"history jobs --token {secret}")
    [token] = json.loads(run("token list --json"))
    run(f"token revoke {token['id']}")
    assert "revoked" in run(f"history jobs --token {secret}", 2)

    assert "http://HOST:PORT" in run("webhook add ftp://127.0.0.1", 2)
    assert run("webhook add http://127.0.0.1/never-sent").startswith("whsec_")
    listed = run("webhook list --json")
    assert "whsec_" not in listed
    run(f"webhook remove {json.loads(listed)[0]['id']}")
    assert store.webhooks.all() == []

    ran(store, name="net", branch="main", commit="c3")
    assert run("prune --days 0 --dry-run").startswith("1 job") and run("prune --days 0").startswith("Removed 1 job")
