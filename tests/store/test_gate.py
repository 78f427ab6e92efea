from datetime import UTC, datetime, timedelta

import pytest

from tests.support.stores import (
    NO_ANSWER,
    PASSED,
    failed,
    finish_next,
    passed,
    passed_on,
    ran,
    rejected,
    request_for,
    upload,
)
from tilegate.errors import Rejected
from tilegate.store.history.models import NewWaiver, Thresholds, Unknown
from tilegate.store.history.questions import ModelFilter

BASE, HEAD = {"branch": "main", "commit": "base"}, {"branch": "topic", "commit": "head"}


def gate(store, commit="head", against="main", branch=None, **thresholds):
    return store.history.gate("default", commit, against, Thresholds(**thresholds), branch)


def ran_with(store, report, files, **options):
    """Run a job that has these parts beside its graph."""
    store.admission.submit(request_for(store, **options).model_copy(update=files))
    return finish_next(store, report)


def listed(judged):
    return [(change.name, change.variant, change.kind) for change in judged.changes]


def kinds(judged):
    return {change.name: (change.kind, change.blocks) for change in judged.changes}


def waive(store, name, days=1, **narrowing):
    expires = datetime.now(UTC) + timedelta(days)
    return store.waivers.add(NewWaiver(name=name, reason="Known.", expires=expires, **narrowing), "me")


def test_only_what_got_worse_blocks(store):
    models = {
        "broke": (passed(), failed(), ("new_failure", True)),
        "broke anew": (failed(), failed("fuse"), ("new_failure", True)),
        "born broken": (None, failed(), ("new_failure", True)),
        "gone": (passed(), None, ("missing", True)),
        "slower": (passed(), passed(cycles=1051), ("cycles", True)),
        "larger": (passed(), passed(peak=1051), ("memory", True)),
        "known": (failed(op="view#1"), failed(op="view#2"), ("known_failure", False)),
        "mended": (failed(), passed(), ("fixed", False)),
        "faster": (passed(), passed(cycles=900), ("improved", False)),
        "born sound": (None, passed(), ("added", False)),
        "at the threshold": (passed(), passed(cycles=1050, peak=1050), None),
    }
    for name, (*reports, _) in models.items():
        for report, labels in zip(reports, (BASE, HEAD), strict=True):
            if report:
                ran(store, report, name=name, **labels)
    judged = gate(store)
    assert (judged.verdict, judged.baseline) == ("failed", "base")
    assert kinds(judged) == {name: change for name, (_, _, change) in models.items() if change}
    assert {"slower", "larger"}.isdisjoint(kinds(gate(store, cycles_percent=6, memory_percent=6)))


def test_a_job_with_no_answer_is_never_green_even_if_waived_or_failing_before(store):
    ran(store, failed(), **BASE)
    waive(store, "model.onnx")
    job = store.admission.submit(request_for(store, **HEAD))
    assert (gate(store).verdict, gate(store).pending) == ("error", 1)
    store.jobs.cancel(job.id)
    assert (gate(store).verdict, gate(store).pending) == ("error", 0)
    ran(store, NO_ANSWER, **HEAD)
    assert gate(store).verdict == "error"
    ran(store, failed(), **HEAD)
    assert gate(store).verdict == "passed"


def test_a_waiver_covers_what_it_names_until_it_expires(store):
    ran(store, passed(), **BASE)
    ran(store, passed(cycles=2000), **HEAD)
    for other in ({"change": "memory"}, {"target": "tiny"}, {"project": "other"}):
        waive(store, "model.onnx", **other)
    waive(store, "other")
    assert gate(store).verdict == "failed"
    waiver = waive(store, "model.onnx", change="cycles")
    assert (gate(store).verdict, gate(store).changes[0].waiver.reason) == ("passed", "Known.")
    store.waivers.end(waiver.id, None)
    assert gate(store).verdict == "failed"
    assert [len(store.waivers.all(["default"], expired).items) for expired in (False, True)] == [3, 4]
    with pytest.raises(Rejected, match="in the future"):
        waive(store, "model.onnx", days=-1)


