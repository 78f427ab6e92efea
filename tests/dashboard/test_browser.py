"""The dashboard in a real browser. `watched_page` fails a test on any console error or request to another host."""

import json
import re
import shlex
import zipfile
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from tests.support.browser import drop, expectations, sign_in, watched_page
from tests.support.processes import EXAMPLES, eventually, tilegate, tilegate_here
from tests.support.showcase import HOSTILE, RACE, hostile_mlp, racing_seed, submit, work
from tests.support.stores import failed, finish_next, ran, report_of
from tilegate.report import Finding
from tilegate.service.dashboard import jobs

expect = expectations()


def test_signing_in_dropping_a_graph_and_watching_its_passes_arrive(page, shown):
    _, secret = shown.store.tokens.create("ada", ["submit"], ["vision"])
    page.goto("/jobs?verdict=passed")
    sign_in(page, secret)
    expect(page).to_have_url("/jobs?verdict=passed")
    expect(page.get_by_text("No job matches")).to_be_visible()  # the stored jobs are other projects'
    assert page.evaluate("document.cookie") == "" and secret not in page.content()

    drop(page, EXAMPLES / "mlp.onnx")
    page.get_by_role("button", name="Send 1 job to vision").click()
    expect(page.locator(".verdict")).to_contain_text("waiting for a worker")
    page.evaluate("window.neverReloaded = true")
    watched = []

    def watch(name):
        if name in ("import", "fuse"):
            expect(page.locator("[data-pass]").last).to_contain_text(name)
            expect(page.locator(".verdict h2")).to_have_text("Running")
            watched.append(page.locator("[data-pass]").count())

    job = shown.store.queries.job(work(shown.store, watch))
    expect(page.locator(".verdict h2")).to_have_text("Passed")
    assert watched[0] == 1 < watched[1] < page.locator("[data-pass]").count()
    assert page.evaluate("window.neverReloaded") and (job.project, job.name) == ("vision", "mlp.onnx")

    page.get_by_role("button", name="Sign out").click()
    page.goto(f"/jobs/{job.id}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_two_clicks_lead_from_the_overview_to_the_marked_line(page, shown):
    blame = json.loads(shown.store.queries.report(shown.store.queries.job(shown.race)))["blame"]
    page.goto("/")
    page.get_by_role("link", name="insert-sync breaks pipe-race").click()
    page.get_by_role("link", name="Show the op in the IR").click()
    line, (kind, number) = page.locator(":target > .line.marked"), blame["op"].split("#")
    expect(line).to_be_in_viewport()
    expect(line.locator("span").first).to_have_text(f"#{number}")
    expect(line.locator("b")).to_have_text(kind)
    expect(page.locator(".function:has(:target) > summary code")).to_have_text(f"@{blame['function']}")
    expect(page.locator(":target .node.fault")).to_contain_text(blame["op"])


def test_filters_are_kept_in_the_address_and_two_jobs_compared(page, shown):
    page.goto("/jobs")
    page.get_by_label("Verdict").select_option("failed")
    page.get_by_role("textbox", name="Branch").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("[data-job]")).to_have_count(2)
    assert parse_qs(urlsplit(page.url).query, keep_blank_values=True) == {"verdict": ["failed"], "branch": [HOSTILE]}
    page.reload()
    expect(page.get_by_role("textbox", name="Branch")).to_have_value(HOSTILE)
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.get_by_role("row", name="blame.pass")).to_have_text(re.compile(r"dce\s*insert-sync"))


def test_jobs_on_different_pages_of_the_list_are_compared(page, shown, monkeypatch):
    monkeypatch.setattr(jobs, "PAGE_SIZE", 3)
    page.clock.install()
    page.goto("/jobs?utm_source=chat")
    expect(page.get_by_role("note")).to_contain_text("ignored: utm_source")
    for role in (shown.race, shown.rejected):
        page.locator(f"[value='{role}']").check()
    page.get_by_role("button", name="Untick junk").click()
    submit(shown.store, b"graph", name="newcomer")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="Newest").click()
    expect(page.locator("[data-job]").first).to_contain_text("newcomer")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#compare :checked")).to_have_attribute("value", shown.race)
    page.goto("/jobs?verdict=passed")
    page.locator(f"[value='{shown.passed}']").check()
    submit(shown.store, b"graph")
    finish_next(shown.store)
    page.clock.fast_forward(5000)
    expect(page.locator("[data-job]")).to_have_count(2)
    expect(page.locator("#compare :checked")).to_have_attribute("value", shown.passed)
    page.get_by_role("button", name="Compare these").click()
    expect(page.get_by_role("row", name="blame.pass")).to_contain_text("insert-sync")


