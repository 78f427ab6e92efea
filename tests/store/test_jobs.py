import pytest
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError

from tests.support.racing import at_once
from tests.support.stores import PASSED, report_of
from tilegate.report import Blame, Finding, Numerics, PassReport, Report
from tilegate.store.jobs.request import JobRequest
from tilegate.store.jobs.state_machine import MAX_LOSSES, MAX_OVERRUNS, Jobs, KeyReused, LeaseLost, NewJob
from tilegate.store.tables import Artifact, Job


def submit(store, project="p", priority=0):
    return store.jobs.submit(NewJob("{}", project, "model", priority=priority)).id


def claim(store):
    return store.jobs.claim("worker")[0]


def claim_and_let_expire(store):
    return Jobs(store.database, lease_seconds=-1).claim("dead")[0]


def test_a_job_goes_from_queued_through_running_to_done(store):
    job_id = submit(store)
    assert store.queries.job(job_id).state == "queued"
    lease, job = store.jobs.claim("worker")
    assert (job.id, job.state, job.attempt, job.worker, job.request) == (job_id, "running", 1, "worker", "{}")
    assert store.jobs.claim("another") is None

    report = Report(verdict="failed", summary="Broken.", blame=Blame(pass_="tile", rule="fits"))
    store.jobs.finish(lease, report)
    job = store.queries.job(job_id)
    assert (job.state, job.verdict, job.blamed_pass, job.blamed_rule) == ("done", "failed", "tile", "fits")
    assert job.created <= job.started <= job.finished
    assert report_of(store, job_id) == report


def test_claims_go_to_the_idlest_project_then_by_priority_then_by_age(store):
    first, second, urgent = submit(store, "nightly"), submit(store, "nightly"), submit(store, "nightly", priority=5)
    other = submit(store, "other")
    assert [claim(store).job_id for _ in range(4)] == [urgent, other, first, second]


def test_one_worker_gives_a_single_job_its_turn_in_a_long_queue(store):
    for _ in range(20):
        submit(store, "nightly", priority=9)
    store.jobs.finish(claim(store), PASSED)
    single = submit(store, "other")
    assert claim(store).job_id == single


def test_a_key_makes_one_job_in_its_project_however_the_requests_race(store):
    def send(request="{}", project="p"):
        return store.jobs.submit(NewJob(request, project, "model", idempotency_key="k")).id

    [only] = set(at_once(*[send] * 4))
    assert send(project="other") != only
    with pytest.raises(KeyReused, match=only):
        send('{"other": 1}')


def test_cancelling_stops_a_queued_or_running_job_and_not_one_that_ended(store):
    done, running, queued = (submit(store) for _ in range(3))
    store.jobs.finish(claim(store), PASSED)
    lease = claim(store)
    assert [store.jobs.cancel(job_id) for job_id in (done, running, queued, queued)] == [False, True, True, False]
    with pytest.raises(LeaseLost):
        store.jobs.finish(lease, PASSED)
    assert [store.queries.job(job_id).state for job_id in (done, running, queued)] == ["done", "cancelled", "cancelled"]
    assert store.jobs.claim("worker") is None


def test_an_equal_job_of_the_same_project_lends_its_report_and_artifacts(store):
    first = submit(store)
    store.jobs.finish(claim(store), PASSED, {"detail": "d" * 64}, fingerprint="f")
    submit(store)
    store.jobs.finish(claim(store), Report(verdict="error", summary="Broke."), fingerprint="broke")
    submit(store, "other")
    assert not store.jobs.reuse(claim(store), "f")

    second = submit(store)
    lease = claim(store)
    assert [store.jobs.reuse(lease, fingerprint) for fingerprint in ("g", "broke", "f")] == [False, False, True]
    assert store.queries.job(second).reused_from == first
    assert first in report_of(store, second).notes[-1]
    with store.database.reading() as session:
        assert session.scalar(select(Artifact.digest).where(Artifact.job_id == second)) == "d" * 64


def test_a_lone_snapshots_name_counts_for_reuse_and_a_lone_graphs_does_not():
    one, other = ({"name": name, "digest": "0" * 64} for name in ("Before_001_A.json", "After_030_B.json"))
    assert JobRequest(graph=one).fingerprint("c") == JobRequest(graph=other).fingerprint("c")
    assert JobRequest(snapshots=[one]).fingerprint("c") != JobRequest(snapshots=[other]).fingerprint("c")


def test_a_job_that_overruns_is_tried_again_and_then_blames_the_pass(store):
    job_id, report = submit(store), Report(verdict="failed", summary="Too slow.", blame=Blame(pass_="tile"))
    for _ in range(MAX_OVERRUNS):
        assert store.queries.job(job_id).state == "queued"
        store.jobs.overrun(claim(store), report)
    assert report_of(store, job_id) == report


