"""Builds, the overview and Trends say of a history what the gate does."""

import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import client_of, serving, text_of
from tests.support.browser import expectations, watched_page
from tests.support.servers import Postgres
from tests.support.stores import NO_ANSWER, failed, passed, passed_on, ran, rejected, request_for
from tilegate.store.history.models import NewWaiver

expect = expectations()


@pytest.fixture(scope="module")
def farm(stores, request, tmp_path_factory):
    """One store for the tests in a browser. Each has projects of its own."""
    server = request.getfixturevalue("postgres") if Postgres.initdb() else None
    with closing(stores.fresh(tmp_path_factory.mktemp("farm"), server)) as store:
        yield store


@pytest.fixture(scope="module")
def tab(browser, farm):
    with serving(farm) as url, watched_page(browser, f"{url}/") as page:
        yield page


def build(store, commit, reports, branch="main", **options):
    return [ran(store, report, name=name, branch=branch, commit=commit, **options) for name, report in reports.items()]


def words(store, path):
    return text_of(client_of(store).get(path))


def test_history_pages_tell_new_breakage_from_mended(store):
    build(store, "c1", {"net": passed(), "other": failed(rule="old-rule")})
    build(store, "c2", {"other": passed()})
    build(store, "c2", {"net": failed(rule="new-rule")}, inject="a@tile")
    overview = words(store, "/")
    assert "c1: worse c2: worse" in overview
    assert "50% 2 of 4 jobs" in overview and "failing since c2 , last good c1" in overview
    assert re.search("New tile breaks new-rule at view Injected fault.* Passes again tile breaks old-rule", overview)
    assert "net Passed 1,000 Failed tile injected other Failed tile Passed" in words(store, "/builds")
    assert re.search("Worse than.* Newly fails net.* Fixed other", words(store, "/build?project=default&commit=c2"))
    assert "began with c2 , and it last passed with c1" in words(store, "/trend?project=default&name=net")
    assert "1 model net 2 jobs" in words(store, "/trends?find=NE")


def test_a_flaky_job_is_not_green_though_it_is_waived(sqlite_store):
    waiver = NewWaiver(name="net", reason="Known.", expires=datetime.now(UTC) + timedelta(days=1))
    sqlite_store.waivers.add(waiver, "ada")
    for report in (failed(), passed()):
        build(sqlite_store, "c1", {"net": report}, compiler="v1")
    assert "net Failed Flaky" in words(sqlite_store, "/builds")


def test_only_the_same_job_passing_mends_a_cause(sqlite_store):
    store = sqlite_store
    for project, labels in {"sizes": {"branch": "main", "commit": "c1"}, "uploads": {}}.items():
        ran(store, failed(), project=project, dims={"seq": 128}, **labels)
        ran(store, passed(), project=project, dims={"seq": 16}, **labels)
    ran(store, passed(), project="sizes", branch="main", commit="c2", dims={"seq": 16})
    for project, later in {"bisect": {"commit": "c2", "pass_limit": 1}, "no commit": {}}.items():
        ran(store, failed(), project=project, branch="main", commit="c1")
        ran(store, passed(), project=project, branch="main", **later)
    for report in (failed(), passed()):
        ran(store, report, project="flaky", compiler="v1")
    overview = words(store, "/")
    assert overview.count("New tile breaks fits") == 5 and "Passes again" not in overview
    ran(store, passed(), project="uploads", dims={"seq": 128})
    assert "Passes again" in words(store, "/?project=uploads")