def test_a_second_tab_signs_out_too(page, shown):
    _, secret = shown.store.tokens.create("ada", ["read"])
    page.goto("/trends")
    sign_in(page, secret)
    (second := page.context.new_page()).goto("/trends")
    for tab in (page, second):
        tab.get_by_role("button", name="Sign out").click()
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_overview_keeps_itself_up_to_date(page, shown):
    page.clock.install()
    page.goto("/")
    queued = page.locator(".stat", has_text="Queued").locator("strong")
    expect(queued).to_have_text("0")
    expect(page.locator("#side")).to_contain_text("No worker is running")
    submit(shown.store, b"graph")
    shown.store.workers.announce("rack-3:71", 2)
    page.clock.fast_forward(3000)
    expect(queued).to_have_text("1")
    expect(page.locator("#side li", has_text="rack-3:71")).to_contain_text("2 slots")


def test_a_jobs_buttons_act(page, shown):
    def download(role, name):
        with page.expect_download() as started:
            page.get_by_role(role, name=name).click()
            if role == "button":
                eventually(lambda: page.title() and shown.store.jobs.count_queued())
                work(shown.store)
        return started.value.path()

    page.goto(f"/jobs/{shown.passed}")
    assert json.loads(download("link", "Report").read_text())["verdict"] == "passed"
    assert any(name.endswith("kernels.c") for name in zipfile.ZipFile(download("button", "C sources")).namelist())
    page.goto(f"/jobs/{shown.race}")
    assert "graph/m.onnx" in zipfile.ZipFile(download("link", "Reproducer")).namelist()
    for button, kind in (("Reduce", "reduce"), ("Rerun", "check")):
        page.goto(f"/jobs/{shown.race}")
        page.get_by_role("button", name=button).click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator(".verdict h2")).to_have_text("Cancelled")
        made = shown.store.queries.job(page.url.rpartition("/")[2])
        assert (made.kind, made.source_id, made.state) == (kind, shown.race, "cancelled")


def test_markup_in_names_is_text_on_every_page_and_each_fits_a_phone(page, shown):
    model = urlencode({"project": HOSTILE, "name": HOSTILE})
    build = urlencode({"project": HOSTILE, "commit": f"3{HOSTILE}"})
    tabs = ("", "/passes/0", "/passes/19", "/memory", "/timeline")
    paths = ["/", "/jobs", f"/builds?{model}", f"/build?{build}", "/trends", f"/trend?{model}", "/devices"]
    paths += [f"/compare?job={shown.passed}&job={shown.race}", *(f"/jobs/{shown.race}{tab}" for tab in tabs)]
    page.set_viewport_size({"width": 375, "height": 700})
    for path in paths:
        page.goto(path)
        assert "<script>alert(1)</script>" in page.inner_text("main"), path
        assert page.locator("body :is(script, img, [onerror])").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_figures_answer_to_the_pointer_and_the_keyboard_and_the_theme_is_kept(page, shown):
    page.goto(f"/jobs/{shown.passed}/memory")
    page.locator(".tier [data-tip]").first.hover()
    expect(page.locator(".tip")).to_contain_text(re.compile(r"%\w+.*: float32"))
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Switch between light and dark").press("Enter")
    page.goto(f"/jobs/{shown.passed}/timeline")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    lanes = page.locator("[data-zoomable] .window")
    page.get_by_role("button", name="Zoom in").press("Enter")
    assert lanes.evaluate("lanes => lanes.scrollWidth / lanes.clientWidth") == pytest.approx(2, abs=0.01)
    lanes.press("ArrowRight")
    expect(page.locator(".tip")).to_contain_text("copy_in#")
    lanes.press("Enter")
    expect(page.locator(".line:target b")).to_have_text("copy_in")


def test_a_races_label_opens_the_instruction_that_it_names(page, shown):
    for side in (0, 1):
        page.goto(f"/jobs/{shown.race}/timeline")
        label = page.locator("[data-race] text").nth(side)
        (kind, number), box = label.text_content().split("#"), label.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator(".line:target > span").first).to_have_text(f"#{number}")
        expect(page.locator(".line:target b")).to_have_text(kind)