def test_the_baseline_is_the_ancestor_on_the_branch_and_else_its_newest_commit(store):
    ran(store, passed(), branch="main", commit="newer", parent="base")
    ran(store, failed(), **BASE)  # it arrives last, but is older
    ran(store, failed(), **HEAD, parent="base")
    ran(store, failed(), branch="topic", commit="orphan")
    assert (gate(store).baseline, gate(store).verdict) == ("base", "passed")
    assert (gate(store, "orphan").baseline, gate(store, "orphan").verdict) == ("newer", "failed")
    assert (gate(store, "newer").baseline, gate(store, "base").baseline) == ("base", None)


def test_where_the_baseline_gave_no_answer_the_one_before_stands(store):
    ran(store, passed(), branch="main", commit="older")
    ran(store, NO_ANSWER, **BASE, parent="older")
    ran(store, passed(cycles=2000), **HEAD)
    assert kinds(gate(store)) == {"model.onnx": ("cycles", True)}


def test_a_misspelt_commit_or_branch_is_not_a_pass(store):
    ran(store, **HEAD)
    with pytest.raises(Unknown, match="commit 'haed'"):
        gate(store, "haed")
    with pytest.raises(Unknown, match="branch 'mian'"):
        gate(store, against="mian")


def test_it_says_when_a_model_lost_its_measures(store):
    ran(store, passed(), **BASE)
    ran(store, PASSED, **HEAD)
    assert "not compared for 1 model" in gate(store).summary


def test_a_later_job_of_another_request_hides_no_failure(sqlite_store):
    store = sqlite_store
    others = {"graph": {"graph": b"speech"}, "size": {"dims": {"seq": 16}}, "bisect": {"pass_limit": 1}}
    for name, other in others.items():
        ran(store, passed(), name=name, **BASE)
        ran(store, failed(), name=name, **HEAD)
        ran(store, passed(), name=name, **HEAD, **other)
    for report, content in ((failed(), b"small"), (passed(), b"large")):
        ran_with(store, report, {"target": upload(store, "target.toml", content)}, name="target", **HEAD)
    older = ran(store, passed(), name="rerun", **HEAD)
    ran(store, failed(), name="rerun", seed=1, **HEAD)
    store.admission.rerun(store.queries.job(older))
    finish_next(store, passed())
    blocked = [(change.name, change.kind) for change in gate(store).changes if change.blocks]
    assert blocked == [(name, "new_failure") for name in sorted([*others, "target", "rerun"])]


def test_replaces_withdraws_a_job_and_its_equals_from_its_own_build_only(store):
    elsewhere = ran(store, passed(), **BASE)
    first, _ = (ran(store, failed(), name="misnamed", **HEAD) for _ in range(2))
    ran(store, passed(), replaces=first, **HEAD)
    assert (gate(store).verdict, gate(store).models) == ("passed", 1)
    store.admission.rerun(store.queries.job(first))
    finish_next(store, failed())
    assert gate(store).verdict == "failed"
    for job_id, reason in ((elsewhere, "another branch or commit"), ("nothing", "no check or trace")):
        with pytest.raises(Rejected, match=reason):
            ran(store, replaces=job_id, **HEAD)
    assert store.jobs.count_queued() == 0


