import pytest

from tests.support.racing import at_once
from tests.support.stores import PASSED, report_of
from tilegate.report.model import DeviceReport
from tilegate.store.devices.queries import LabQueries
from tilegate.store.devices.runs import Lab, UnknownDevice
from tilegate.store.jobs.state_machine import MAX_LOSSES, ORDER, LeaseLost, NewJob

DIGEST = "0" * 64


def park(store, *wanted, project="p", patience=60):
    job = store.jobs.submit(NewJob("{}", project, "model"))
    store.jobs.park(store.jobs.claim("worker")[0], PASSED, {ORDER: DIGEST}, wanted, patience)
    return job.id


def attach(store, name, *labels, projects=None, fault=None):
    store.lab.check_in(name, labels, f"the board {name}", projects, fault)


def answer(store, lease, status="passed", message=None, cause=None):
    store.lab.finish(lease, DeviceReport(name=lease.device, status=status, message=message, cause=cause))


def test_a_parked_job_holds_no_worker_and_ends_with_its_last_device(store):
    job_id = park(store, "a", "riscv")
    attach(store, "a")
    attach(store, "b", "riscv")
    assert store.jobs.claim("worker") is None and store.jobs.reap() == 0
    first, second = store.lab.claim("a"), store.lab.claim("b")
    assert store.lab.order(first) == DIGEST
    answer(store, first)
    assert report_of(store, job_id) is None
    answer(store, second, "failed", "the kernel conv_0 differs")
    report = report_of(store, job_id)
    assert (report.verdict, report.blame.device, [each.name for each in report.devices]) == ("failed", "b", ["a", "b"])


def test_two_devices_that_answer_at_once_end_the_job_once(store):
    attach(store, "a")
    attach(store, "b")
    for _ in range(5):
        job_id = park(store, "a", "b")
        leases = store.lab.claim("a"), store.lab.claim("b")
        at_once(*(lambda lease=lease: answer(store, lease) for lease in leases))
        assert report_of(store, job_id).verdict == "passed"


def test_a_device_runs_one_job_at_a_time_of_its_own_projects_while_it_is_healthy(store):
    park(store, "a", project="secret")
    mine, _ = park(store, "a"), park(store, "a")
    with pytest.raises(UnknownDevice):
        store.lab.claim("a")
    attach(store, "a", projects=["p"], fault="2 + 2 came out as 5")
    assert store.lab.claim("a") is None
    attach(store, "a", projects=["p"])
    assert [lease.job_id for lease in at_once(*[lambda: store.lab.claim("a")] * 4) if lease] == [mine]


def test_a_lost_run_goes_to_another_device_and_the_first_can_no_longer_answer(store):
    job_id = park(store, "riscv")
    attach(store, "a", "riscv")
    attach(store, "b", "riscv")
    stale = Lab(store.database, lease_seconds=-1).claim("a")
    assert store.lab.reap() == 1
    attach(store, "a", "riscv")
    assert store.lab.claim("a") is None
    current = store.lab.claim("b")
    with pytest.raises(LeaseLost):
        answer(store, stale, "failed")
    answer(store, current)
    assert report_of(store, job_id).verdict == "passed"


def test_a_device_that_keeps_breaking_gives_error(store):
    job_id = park(store, "a")
    for _ in range(MAX_LOSSES):
        attach(store, "a")
        answer(store, store.lab.claim("a"), "not_run", "it hung")
        assert store.lab.claim("a") is None  # until it passes its health check again
    report = report_of(store, job_id)
    assert report.verdict == "error" and "3 attempts" in report.summary and "it hung" in report.summary


def test_a_program_that_a_device_cannot_run_ends_at_once_and_costs_it_nothing(store):
    attach(store, "a")
    job_id, following = park(store, "a"), park(store, "a")
    answer(store, store.lab.claim("a"), "not_run", "NonZero#0 runs on the host", "unsupported")
    report = report_of(store, job_id)
    assert (report.verdict, report.devices[0].cause) == ("error", "unsupported") and "NonZero#0" in report.summary
    assert store.lab.claim("a").job_id == following


@pytest.mark.parametrize(("fault", "cause"), [(None, "no device with that name"), ("wrong sums", "quarantined")])
def test_a_job_whose_device_never_comes_says_so(store, fault, cause):
    attach(store, "a" if fault else "b", fault=fault)
    job_id = park(store, "a", patience=-1)
    assert store.lab.reap() == 1
    report = report_of(store, job_id)
    assert report.verdict == "error" and cause in report.summary


def test_cancelling_a_parked_job_frees_its_device(store):
    attach(store, "a")
    cancelled, following = park(store, "a", "a"), park(store, "a")
    lease = store.lab.claim("a")
    assert store.jobs.cancel(cancelled)
    with pytest.raises(LeaseLost):
        store.lab.renew(lease)
    assert store.lab.claim("a").job_id == following


def test_a_name_that_goes_to_another_project_leaves_its_past_behind(store):
    attach(store, "a", projects=["p"], fault="cannot reach secret-board")
    attach(store, "a", projects=["q"])
    assert "secret" not in repr(LabQueries(store.database).devices(["q"]))
