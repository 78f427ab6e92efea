from itertools import permutations

import pytest

from tests.support.stores import NO_ANSWER, PASSED, batch_of, failed, finish_next, passed, ran, request_for
from tilegate.store.filters import FindingFilter, JobFilter
from tilegate.store.history.models import Unknown
from tilegate.store.history.questions import CauseFilter, ModelFilter

MODEL = ModelFilter(name="model.onnx", branch="main")


def at(store, number, report=PASSED, **options):
    """A job of commit `number` of a straight line."""
    return ran(store, report, **{"branch": "main", "commit": f"c{number}", "parent": f"c{number - 1}"} | options)


def commits(store, wanted=MODEL):
    return [point.commit for point in store.history.trend(wanted, 50).points]


def test_parents_order_commits_whatever_order_they_arrive_in(store):
    for project, order in enumerate(list(permutations(range(4)))[::3]):
        for number in order:
            at(store, number, project=str(project))
        assert commits(store, MODEL.model_copy(update={"project": str(project)})) == ["c0", "c1", "c2", "c3"], order


def test_times_order_commits_and_a_parent_beats_a_wrong_clock(store):
    ran(store, branch="main", commit="late", commit_time="2020-03-01T00:00Z")
    ran(store, branch="main", commit="child", commit_time="1999-01-01T00:00Z", parent="early")
    ran(store, branch="main", commit="early", commit_time="2020-01-01T00:00Z")
    assert commits(store) == ["early", "child", "late"]


def test_parents_named_in_a_circle_do_no_harm(store):
    for commit, parent in ("ab", "bc", "ca", "dd"):
        ran(store, branch="main", commit=commit, parent=parent)
    assert sorted(commits(store)) == ["a", "b", "c", "d"]


def test_the_first_failure_is_where_the_present_run_of_failures_began(store):
    past = {5: failed("allocate"), 1: failed("fuse"), 4: failed("tile"), 2: PASSED, 3: NO_ANSWER}
    for number, report in past.items():
        at(store, number, report)
    at(store, 6, branch="mend")
    onset = store.history.first_bad_commit(MODEL)
    assert (onset.failing, onset.last_passed.commit, onset.latest.commit) == (True, "c2", "c5")
    assert (onset.first_failed.commit, onset.first_failed.blamed_pass, onset.unanswered) == ("c4", "tile", ["c3"])
    at(store, 4)  # a rerun under another compiler takes the first job's place
    assert store.history.first_bad_commit(MODEL).first_failed.commit == "c5"
    at(store, 7)
    assert not store.history.first_bad_commit(MODEL).failing
    with pytest.raises(Unknown, match="No job named 'other'"):
        store.history.first_bad_commit(ModelFilter(name="other"))


def test_failures_are_one_bug_when_pass_rule_and_kind_of_op_agree(store):
    same = [at(store, 3, failed(op="view#1"), name="a"), at(store, 1, failed(op="view#9"), name="b", branch="old")]
    for other in (failed(op="matmul#1"), failed(rule="other"), failed("fuse")):
        at(store, 2, other)
    at(store, 2, failed(), project="elsewhere")
    causes = store.history.causes(CauseFilter(), ["default"], 50).items
    assert [cause.jobs for cause in causes] == [1, 1, 1, 2]
    bug = causes[-1]
    assert (bug.blamed_pass, bug.rule, bug.op_kind) == ("tile", "fits", "view")
    assert (bug.first.commit, bug.last.commit) == ("c1", "c3") and bug.first_seen < bug.last_seen
    assert [job.id for job in store.queries.jobs(JobFilter(cause=bug.id), None, 50).items] == same[::-1]
    assert [cause.jobs for cause in store.history.causes(CauseFilter(branch="old"), None, 50).items] == [1]


def test_a_trend_has_every_measure_at_each_commit_of_one_target(store):
    for number in (3, 1, 2):
        at(store, number, passed(cycles=number * 2**40, peak=number, moved=10 * number))
    at(store, 2, passed(cycles=5), target="tiny")
    older, newer = (point.measures for point in store.history.trend(MODEL, 2).points)
    assert (older.cycles, newer.cycles, newer.peak_bytes, newer.ddr_bytes) == (2 * 2**40, 3 * 2**40, {"UB": 3}, 30)
    assert (newer.max_abs_error, newer.pass_seconds) == (0.25, {"tile": 0.5})
    assert commits(store, MODEL.model_copy(update={"target": "tiny"})) == ["c2"]