def test_several_jobs_of_a_model_pair_by_dims_and_then_by_the_closest_request(sqlite_store):
    store = sqlite_store
    for labels, sizes in ((BASE, (400, 5)), (HEAD, (6, 401))):
        for seq in sizes:
            ran(store, passed(cycles=seq // 100 + 1), name="resized", dims={"seq": seq}, **labels)
    for labels, broken in ((BASE, b"speech"), (HEAD, b"vision")):
        for graph in (b"vision", b"speech"):
            report, inject = (failed(), "a@tile") if graph == broken else (passed(), None)
            ran(store, report, name="swapped", graph=graph, inject=inject, **labels)
    for labels, seq in ((BASE, 128), (BASE, 16), (HEAD, 16)):
        ran(store, passed(), name="dropped", dims={"seq": seq}, **labels)
    assert listed(gate(store)) == [
        ("swapped", "inject=a@tile", "new_failure"),
        ("dropped", "seq=128", "missing"),
        ("swapped", None, "fixed"),
    ]


def test_a_bisecting_job_neither_stands_for_a_whole_one_nor_is_missed(sqlite_store):
    jobs = {"only": ([None], [3]), "on main": ([None, 3], [None]), "on topic": ([None], [None, 3])}
    for name, limits in jobs.items():
        for labels, each in zip((BASE, HEAD), limits, strict=True):
            for limit in each:
                ran(sqlite_store, failed(), name=name, pass_limit=limit, **labels)
    assert [(change.name, change.kind) for change in gate(sqlite_store).changes if change.blocks] == [
        ("only", "missing")
    ]


def test_equal_jobs_that_disagree_under_one_compiler_are_flaky_and_neither_is_reused(store):
    def submit(**labels):
        store.admission.submit(request_for(store, **labels))
        return store.jobs.claim("worker", "v1")[0]

    store.jobs.finish(submit(**BASE), passed(), fingerprint="f")
    assert store.jobs.reuse(submit(**HEAD), "f") and gate(store).verdict == "passed"
    store.jobs.finish(submit(**HEAD, fresh=True), failed(), fingerprint="f")
    retry = submit(**HEAD)
    assert not store.jobs.reuse(retry, "f")
    store.jobs.finish(retry, passed(), fingerprint="f")
    assert kinds(gate(store)) == {"model.onnx": ("flaky", True)}
    assert store.history.builds("default", "topic", 1).items[0].verdict == "failed"
    assert store.history.first_bad_commit(ModelFilter(name="model.onnx", branch="topic")).failing
    waiver = waive(store, "model.onnx", change="flaky")
    assert (gate(store).verdict, gate(store).standing) == ("passed", "known_failures")
    store.waivers.end(waiver.id, None)
    ran(store, passed(), compiler="v2", **HEAD)
    assert gate(store).standing == "passed"


def test_a_baseline_that_has_not_ended_is_no_answer_and_an_older_commit_excuses_nothing(sqlite_store):
    store = sqlite_store
    ran(store, failed(), branch="main", commit="older")
    ran(store, failed(), **HEAD, parent="base")
    queued = store.admission.submit(request_for(store, **BASE, parent="older"))
    assert (gate(store).baseline, gate(store).verdict, gate(store).pending) == ("base", "error", 1)
    store.jobs.cancel(queued.id)
    assert (gate(store).verdict, gate(store).pending) == ("error", 0)
    ran(store, passed(), **BASE)
    assert gate(store).verdict == "failed"
    ran(store, passed(), **HEAD)
    store.admission.submit(request_for(store, **BASE, devices=["board"]))
    assert gate(store).standing == "running"


def test_a_baseline_that_lost_models_and_a_waiver_of_nothing_are_pointed_out(sqlite_store):
    store = sqlite_store
    for name, labels in (("kept", {"commit": "older"}), ("lost", {"commit": "older"}), ("kept", {}), ("kept", HEAD)):
        ran(store, passed(), name=name, **BASE | labels)
    idle, wrong_target, useful = waive(store, "kpet"), waive(store, "kept", 2, target="tiny"), waive(store, "kept")
    assert "no 'kpet'" in idle.warning and "'kept' on 'tiny'" in wrong_target.warning and useful.warning is None
    lacking, *waivers = gate(store).notes
    assert "lacks lost on default, which older had" in lacking and gate(store).verdict == "passed"
    assert [note.split()[2] for note in waivers] == [wrong_target.id, idle.id]


def test_another_branchs_job_is_no_part_of_a_build(sqlite_store):
    ran(sqlite_store, passed(), **BASE)
    ran(sqlite_store, failed(), branch="experiment", commit="base")
    ran(sqlite_store, failed(), **HEAD, parent="base")
    assert gate(sqlite_store).verdict == "failed"
    assert [gate(sqlite_store, "base", branch=branch).verdict for branch in ("main", None)] == ["passed", "failed"]


def test_rejections_are_one_cause_only_if_they_say_the_same_but_for_numbers(sqlite_store):
    reasons = {
        "other": ("The op Foo is unknown.", "model.onnx is a Git LFS pointer.", "new_failure"),
        "other op": ("The op Conv2 is unknown.", "The op Conv3 is unknown.", "new_failure"),
        "same": ("softmax_3 needs 201,728 bytes.", "softmax_4 needs 98,304 bytes.", "known_failure"),
    }
    for name, (before, after, _) in reasons.items():
        ran(sqlite_store, rejected(before), name=name, **BASE)
        ran(sqlite_store, rejected(after), name=name, **HEAD)
    assert {name: kind for name, _, kind in listed(gate(sqlite_store))} == {
        name: each[2] for name, each in reasons.items()
    }


def test_a_merge_is_held_to_the_newest_commit_that_it_merged(sqlite_store):
    ran(sqlite_store, failed(), **HEAD, parents=["side", "base"])
    ran(sqlite_store, failed(), branch="topic", commit="side", parent="older")
    ran(sqlite_store, passed(), **BASE, parent="older")
    ran(sqlite_store, failed(), branch="main", commit="older")
    assert (gate(sqlite_store).baseline, gate(sqlite_store).verdict) == ("base", "failed")


def test_a_commit_that_a_force_push_abandoned_is_no_baseline_until_it_comes_back(store):
    ran(store, passed(), **BASE, commit_time="2020-01-01")
    ran(store, failed(), branch="main", commit="dropped", parent="base", commit_time="2020-01-03")
    ran(store, passed(), branch="main", commit="pushed", parent="base", commit_time="2020-01-02")
    ran(store, failed(), **HEAD, parent="dropped")
    ran(store, failed(), branch="topic", commit="orphan")
    assert (gate(store).baseline, gate(store, "orphan").baseline) == ("base", "pushed")
    assert not store.history.first_bad_commit(ModelFilter(name="model.onnx", branch="main")).failing
    ran(store, failed(), branch="main", commit="back", parent="dropped")
    assert gate(store).baseline == "dropped"


def test_input_sets_are_compared_one_by_one(sqlite_store):
    cases = {
        "dropped and slower": (passed_on((400, 9000), (5, 100)), passed_on((5, 200)), "cycles"),
        "dropped": (passed_on((400, 9000), (5, 100)), passed_on((5, 100)), None),
        "added": (passed_on((5, 100)), passed_on((400, 9000), (5, 100)), None),
        "one slower": (passed_on((400, 9000), (5, 100)), passed_on((400, 4000), (5, 200)), "cycles"),
        "smaller": (passed_on((400, 9000)), passed_on((5, 100)), None),
    }
    for name, (before, after, _) in cases.items():
        ran(sqlite_store, before, name=name, **BASE)
        ran(sqlite_store, after, name=name, **HEAD)
    long, short = (upload(sqlite_store, "in.npz", trips) for trips in (b"long", b"short"))
    ran_with(sqlite_store, passed_on((5, 900), (5, 100)), {"inputs": [long, short]}, name="by file", **BASE)
    ran_with(sqlite_store, passed_on((5, 200)), {"inputs": [short]}, name="by file", **HEAD)
    wanted = {name: (kind, True) for name, (*_, kind) in cases.items() if kind}
    assert kinds(gate(sqlite_store)) == wanted | {"by file": ("cycles", True)}


def test_a_short_commit_and_a_remote_branch_are_understood(store):
    old, new, twin = "4f2a9c1" + "0" * 33, "b00c1d2" + "1" * 33, "b00c1d2" + "2" * 33
    ran(store, passed(), branch="topic", commit=new, parent=old[:8])
    ran(store, passed(), branch="main", commit=old)
    ran(store, passed(), branch="main", commit=twin, parent=old[:7])
    for against in ("origin/main", "refs/heads/main", "refs/remotes/fork/main"):
        judged = gate(store, new[:8].upper(), against)
        assert (judged.commit, judged.against, judged.baseline, judged.notes) == (new, "main", old, [])
    with pytest.raises(Rejected, match="more of its digits"):
        gate(store, new[:7])


@pytest.mark.parametrize("lengths", [(7, 40), (40, 7), (9, 12)])
def test_a_hash_at_two_lengths_is_one_commit(store, lengths):
    first, second = lengths
    old, new = "4f2a9c1" + "0" * 33, "b00c1d2" + "1" * 33
    ran(store, passed(), name="dropped", branch="main", commit=old[:first])
    ran(store, failed(), name="broken", branch="topic", commit=new[:first], parent=old[:first])
    store.admission.submit(request_for(store, name="late", branch="topic", commit=new[:first]))
    store.admission.submit(request_for(store, name="kept", branch="main", commit=old[:second]))
    store.admission.submit(request_for(store, name="kept", branch="topic", commit=new[:second]))
    for _ in range(3):
        finish_next(store, passed())
    for length in lengths:
        judged = gate(store, new[:length])
        assert (judged.commit, judged.baseline, judged.notes) == (new[: max(lengths)], old[: max(lengths)], [])
        assert kinds(judged) == {
            "broken": ("new_failure", True),
            "dropped": ("missing", True),
            "late": ("added", False),
        }


def test_a_hash_that_fits_two_commits_is_refused_and_numbers_are_not_hashes(sqlite_store):
    for commit in ("b00c1d2" + "1" * 33, "b00c1d2" + "2" * 33, "1234567", "12345678"):
        ran(sqlite_store, passed(), branch="main", commit=commit)
    with pytest.raises(Rejected, match="more of its digits"):
        ran(sqlite_store, passed(), branch="main", commit="b00c1d2")
    assert gate(sqlite_store, "12345678").baseline == "1234567"


def test_a_pass_has_no_answer_where_the_baseline_never_gave_one(sqlite_store):
    ran(sqlite_store, NO_ANSWER, **BASE)
    ran(sqlite_store, passed(cycles=2000), **HEAD)
    assert kinds(gate(sqlite_store)) == {"model.onnx": ("no_answer", True)}
    ran(sqlite_store, passed(), **BASE)
    assert kinds(gate(sqlite_store)) == {"model.onnx": ("cycles", True)}


def test_a_second_job_of_one_size_does_not_stand_for_a_size_that_was_dropped(sqlite_store):
    ran(sqlite_store, failed(), dims={"seq": 128}, **BASE)
    for labels in (BASE, HEAD):
        ran(sqlite_store, passed(), dims={"seq": 16}, **labels)
    ran(sqlite_store, failed(), dims={"seq": 16}, seed=1, **HEAD)
    assert [change.kind for change in gate(sqlite_store).changes] == ["new_failure", "missing"]


def test_a_failure_is_not_excused_by_one_of_two_jobs_that_are_equally_close(sqlite_store):
    store = sqlite_store
    for labels in (BASE, HEAD):
        for file, report in (("short.npz", passed()), ("long.npz", failed())):
            content = f"{file} at {labels['commit']}".encode()
            ran(store, report, name="alike", graph=content, **labels)
            ran_with(store, report, {"inputs": [upload(store, file, content)]}, name="named", **labels)
    assert [(change.name, change.kind) for change in gate(store).changes] == [
        ("alike", "new_failure"),
        ("named", "known_failure"),
        ("alike", "fixed"),
    ]


def test_a_baseline_that_only_bisected_or_was_flaky_hides_no_slowdown(sqlite_store):
    store = sqlite_store
    ran(store, passed(), name="bisected", branch="main", commit="older")
    ran(store, PASSED, name="bisected", pass_limit=1, **BASE)
    for report in (passed(), failed()):
        ran(store, report, compiler="v1", name="flaky", **BASE)
    for name in ("bisected", "flaky"):
        ran(store, passed(cycles=2000), name=name, **HEAD)
    assert kinds(gate(store)) == {"bisected": ("cycles", True), "flaky": ("cycles", True)}


def test_a_force_push_does_not_excuse_what_a_commit_broke_since_its_own_parent(sqlite_store):
    bad, good = {"broke": failed(), "slower": passed(cycles=2000)}, {"broke": passed(), "slower": passed()}
    for commit, reports in (("base", bad), ("dropped", good), ("pushed", good)):
        for name, report in reports.items():
            ran(sqlite_store, report, name=name, branch="main", commit=commit, parent="base")
    for name, report in bad.items():
        ran(sqlite_store, report, name=name, **HEAD, parent="dropped")
    assert gate(sqlite_store).baseline == "base"
    assert listed(gate(sqlite_store)) == [("broke", None, "new_failure"), ("slower", None, "cycles")]


def test_the_trunk_of_a_project_with_no_main_is_its_first_branch(sqlite_store):
    ran(sqlite_store, passed(), branch="stable", commit="base")
    ran(sqlite_store, passed(cycles=2000), **HEAD, parent="base")
    [build] = sqlite_store.history.builds("default", "topic", 1).items
    assert (build.gate.against, build.gate.standing) == ("stable", "failed")


def test_an_unmerged_branch_does_not_mend_a_model_that_fails_on_the_trunk(sqlite_store):
    ran(sqlite_store, failed(), **BASE)
    ran(sqlite_store, passed(), **HEAD, parent="base")
    for commit in ("base", "next"):
        ran(sqlite_store, failed(), branch="main", commit=commit)
        onset = sqlite_store.history.first_bad_commit(ModelFilter(name="model.onnx"))
        assert (onset.failing, onset.first_failed.commit, onset.last_passed) == (True, "base", None)
    assert not sqlite_store.history.first_bad_commit(ModelFilter(name="model.onnx", branch="topic")).failing
