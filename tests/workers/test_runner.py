"""One attempt at a time, with real children but no Celery."""

import hashlib
import sys
import threading
from contextlib import closing, contextmanager

import pytest

from tests.support import scripted
from tests.support.processes import eventually, is_alive
from tests.support.stores import PASSED, enqueue, open_store, report_of, upload
from tilegate.store.blobs.storage import place_of
from tilegate.store.jobs.request import JobOptions
from tilegate.store.jobs.state_machine import MAX_LOSSES, Lease
from tilegate.workers.child import Caps
from tilegate.workers.runner import Runner
from tilegate.workers.sandbox import Sandbox


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


def runner(store, seconds=60, **details):
    return Runner(store, Sandbox(Caps(seconds, 2**29), [scripted.__name__]), **{"check": scripted.check} | details)


def run(store, script, seconds=60, **parts):
    job_id = enqueue(store, script, **parts)
    runner(store, seconds).run_queued()
    return report_of(store, job_id)


@contextmanager
def in_background(runner):
    thread = threading.Thread(target=runner.run_queued)
    thread.start()
    try:
        yield thread
    finally:
        runner.stopping.set()
        thread.join()


def test_each_row_is_stored_as_its_pass_ends(store, tmp_path):
    job_id = enqueue(store, f"pass import; start tile; wait-for {tmp_path}/go")
    with in_background(runner(store)):
        eventually(lambda: store.queries.job(job_id).current_pass == "tile")
        assert [row.name for row in store.queries.passes(store.queries.job(job_id))] == ["import"]
        (tmp_path / "go").touch()
        assert eventually(lambda: report_of(store, job_id)).verdict == "passed"


def test_a_pass_that_runs_out_of_time_is_blamed_and_killed(store, tmp_path):
    report = run(store, f"write-pid {tmp_path}/pid; pass import; start tile; sleep 600", seconds=1.5)
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "tile", "pass-time-limit")
    assert [(row.name, row.status) for row in report.passes] == [("import", "passed"), ("tile", "failed")]
    assert report.passes[1].findings[0].code == "PASS_TIME_LIMIT"
    assert not is_alive((tmp_path / "pid").read_text())


def test_a_cap_that_the_check_itself_reports_is_retried_and_never_reused(store):
    ids = [enqueue(store, "leave evidence/facts.json {}; fail pass-memory-limit") for _ in range(2)]
    runner(store).run_queued()
    for job in map(store.queries.job, ids):
        assert (job.verdict, job.attempt, job.reused_from) == ("failed", 2, None)
        assert store.queries.describe(job).artifacts == ["evidence/facts.json"]


def test_a_graph_that_did_not_fit_is_told_the_cap_and_its_report_is_never_reused(store):
    ids = [enqueue(store, "not-fit") for _ in range(2)]
    runner(store).run_queued()
    for job in map(store.queries.job, ids):
        assert (job.verdict, job.reused_from) == ("rejected", None)
        assert "512 MiB" in job.summary and "--job-memory-mib" in job.summary


@pytest.mark.parametrize("caps_memory", [True, False])
def test_a_worker_that_cannot_cap_memory_says_so(monkeypatch, caplog, caps_memory):
    monkeypatch.setattr("tilegate.workers.child.CAPS_MEMORY", caps_memory)
    Sandbox(Caps(1, 2**30))
    assert ("--job-memory-mib is applied only on Linux" in caplog.text) != caps_memory


if sys.platform == "linux":  # elsewhere there is no memory cap

    def test_a_graph_that_runs_out_of_memory_as_it_is_imported_blames_no_pass(store):
        report = run(store, "start import; allocate 600")
        assert (report.verdict, report.blame) == ("rejected", None)
        assert "512 MiB" in report.summary

    def test_a_pass_that_runs_out_of_memory_is_blamed(store):
        report = run(store, "allocate 100; pass import; start tile; allocate 600")
        assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "tile", "pass-memory-limit")
        assert [row.name for row in report.passes] == ["import", "tile"]
        assert report.passes[1].findings[0].code == "PASS_MEMORY_LIMIT"
        assert "512 MiB" in report.summary


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("pass import; start tile; die", "in pass tile: its process was killed by signal 9"),
        ("pass import; start tile; raise", "in pass tile: its process exited with status 1"),
        ("pass import; allocate 100000000", "lost: the job ran past its memory limit"),
    ],
)
def test_a_child_lost_any_other_way_is_retried_and_then_an_error(store, script, words):
    lost, following = enqueue(store, script), enqueue(store, "pass import")
    runner(store).run_queued()
    report = report_of(store, lost)
    assert (report.verdict, report.blame, store.queries.job(lost).attempt) == ("error", None, MAX_LOSSES)
    assert words in report.summary
    assert [row.name for row in report.passes] == ["import"]
    assert report_of(store, following).verdict == "passed"


def test_the_graphs_folder_holds_only_the_graph_and_its_weights_and_is_removed(store, tmp_path):
    inputs = [upload(store, "set.npz", b"0"), upload(store, "set.npz", b"1")]
    job_id = enqueue(store, "list-files", weights=[upload(store, "data/w.bin", b"w")], inputs=inputs)
    (scratch := tmp_path / "scratch").mkdir()
    runner(store, scratch=scratch).run_queued()
    files = ["graph/data/w.bin=w", "graph/model.onnx=list-files", "inputs-0/set.npz=0", "inputs-1/set.npz=1"]
    assert report_of(store, job_id).notes == files
    assert list(scratch.iterdir()) == []