def test_a_cause_is_mended_only_when_each_model_passes_on_its_own_branch(tab, farm):
    def shows(words):
        tab.goto("/?project=mending")
        expect(tab.locator("#broken li")).to_contain_text([re.compile(words, re.DOTALL)])

    build(farm, "v1", {"a": passed(), "b": passed()}, project="mending")
    build(farm, "v2", {"a": failed(), "b": failed()}, project="mending", parent="v1")
    build(farm, "fix", {"a": passed(), "b": passed()}, "topic", project="mending", parent="v2")
    shows(r"New.* on main.*failing since v2, last good v1")
    build(farm, "v3", {"b": passed()}, project="mending", parent="v2")
    shows(r"New.*it shows in a on main")
    build(farm, "v3", {"a": passed()}, project="mending")
    shows(r"Passes again.*passes at v3")

    for commit, report in {"w1": passed(), "w2": failed("tile"), "w3": failed("insert-sync")}.items():
        build(farm, commit, {"a": report}, project="moving")
    tab.goto("/?project=moving")
    present, past = tab.locator("#broken li").all()
    expect(present).to_contain_text(re.compile(r"New\s*insert-sync.*failing since w3\s*$", re.DOTALL))
    expect(past).to_contain_text(re.compile(r"Fails otherwise now\s*tile"))


def test_what_the_gate_blocks_is_not_green_and_a_running_commit_shows(tab, farm):
    build(farm, "c1", dict.fromkeys(["gone", "gone too", "lost", "slow"], passed()), project="worse")
    for k in range(10):
        farm.workers.announce(f"rack-{k}", 1)
    build(farm, "c2", {"slow": passed(cycles=1740)}, project="worse")
    build(farm, "c3", {"slow": rejected()}, project="worse")
    queued = farm.admission.submit(request_for(farm, name="slow", project="worse", branch="main", commit="c4"))
    tab.goto("/?project=worse")
    farm.jobs.cancel(queued.id)
    expect(tab.locator(".strip a")).to_have_text(["c1: passed", "c2: worse", "c3: worse", re.compile("c4: running")])
    expect(tab.locator("#broken li")).to_contain_text(
        ["slow is rejected", re.compile(r"Missing: gone.*\+74.0%", re.DOTALL)]
    )
    for fold, hidden in (("and 1 more", "+74.0%"), ("and 2 more", "rack-9")):
        expect(tab.get_by_text(hidden)).to_be_hidden()
        tab.get_by_text(fold).click()
        expect(tab.get_by_text(hidden)).to_be_visible()
    tab.get_by_role("link", name="worse / main", exact=True).click()
    expect(tab.locator("thead .status")).to_have_text(["Passed", "Worse", "Worse", "No answer"])
    expect(tab.locator("tbody a.failed")).to_contain_text(["Missing", "Slower"])
    tab.get_by_role("link", name="c2").click()
    expect(tab.get_by_role("heading", name="Worse than its baseline")).to_be_visible()


def test_pickers_and_links_always_lead_somewhere_and_keep_the_target(tab, farm):
    build(farm, "c1", {"net": passed()}, project="with-main")
    [earlier] = build(farm, "c1", {"net": passed_on((8, 300), (9, 400))}, "stable", project="no-main", target="tiny")
    build(farm, "c2", {"net": passed()}, "next", project="no-main", commit_time="2020-01-01")
    build(farm, "c3", {"net": passed()}, "stable", project="no-main")
    [job] = build(farm, "c3", {"net": passed_on((8, 310), (9, 400))}, "stable", project="no-main", target="tiny")
    ran(farm, NO_ANSWER, project="upload", branch="main")
    for path in ("/builds", "/builds?project=with-main&branch=main"):
        tab.goto(path)
        expect(tab.locator("table.matrix")).to_be_visible()
    tab.get_by_label("Project").first.select_option("no-main")
    tab.get_by_role("button", name="Show").click()
    expect(tab.get_by_role("heading", name="no-main / stable")).to_be_visible()

    tab.goto(f"/jobs/{job}")
    expect(tab.get_by_role("link", name="Beside the job before")).to_have_attribute("href", re.compile(earlier))
    tab.locator("main").get_by_role("link", name="Trends").click()
    expect(tab.locator(".card", has_text="Estimated cycles, first input set").locator("strong")).to_have_text("310")
    expect(tab.get_by_role("heading", name="Peak of UB, all input sets")).to_be_visible()
    tab.locator("main select[name=branch]").select_option("next")
    tab.get_by_role("button", name="Show").click()
    expect(tab.locator("main")).to_contain_text("given an answer for tiny on next")
    assert "No answers here" in words(farm, "/trend?project=upload&name=model.onnx")
