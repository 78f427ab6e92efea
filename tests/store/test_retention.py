import pytest

from tests.support.stores import batch_of, failed, finish_next, ran, request_for, upload
from tilegate.store import retention
from tilegate.store.blobs.ownership import BlobOwnership
from tilegate.store.filters import FindingFilter
from tilegate.store.history.models import Thresholds
from tilegate.store.history.questions import CauseFilter


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(retention, "GRACE_SECONDS", -1)


def contents(store):
    return {path.read_bytes() for path in store.blobs.root.rglob("*") if path.is_file()}


def test_old_jobs_go_with_their_blobs_but_never_a_pinned_or_an_open_one(store, no_grace):
    old = [ran(store, failed(), graph=graph) for graph in (b"old", b"shared")]
    store.admission.submit(request_for(store, b"shared"))
    pinned = finish_next(store, failed(), {"file": upload(store, "file", b"artifact").digest})
    store.admission.amend(store.queries.job(pinned), None, pinned=True)
    queued = store.admission.submit(request_for(store, b"queued")).id

    assert dict(store.retention.prune(days=1)) == {"jobs": 0, "blobs": 0}
    assert store.retention.count_prunable(days=0) == 2
    assert dict(store.retention.prune(days=0)) == {"jobs": 2, "blobs": 1}
    assert [bool(store.queries.job(job_id)) for job_id in (*old, pinned, queued)] == [False, False, True, True]
    assert contents(store) == {b"shared", b"artifact", b"queued"}
    assert [cause.jobs for cause in store.history.causes(CauseFilter(), None, 9).items] == [1]
    assert [finding.job_id for finding in store.queries.findings(FindingFilter(), None, 9).items] == [pinned]


def test_a_batch_stays_whole_until_it_has_finished(store):
    batch_id = batch_of(store, "a", "b").id
    finish_next(store, failed())
    assert store.retention.prune(days=0).jobs == 0
    finish_next(store)
    assert (store.retention.prune(days=0).jobs, store.batches.get(batch_id)) == (2, None)


def test_a_blob_waits_a_while_for_its_job_and_is_then_asked_for_again(store, request):
    digest = upload(store, "early", b"early").digest
    assert store.retention.prune(None).blobs == 0
    request.getfixturevalue("no_grace")
    assert store.retention.prune(None).blobs == 1
    assert BlobOwnership(store.database, store.blobs).missing("default", [digest]) == [digest]


def test_each_branch_keeps_its_newest_build_and_a_pruned_baseline_is_no_answer(store):
    def verdict(commit):
        return store.history.gate("default", commit, "main", Thresholds()).verdict

    pinned = ran(store, name="a", branch="main", commit="c1")
    store.admission.amend(store.queries.job(pinned), None, pinned=True)
    ran(store, failed(), name="b", branch="main", commit="c1")
    kept = [
        ran(store, name="a", branch=branch, commit=commit, parent="c1")
        for branch, commit in (("main", "c2"), ("topic", "p1"))
    ]
    coming = store.admission.submit(request_for(store, name="a", branch="main", commit="c3", parent="c2"))
    assert (store.retention.count_prunable(days=0), store.retention.prune(days=0).jobs) == (1, 1)
    assert all(map(store.queries.job, kept)) and (verdict("p1"), verdict("c1")) == ("error", "error")
    assert finish_next(store) == coming.id and verdict("c3") == "passed"
    assert store.retention.prune(days=0).jobs == 1
    assert [build.commit for build in store.history.builds("default", "main", 9).items] == ["c3"]
    ran(store, name="a", branch="main", commit="c1")
    assert verdict("p1") == "passed"