def test_reports_name_the_users_files_and_not_the_servers(store):
    for script in ("quote-paths", "quote-paths; die"):
        report = run(store, script, inputs=[upload(store, "set.npz", b"")])
        assert report.passes[0].findings[0].message == "cannot parse model.onnx or set.npz"


def graph_file(store, script):
    return store.blobs.root / place_of(hashlib.sha256(script.encode()).hexdigest())


def test_a_missing_blob_is_an_error_that_names_the_file_and_no_path(store):
    job_id = enqueue(store, "pass import")
    graph_file(store, "pass import").unlink()
    store.jobs.lease_seconds = 1
    runner(store).run_queued()
    report = report_of(store, job_id)
    assert report.verdict == "error"
    assert report.summary.endswith("(model.onnx is missing from the blob store: send it again).")


@pytest.mark.parametrize("content", [b"", b"pass imp", b"pass inport", b"pass import;"])
def test_a_damaged_blob_is_an_error_and_sending_it_again_repairs_it(store, content):
    job_id, file = enqueue(store, "pass import"), graph_file(store, "pass import")
    file.write_bytes(content)
    runner(store).run_queued()
    report = report_of(store, job_id)
    assert (report.verdict, report.summary) == ("error", "model.onnx is damaged in the blob store: send it again.")
    assert store.ownership.missing("default", [file.name]) == [file.name]
    assert run(store, "pass import").verdict == "passed"


def test_a_job_loses_no_attempt_while_the_blob_store_is_away(store):
    job_id, root = enqueue(store, "pass import"), store.blobs.root
    away = root.rename(root.with_name("away"))
    with in_background(runner(store)):
        eventually(lambda: (job := store.queries.job(job_id)).attempt == 1 and job.state == "queued")
        away.rename(root)
        assert eventually(lambda: report_of(store, job_id)).verdict == "passed"
    assert store.queries.job(job_id).losses == 0


def test_a_targets_name_is_never_taken_for_a_path(store, tmp_path):
    (path := tmp_path / "secret.toml").write_text("password = 1")
    job_id = enqueue(store, "", options=JobOptions(target=str(path)))
    Runner(store, Sandbox(Caps(60, 2**30))).run_queued()
    report = report_of(store, job_id)
    assert report.verdict == "rejected" and report.summary.startswith("There is no target")


def test_the_lease_is_renewed_through_a_long_silent_pass(store):
    store.jobs.lease_seconds = 1
    job_id = enqueue(store, "start tile; sleep 2")
    with in_background(runner(store)):
        eventually(lambda: store.jobs.reap() or report_of(store, job_id))
    assert (store.queries.job(job_id).verdict, store.queries.job(job_id).attempt) == ("passed", 1)


def test_a_worker_that_lost_its_job_kills_the_child_and_writes_nothing(store, tmp_path):
    store.jobs.lease_seconds = 1
    job_id = enqueue(store, f"write-pid {tmp_path}/pid; sleep 600")
    with in_background(runner(store)) as thread:
        eventually((tmp_path / "pid").exists)
        store.jobs.finish(Lease(job_id, 1), PASSED)
        eventually(lambda: not thread.is_alive())
    assert not is_alive((tmp_path / "pid").read_text())
    assert report_of(store, job_id) == PASSED


def test_an_equal_job_reuses_the_report_unless_it_is_fresh_or_the_compiler_is_another(store):
    def reused_from(identity="1", **options):
        job_id = enqueue(store, "pass import", options=JobOptions(**options))
        runner(store, identity=identity).run_queued()
        job = store.queries.job(job_id)
        assert ("which was equal" in str(report_of(store, job_id).notes)) == bool(job.reused_from)
        return job_id, job.reused_from

    first, _ = reused_from()
    assert reused_from(name="renamed", priority=3)[1] == first
    on_a_device = {"devices": ["host"]}  # run twice, since not even an equal job reuses its report
    for change in ({"fresh": True}, {"identity": "2"}, {"seed": 1}, {"target": "tiny"}, on_a_device, on_a_device):
        assert reused_from(**change)[1] is None, change


def test_cancelling_a_running_job_kills_its_child(store, tmp_path):
    store.jobs.lease_seconds = 1
    job_id = enqueue(store, f"write-pid {tmp_path}/pid; sleep 600")
    with in_background(runner(store)) as thread:
        eventually((tmp_path / "pid").exists)
        store.jobs.cancel(job_id)
        eventually(lambda: not thread.is_alive())
    assert not is_alive((tmp_path / "pid").read_text())
    assert store.queries.job(job_id).state == "cancelled"


def test_with_s3_a_worker_needs_no_disk_of_the_apis(s3, tmp_path):
    urls = {"database_url": f"sqlite:///{tmp_path}/shared.db", "blob_url": s3.new_bucket()}
    with closing(open_store(tmp_path / "api", **urls)) as api, closing(open_store(tmp_path / "other", **urls)) as other:
        job_id = enqueue(api, "leave notes/a.txt hello")
        runner(other).run_queued()
        with api.ownership.open(api.queries.artifact(api.queries.job(job_id), "notes/a.txt")) as artifact:
            assert artifact.read() == b"hello"
    assert not list(tmp_path.rglob("blobs"))