def test_two_jobs_differ_in_request_outcome_passes_and_findings(store):
    jobs = [store.queries.job(ran(store, passed())), store.queries.job(ran(store, failed(), seed=7))]
    diff = store.history.diff_jobs(*jobs)
    assert [(each.field, each.before, each.after) for each in diff.request] == [("options.seed", 0, 7)]
    assert {"verdict", "blame.pass", "cycles", "peak_bytes.UB"} <= {each.field for each in diff.outcome}
    assert [(each.name, each.before, each.after) for each in diff.passes] == [("tile", "passed", "failed")]
    assert ([each.rule for each in diff.findings_new], diff.findings_gone) == (["fits"], [])


def test_builds_are_listed_and_compared_by_commit_or_by_batch(store):
    for name in ("same", "slower", "gone"):
        at(store, 1, passed(), name=name)
    batch = batch_of(store, "same", "slower", "new", branch="main", commit="c2", parent="c1")
    for report in (passed(), passed(cycles=1001)):
        finish_next(store, report)
    builds = store.history.builds("default", "main", 5).items
    assert [(each.commit, each.verdict, len(each.results)) for each in builds] == [("c2", None, 3), ("c1", "passed", 3)]
    finish_next(store, failed())
    for after in ("c2", batch.id):
        changes = store.history.diff_builds("default", "c1", after).changes
        assert {each.name: each.kind for each in changes} == {
            "new": "new_failure",
            "gone": "missing",
            "slower": "cycles",
        }


def test_findings_are_filtered_and_paged_and_a_nul_in_a_nodes_name_is_escaped(store):
    report = failed(node="a\0b")
    report.passes[0].findings *= 3
    job_id = at(store, 1, report)
    at(store, 2, failed("fuse", "other", "add#1"), name="other")
    store.admission.submit(request_for(store))
    for wanted in ({"pass": "tile"}, {"rule": "fits"}, {"op_kind": "view"}, {"commit": "c1"}, {"job": job_id}):
        first = store.queries.findings(FindingFilter(**wanted), None, 2)
        second = store.queries.findings(FindingFilter(**wanted), None, 2, first.next)
        assert [each.origin for each in first.items + second.items] == [["a\\x00b"]] * 3 and second.next is None


def test_a_model_fails_while_any_of_its_jobs_does_and_a_trend_can_follow_one(sqlite_store):
    store = sqlite_store
    for number, report in enumerate([passed(), failed("tile"), *[failed("fuse")] * 12]):
        at(store, number, report, dims={"seq": 128})
        small = at(store, number, passed(cycles=16), dims={"seq": 16})
    onset = store.history.first_bad_commit(MODEL)
    assert (onset.last_passed.commit, onset.first_failed.commit, onset.first_of_cause.commit) == ("c0", "c1", "c2")
    assert {point.variant for point in store.history.trend(MODEL, 50).points} == {"seq=128"}
    assert [point.measures.cycles for point in store.history.trend(MODEL, 50, like=small).points] == [16] * 14


def test_with_no_target_named_the_choice_does_not_depend_on_arrival(sqlite_store):
    for project, targets in enumerate(permutations(["big", "default", "tiny"])):
        for target in targets:
            at(sqlite_store, 1, project=str(project), target=target)
        trend = sqlite_store.history.trend(MODEL.model_copy(update={"project": str(project)}), 5)
        assert (trend.points[0].target, trend.other_targets) == ("default", ["big", "tiny"])


def test_filters_take_a_short_commit_a_remote_branch_and_capitals(store):
    commit = "4f2a9c1d" + "e" * 32
    job_id = ran(store, failed(), branch="main", commit=commit)
    ran(store, branch="main", commit="4f2a9c1e" + "e" * 32)
    for wanted in ({"commit": commit[:8]}, {"branch": "origin/main", "verdict": "FAILED"}):
        assert [job.id for job in store.queries.jobs(JobFilter(**wanted), None, 9).items] == [job_id]
        assert [each.job_id for each in store.queries.findings(FindingFilter(**wanted), None, 9).items] == [job_id]
    assert store.queries.jobs(JobFilter(commit=commit[:8]), ["other"], 9).items == []