def test_the_costliest_kernel_leads_to_its_map_and_its_buffers_to_their_ops(page, shown):
    [run] = report_of(shown.store, shown.passed).runs
    kernel = max(run.kernels, key=lambda each: each.cycles).name
    page.goto(f"/jobs/{shown.passed}")
    page.get_by_role("link", name="Buffers").first.click()
    card = page.locator(".card", has=page.get_by_role("heading", name=f"On one core, in @{kernel}"))
    buffers = card.locator(".buffers tbody th a")
    expect(buffers).to_have_count(card.locator(".tier [data-tip]").count())
    card.get_by_role("link", name="Its instructions").click()
    expect(page.get_by_role("heading", name=f"Instructions of @{kernel}")).to_be_visible()
    page.get_by_role("link", name="Memory map", exact=True).click()
    name = buffers.first.inner_text().partition(",")[0]
    buffers.first.click()
    expect(page.locator(".line:target")).to_contain_text(name)


def test_every_list_that_is_cut_short_opens(page, shown):
    report = failed()
    report.blame.origin = report.passes[0].findings[0].origin = [f"/node{k}" for k in range(9)]
    report.notes = [f"Note {k}." for k in range(25)]
    report.passes[0].findings += [Finding(rule=f"r{k}", code="C", message=f"Finding {k}.") for k in range(40)]
    job = ran(shown.store, report)
    for address, words, last in [
        (f"/jobs/{job}", "and 6 more", "/node8"),
        (f"/jobs/{job}", "and 5 more", "Note 24."),
        (f"/jobs/{job}/passes/0", "and 5 more", "/node8"),
        (f"/jobs/{job}/passes/0", "and 11 more findings", "Finding 39."),
        (f"/compare?job={job}&job={shown.passed}", "and 21 more", "Finding 39."),
    ]:
        page.goto(address)
        expect(page.get_by_text(last, exact=True)).to_be_hidden()
        page.get_by_text(words, exact=True).click()
        expect(page.get_by_text(last, exact=True)).to_be_visible()


def test_a_reductions_page_gives_commands_that_fail_the_same_way(page, shown, tmp_path, monkeypatch):
    graph = (EXAMPLES / "attention.onnx").read_bytes()
    submit(shown.store, graph, dims={"seq": 5}, inject="dangling-operand@normalize", project="vision")
    whole = shown.store.queries.job(work(shown.store))
    page.goto(f"/jobs/{whole.id}")
    page.get_by_role("button", name="Reduce").click()
    expect(page.locator(".verdict h2")).to_have_text("Queued")
    work(shown.store)
    expect(page.locator(".verdict h2")).to_have_text("Reduced")
    expect(page.locator(".cause")).to_contain_text("Reduced from")
    monkeypatch.chdir(tmp_path)
    download, check = (shlex.split(line)[1:] for line in page.locator(".commands pre").inner_text().splitlines())
    assert tilegate_here(*download).returncode == 0
    assert tilegate_here(*check, "--report", "report.json").returncode == 1
    blame = json.loads((tmp_path / "report.json").read_text())["blame"]
    assert (blame["pass"], blame["rule"]) == (whole.blamed_pass, whole.blamed_rule)
    assert len(zipfile.ZipFile(check[1]).read("graph/model.onnx")) < len(graph)
    page.get_by_role("link", name="Show the op in the IR").click()
    expect(page.locator(":target > .line.marked")).to_be_visible()


@pytest.mark.slow
def test_a_saved_file_holds_every_page_and_needs_no_server(browser, tmp_path):
    graph, file = tmp_path / "m.onnx", tmp_path / "job.html"
    graph.write_bytes(hostile_mlp())
    assert tilegate("check", graph, "--inject", RACE, "--seed", racing_seed(), "--html", file).returncode == 1
    with watched_page(browser, file.as_uri()) as page:
        page.goto(file.as_uri())
        expect(page.locator(".cause")).to_contain_text(HOSTILE)
        page.get_by_role("link", name="Show the op in the IR").click()
        expect(page.locator(":target > .line.marked")).to_be_in_viewport()
        expect(page.locator(".cause")).to_be_hidden()
        page.locator(":target .rule a").click()
        expect(page.get_by_role("heading", name="The rule pipe-race")).to_be_visible()
        for tab, figure in (("Timeline", "[data-race]"), ("Memory", ".tier")):
            page.get_by_role("link", name=tab, exact=True).click()
            expect(page.locator(f":target {figure}").first).to_be_visible()
        page.get_by_role("link", name="Timeline", exact=True).click()
        page.locator(":target").get_by_role("link", name="Memory map of").first.click()
        expect(page.locator(":target .buffers[open] tbody tr").first).to_be_visible()
        ids = page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
        links = page.locator("a[href]").evaluate_all("all => all.map(each => each.getAttribute('href'))")
        assert len(ids) == len(set(ids)) and set(links) <= {f"#{each}" for each in ids}
