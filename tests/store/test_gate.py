from datetime import UTC, datetime, timedelta

import pytest

from tests.support.stores import NO_ANSWER, PASSED, failed, passed, ran, request_for
from tilegate.errors import Rejected
from tilegate.store.history.models import NewWaiver, Thresholds, Unknown

BASE, HEAD = {"branch": "main", "commit": "base"}, {"branch": "topic", "commit": "head"}


def gate(store, commit="head", against="main", **thresholds):
    return store.history.gate("default", commit, against, Thresholds(**thresholds))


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