def test_racing_workers_claim_each_job_once(store):
    ids = [submit(store, project=f"p{k % 3}") for k in range(40)]

    def drain():
        return [lease.job_id for lease, _ in iter(lambda: store.jobs.claim("worker"), None)]

    claimed = [job_id for taken in at_once(*[drain] * 6) for job_id in taken]
    assert sorted(claimed) == sorted(ids)


def test_a_superseded_attempt_can_write_nothing_and_nor_can_a_finished_one(store):
    job_id = submit(store)
    stale = claim_and_let_expire(store)
    assert store.jobs.reap() == 1
    current = claim(store)

    def assert_shut_out(lease):
        jobs = store.jobs
        for write, *arguments in (
            (jobs.renew,),
            (jobs.record, 0, [PassReport(name="import")], "tile"),
            (jobs.finish, Report(verdict="failed", summary="Stale.")),
            (jobs.release,),
            (jobs.lose, "stale"),
        ):
            with pytest.raises(LeaseLost):
                write(lease, *arguments)

    assert_shut_out(stale)
    store.jobs.finish(current, PASSED)
    assert_shut_out(current)
    assert report_of(store, job_id) == PASSED


def test_only_expired_leases_are_reaped_and_a_late_renewal_still_saves_one(store):
    live, late, dead = (submit(store) for _ in range(3))
    claim(store)
    store.jobs.renew(claim_and_let_expire(store))
    claim_and_let_expire(store)
    assert sum(at_once(*[store.jobs.reap] * 4)) == 1
    jobs = [store.queries.job(job_id) for job_id in (live, late, dead)]
    assert [(job.state, job.losses) for job in jobs] == [("running", 0), ("running", 0), ("queued", 1)]


def test_a_finish_that_races_the_reaper_either_ends_the_job_or_leaves_it_queued(store):
    for _ in range(15):
        job_id = submit(store)
        lease = claim_and_let_expire(store)

        def finish(lease=lease):
            try:
                store.jobs.finish(lease, PASSED)
            except LeaseLost:
                return False
            return True

        finished, reaped = at_once(finish, store.jobs.reap)
        assert (finished, reaped, store.queries.job(job_id).state) in [(True, 0, "done"), (False, 1, "queued")]
        if reaped:
            store.jobs.finish(claim(store), PASSED)


def test_a_job_lost_too_often_ends_with_the_reason_the_pass_and_its_rows(store):
    job_id = submit(store)
    for _ in range(MAX_LOSSES):
        lease = claim(store)
        store.jobs.record(lease, 0, [PassReport(name="import", status="passed")], "tile")
        store.jobs.lose(lease, "it crashed")
    report = report_of(store, job_id)
    assert report.verdict == "error"
    assert report.summary == "No answer after 3 attempts. The last was lost, in pass tile: it crashed."
    assert [row.name for row in report.passes] == ["import"]
    assert store.jobs.count_queued() == 0


def test_releases_are_not_held_against_a_job(store):
    job_id = submit(store)
    for _ in range(MAX_LOSSES + 1):
        lease = claim(store)
        store.jobs.record(lease, 0, [], "tile")
        store.jobs.release(lease)
    job = store.queries.job(job_id)
    assert (job.state, job.losses, job.worker, job.current_pass) == ("queued", 0, None, None)


def test_rows_are_those_of_the_current_attempt_and_the_report_replaces_them(store):
    job_id = submit(store)

    def rows():
        return [(row.name, row.status) for row in store.queries.passes(store.queries.job(job_id))]

    lease = claim(store)
    store.jobs.record(lease, 0, [PassReport(name="old")])
    store.jobs.release(lease)
    assert rows() == []
    lease = claim(store)
    store.jobs.record(lease, 0, [PassReport(name="import", status="passed")])
    store.jobs.record(lease, 1, [PassReport(name="tile", status="passed")])
    assert rows() == [("import", "passed"), ("tile", "passed")]
    store.jobs.finish(lease, Report(verdict="failed", summary="", passes=[PassReport(name="import", status="failed")]))
    assert rows() == [("import", "failed")]


def test_nul_lone_surrogates_and_nan_can_be_stored(store):
    job_id, name = submit(store), "a\0b\ud800"
    finding = Finding(rule="r", code="C", message=name, origin=[name])
    row = PassReport(name=name, numerics=Numerics(max_abs_error=float("nan")), findings=[finding])
    lease = claim(store)
    store.jobs.record(lease, 0, [row], name)
    store.jobs.finish(lease, Report(verdict="failed", summary=name, blame=Blame(pass_=name), passes=[row]))
    assert store.queries.job(job_id).summary == "a\\x00b\\ud800"
    [stored] = report_of(store, job_id).passes
    assert (stored.findings[0].origin, stored.numerics.max_abs_error) == (["a\0b\\ud800"], None)


def test_the_database_itself_refuses_impossible_states(store):
    submit(store)
    for change in ({"state": "paused"}, {"state": "running"}, {"state": "done"}, {"state": "cancelled"}):
        with pytest.raises(IntegrityError), store.database.writing() as session:
            session.execute(update(Job).values(change))
