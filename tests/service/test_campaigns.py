"""A campaign is spread over jobs of low priority, and only its failures enter history."""

import pytest

from tests.support.api import post, problem, text_of
from tests.support.processes import tilegate_here
from tilegate.report import Report
from tilegate.report.fuzzing import Failure, Tally
from tilegate.store.jobs import campaigns
from tilegate.store.jobs.campaigns import CampaignSpec
from tilegate.store.jobs.request import JobRequest
from tilegate.store.jobs.state_machine import LeaseLost


@pytest.mark.slow
def test_two_shares_that_meet_one_bug_put_one_small_job_into_history(served, api, tmp_path, monkeypatch):
    monkeypatch.setattr(campaigns, "SHARE_GRAPHS", 2)
    flags = ("--graphs", 4, "--ops", "Sub", "--dtypes", "float32", "--inject", "swapped-operands@simplify")
    labels = ("--project", "p", "--name", "<nightly>", "-o", tmp_path / "out")
    done = served(lambda url: tilegate_here("fuzz", *flags, *labels, "--url", url))
    assert done.returncode == 1 and "1 distinct failure, in 4 graphs" in done.stdout

    [campaign] = api.get("/v1/campaigns").json()["items"]
    [(name, failure)] = campaign["tally"]["failures"].items()
    [job] = api.get("/v1/jobs").json()["items"]
    assert (job["id"], job["name"], job["blamed_pass"]) == (failure["job"], f"<nightly>/{name}", "simplify")
    assert (tmp_path / "out" / name / "model.onnx").is_file()
    assert "<nightly>" in text_of(api.get("/campaigns"))
    page = api.get(f"/campaigns/{campaign['id']}")
    assert name in text_of(page) and f'/jobs/{job["id"]}"' in page.text and "<nightly>" not in page.text
    assert "Campaign" in text_of(api.get(f"/jobs/{job['source_id']}"))
    assert "share of a campaign" in problem(api.post(f"/v1/jobs/{job['source_id']}/rerun"), 409)


def test_ordinary_jobs_go_first_and_a_cancelled_campaign_is_not_green(api, sqlite_store):
    campaign = api.post("/v1/campaigns", json={"graphs": 120}).json()
    job = post(api).json()
    assert (campaign["size"], sqlite_store.jobs.claim("worker")[0].job_id) == (3, job["id"])
    api.post(f"/v1/batches/{campaign['id']}/cancel")
    ended = api.get(f"/v1/campaigns/{campaign['id']}").json()
    assert ended["verdict"] == "error" and "120 of its 120 graphs were not checked" in ended["summary"]


def test_a_share_is_counted_once_though_it_runs_twice(store):
    campaign_id = store.campaigns.submit(CampaignSpec(graphs=1))
    stale, _ = store.jobs.claim("first")
    store.jobs.lose(stale, "it vanished")
    lease, _ = store.jobs.claim("second")
    known = Failure(verdict="failed", summary="", target="tiny", nodes=1, muted="Known.")
    found = (Report(verdict="passed", summary=""), {}, Tally(verdicts={"failed": 1}, failures={"bug": known}))
    store.campaigns.finish_share(lease, *found)
    with pytest.raises(LeaseLost):
        store.campaigns.finish_share(stale, *found)
    campaign = store.campaigns.get(campaign_id)
    assert (campaign.verdict, campaign.tally.graphs, store.jobs.count_queued()) == ("passed", 1, 0)


def failing(verdict="failed"):
    failure = Failure(verdict=verdict, summary="", target="tiny", nodes=1)
    return Tally(verdicts={verdict: 1}, failures={verdict: failure})


def finish_next_share(store, tally):
    lease, job = store.jobs.claim("worker")
    while job.kind != "fuzz":
        lease, job = store.jobs.claim("worker")
    artifacts = {f"{name}/model.onnx": "0" * 64 for name in tally.failures}
    store.campaigns.finish_share(lease, Report(verdict=tally.verdict, summary=tally.summary), artifacts, tally)


@pytest.mark.parametrize(
    ("graphs", "shares", "verdict"),
    [
        pytest.param(50, [Tally(verdicts={"passed": 3})], "error", id="a share ran out of time"),
        pytest.param(51, [Tally(verdicts={"passed": 50}), Tally(verdicts={"rejected": 1})], "passed", id="one refused"),
        pytest.param(51, [failing(), failing("error")], "failed", id="a failure outranks an error"),
    ],
)
def test_a_campaign_is_judged_on_all_its_graphs_and_not_share_by_share(store, graphs, shares, verdict):
    campaign_id = store.campaigns.submit(CampaignSpec(graphs=graphs))
    for tally in shares:
        finish_next_share(store, tally)
    assert store.campaigns.get(campaign_id).verdict == store.batches.get(campaign_id).verdict == verdict


def test_a_failure_is_checked_next_and_under_the_seed_that_found_it(sqlite_store):
    sqlite_store.campaigns.submit(CampaignSpec(graphs=100, seed=7))
    finish_next_share(sqlite_store, failing())
    _, job = sqlite_store.jobs.claim("worker")
    assert (job.kind, JobRequest.model_validate_json(job.request).options.seed) == ("check", 0)


def test_a_campaign_that_the_workers_refuse_says_why(served):
    done = served(lambda url: tilegate_here("fuzz", "--graphs", 1, "--pipeline", "absent", "--url", url))
    assert done.returncode == 2 and "'absent'" in done.stdout


@pytest.mark.parametrize("spec", [{"graphs": 0}, {"graphs": 10**7}, {"targets": ["/etc/x.toml"]}, {"plugins": ["x"]}])
def test_a_bad_campaign_is_refused_at_once(api, sqlite_store, spec):
    assert problem(api.post("/v1/campaigns", json=spec), 422)
    assert sqlite_store.jobs.count_queued() == 0
