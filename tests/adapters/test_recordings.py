"""Recorders' folders, as far as they can be tested with no compiler. `compilers/` has the rest."""

import subprocess
import sys

import pytest

import tilegate
from tests.support.api import client_of
from tests.support.processes import ROOT
from tests.support.stores import report_of
from tilegate.adapters.recordings.journal import JOURNAL, OBJECTS, Journal
from tilegate.adapters.recordings.reading import read_journal
from tilegate.errors import Rejected
from tilegate.workers.child import Caps
from tilegate.workers.compiler import PRELOAD
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox


def recorded(folder, script):
    """Write a journal in which `name(a` begins a pass on the snapshot `a`, and `b)` ends one that leaves `b`."""
    journal = Journal(folder, "tvm", "0")
    for word in script.split():
        name, _, snapshot = word.rstrip(")").rpartition("(")
        if name:
            journal.enter(name, journal.store_json(snapshot))
        else:
            journal.leave(journal.store_json(snapshot))
    return journal


def rows(folder):
    return [f"{step.name}!" if step.crash else step.name for step in read_journal(folder)[1]]


@pytest.mark.parametrize(
    ("script", "want"),
    [
        pytest.param("sequential(a One(a b) Two(b c) c)", "One Two", id="a pipeline is its passes"),
        pytest.param("Outer(a Inner(a b) b)", "Outer", id="a wrapper is one pass"),
        pytest.param("Fold(a Side(x y) Side(y z) b)", "Fold", id="work on the side is no step"),
        pytest.param("One(a b) Two(c d)", "One between-passes Two", id="a change between passes is seen"),
        pytest.param("sequential(a One(a b) Two(b", "One Two!", id="a journal that stops blames the innermost pass"),
    ],
)
def test_nested_passes_become_rows(tmp_path, script, want):
    recorded(tmp_path, script)
    assert rows(tmp_path) == ["input", *want.split()]


def test_a_compiler_that_dies_between_passes_has_crashed(tmp_path):
    journal = recorded(tmp_path, "One(a b)")
    with pytest.raises(SystemExit), journal.compiling():
        raise SystemExit
    assert rows(tmp_path) == ["input", "One", "outside-passes!"]


def test_a_compiler_that_is_still_at_work_has_not(tmp_path):
    with recorded(tmp_path, "One(a b)").compiling(), pytest.raises(Rejected, match="still recording"):
        read_journal(tmp_path)
    assert rows(tmp_path) == ["input", "One"]


@pytest.mark.parametrize("line", ["{", '{"event": "leave", "snapshot": "../../secret"}'])
def test_a_damaged_journal_is_rejected(tmp_path, line):
    recorded(tmp_path, "One(a")
    with (tmp_path / JOURNAL).open("a") as file:
        file.write(line)
    report = tilegate.trace(tmp_path).report
    assert (report.verdict, report.summary) == ("rejected", "recording.jsonl is damaged. Record the passes again.")


def test_a_damaged_snapshot_is_no_fault_of_its_pass(tmp_path):
    name = recorded(tmp_path, "One(a b)").store_json("b")
    (tmp_path / OBJECTS / name).write_text('"c"')
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "rejected"
    assert f"{name} is missing or damaged" in report.summary


def test_a_missing_compiler_is_rejected_with_what_to_install(tmp_path, monkeypatch):
    recorded(tmp_path, "One(a b)")
    monkeypatch.setenv("TILEGATE_TVM_PYTHON", str(tmp_path / "python"))
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "rejected"
    assert "Install tilegate[tvm]" in report.summary


def test_a_journal_can_be_written_where_none_of_our_dependencies_are():
    code = "import tilegate.adapters.recordings.journal, tilegate.adapters.fx, tilegate.adapters.tvm"
    assert subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT).returncode == 0


def test_the_service_refuses_snapshots_that_are_code_and_starts_nothing(tmp_path, sqlite_store, monkeypatch):
    folder, python = tmp_path / "passes", tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        recorded(folder, "One(a b)")
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = [("snapshots", (str(path.relative_to(folder)), path.read_bytes())) for path in paths]
    with client_of(sqlite_store) as api:
        job = api.post("/v1/traces", files=files).json()
    Runner(sqlite_store, Sandbox(Caps(120, 2**33), PRELOAD)).run_queued()
    report = report_of(sqlite_store, job["id"])
    assert report.verdict == "rejected"
    assert "tilegate trace DIR --url URL" in report.summary
    assert not (tmp_path / "started").exists()
