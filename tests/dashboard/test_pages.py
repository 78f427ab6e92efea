"""What the served pages hold, where that needs no browser."""

import html
import io
import json
import re
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from tests.support.api import client_of, text_of
from tests.support.showcase import HOSTILE, submit
from tilegate.report import Blame, Finding, PassReport, Report
from tilegate.report.details.records import FILE
from tilegate.report.model import Snapshot
from tilegate.store.filters import JobFilter
from tilegate.store.jobs.state_machine import ORDER
from tilegate.store.tables import Device

AGE = re.compile(r"just now|\d+ (min|h|d) ago|\b\d\d:\d\d\b")  # and a chart's axis, which moves with the clock
TABS = ("", "/memory", "/timeline")


def finished(store, report, files=None, **options):
    job_id = submit(store, b"graph", **options)
    lease, job = store.jobs.claim("worker")
    artifacts = {
        name: store.ownership.keep(job.project, io.BytesIO(content)) for name, content in (files or {}).items()
    }
    store.jobs.finish(lease, report, artifacts=artifacts)
    return job_id


def failure(rule, **finding):
    row = PassReport(
        name="tile", status="failed", findings=[Finding(rule=rule, code="C", message="It is bad.", **finding)]
    )
    return Report(verdict="failed", summary="It broke.", blame=Blame(pass_="tile", rule=rule), passes=[row])


def test_an_empty_service_says_how_to_fill_each_page(store):
    api = client_of(store)
    for path, advice in {
        "/": "submit",
        "/jobs": "submit",
        "/builds": "submit",
        "/trends": "submit",
        "/devices": "agent",
    }.items():
        assert f"tilegate {advice}" in text_of(api.get(path))


def test_a_devices_lease_shows_but_another_projects_job_does_not(store):
    store.lab.check_in("board", ["fpga"], "rev B", None, None)
    submit(store, b"graph", name="resnet", devices=["board"])
    order = {ORDER: store.ownership.keep("default", io.BytesIO(b"order"))}
    store.jobs.park(store.jobs.claim("worker")[0], Report(verdict="passed", summary="Sound."), order, ["board"], 60)
    assert store.lab.claim("board")
    api = client_of(store)
    assert re.search(r"Busy .* Held for resnet , attempt 1. It runs out in \d+ s", text_of(api.get("/devices")))
    api.headers["Authorization"] = f"Bearer {store.tokens.create('bob', ['read'], ['speech'])[1]}"
    assert "Held for another project" in (text := text_of(api.get("/devices"))) and "resnet" not in text


def test_every_filter_of_history_has_a_field(shown):
    api = client_of(shown.store)
    fields = re.findall(r'name="(\w+)"', api.get("/jobs").text.partition('id="filters"')[2].partition("</form>")[0])
    assert set(fields) == {field.alias or name for name, field in JobFilter.model_fields.items()}
    assert re.findall(r'href="/jobs/(\w+)"', api.get("/jobs?rule=pipe-race").text) == [shown.race]
    assert "cannot be used. since:" in text_of(api.get("/jobs?since=yesterday"), 422)


def test_a_long_list_goes_on_with_its_filters(store):
    ids = {submit(store, b"graph", branch="a&b") for _ in range(51)}
    submit(store, b"graph")
    first = (api := client_of(store)).get("/jobs", params={"branch": "a&b"}).text
    second = api.get(html.unescape(re.search(r'href="([^"]+)" rel="next"', first)[1])).text
    assert sorted(re.findall(r'href="/jobs/(\w+)"', first + second)) == sorted(ids)


def test_a_mismatch_has_a_heat_map_a_drawing_and_a_link_to_its_rule(shown):
    api = client_of(shown.store)
    page = api.get(re.search(r'href="([^"]+)">Show the op', api.get(f"/jobs/{shown.mismatch}").text)[1]).text
    report = json.loads(shown.store.queries.report(shown.store.queries.job(shown.mismatch)))
    [mismatch] = [found["mismatch"] for row in report["passes"] for found in row["findings"]]
    cells = re.findall(r'<rect class="h\d" x="(\d+)" y="(\d+)"', page)
    wrong = [(str(x), str(y)) for y, row in enumerate(mismatch["heat"]) for x, share in enumerate(row) if share]
    assert cells == wrong != [] and 'class="node fault"' in page
    assert "A pass changed what the program computes" in text_of(api.get(re.search(r'href="(/rules\?[^"]+)', page)[1]))


def test_jobs_with_no_details_still_have_their_pages(shown):
    store, api = shown.store, client_of(shown.store)
    store.jobs.cancel(cancelled := submit(store, b"graph"))
    newer = io.BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("version", "99")
    reasons = {
        shown.rejected: "rejected before any pass",
        cancelled: "was cancelled",
        finished(store, failure("pass-time-limit")): "stopped at a cap",
        finished(store, failure("r"), {FILE: newer.getvalue()}): "in format 99",
        finished(store, failure("r"), {FILE: b"rubbish"}): "damaged",
        submit(store, b"graph"): "when the job ends",
    }
    for job_id, reason in reasons.items():
        _, memory, timeline = (text_of(api.get(f"/jobs/{job_id}{tab}")) for tab in TABS)
        assert reason in memory and reason in timeline


def test_without_details_the_reports_snapshots_give_the_diff(store):
    report = failure("r", function="main", op="abs#0")
    report.snapshots = [
        Snapshot(name=name, text=f"func @main(%x) {{\n  %y = {kind}(%x)  #0\n}}\n")
        for name, kind in (("BeforeTile", "neg"), ("AfterTile", "abs"))
    ]
    page = text_of(client_of(store).get(f"/jobs/{finished(store, report)}/passes/0"))
    assert "#0 − %y = neg ( %x ) #0 + %y = abs ( %x ) Error r" in page


WRONG_ADDRESSES = {
    "/nowhere": 404,
    "/jobs/%00": 404,
    "/jobs/JOB/passes/99": 404,
    "/jobs/JOB/passes/-1": 404,
    "/jobs/JOB/passes/x": 422,
    "/jobs/JOB/passes/0?function=<b>": 404,
    "/jobs/JOB/memory?map=99": 404,
    "/jobs/JOB/timeline?schedule=99": 404,
    "/jobs?cursor=x": 422,
    "/compare?job=JOB": 422,
    "/build?project=default&commit=none": 404,
    "/trend?project=default&name=%00": 422,
}


def test_a_wrong_address_gets_a_page_that_says_so(shown):
    for path, status in WRONG_ADDRESSES.items():
        reply = client_of(shown.store).get(path.replace("JOB", shown.passed), headers={"Accept": "text/html"})
        assert f"Error {status}" in text_of(reply, status) and "<b>" not in reply.text, path


def test_every_page_opens_and_is_the_same_with_a_parameter_that_it_does_not_know(shown):
    with shown.store.database.writing() as session:  # or a device may go offline between two requests
        session.execute(update(Device).values(online_until=0))
    api, model = client_of(shown.store), {"project": HOSTILE, "name": HOSTILE}
    pages = {
        path: {} for path in ("/", "/builds", "/trends", "/devices", *(f"/jobs/{shown.race}{tab}" for tab in TABS))
    }
    pages |= {"/trend": model, "/build": {"project": HOSTILE, "commit": f"3{HOSTILE}"}}
    pages |= {"/compare": {"job": [shown.passed, shown.race]}}
    for path, query in pages.items():
        plain, stray = (AGE.sub("", text_of(api.get(path, params=query | more))) for more in ({}, {"utm": "x"}))
        assert stray == plain, path
    listing = api.get("/jobs?rule=pipe-race&limit=5&verdikt=passed")
    assert "ignored: limit , verdikt" in text_of(listing) and "verdikt=" not in listing.text
    assert re.findall(r'href="/jobs/(\w+)"', listing.text) == [shown.race]


def test_an_offline_device_says_when_it_was_last_seen(store):
    store.lab.check_in("board", [], "rev B", None, None)
    api, then = client_of(store), datetime.now(UTC) - timedelta(hours=3)
    with store.database.writing() as session:
        session.execute(update(Device).values(online_until=Device.online_until - 3 * 3600))
    assert re.search("Offline .* Last seen 3 h ago", text_of(api.get("/devices")))
    seen = datetime.fromisoformat(api.get("/v1/devices/board").json()["last_seen"])
    assert timedelta(0) <= then - seen < timedelta(seconds=10)


def test_an_enormous_name_does_not_make_an_enormous_page(store):
    report = failure("r", origin=[HOSTILE * 20_000], log=HOSTILE * 20_000)
    report.summary = report.passes[0].findings[0].message = HOSTILE * 20_000
    job_id, api = finished(store, report), client_of(store)
    for path in ("/", "/jobs", f"/jobs/{job_id}", f"/jobs/{job_id}/passes/0"):
        assert "<script>alert(1)" in text_of(reply := api.get(path)) and len(reply.text) < 50_000


def test_serving_pages_does_not_import_the_compiler():
    code = "import sys, tilegate.service.app; print({'onnx', 'tilegate.passes', 'tilegate.ops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
