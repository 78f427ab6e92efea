"""Files and folders, dropped from the disk on a real browser."""

import re
import shutil

import onnx

from tests.support.api import serving
from tests.support.browser import drop, expectations, sign_in
from tests.support.processes import EXAMPLES
from tests.support.showcase import HOSTILE, submit, work
from tilegate import targets
from tilegate.store.filters import JobFilter
from tilegate.store.jobs.request import JobRequest

expect = expectations()

ROWS = "rows => rows.map(row => [row.querySelector('code').textContent, row.querySelector('select').value])"


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return [folder / name for name in files]


def roles(page):
    expect(page.get_by_role("dialog")).to_be_visible()
    return dict(page.locator("[data-files] tr").evaluate_all(ROWS))


def send(page, words):
    with page.expect_navigation():
        page.get_by_role("button", name=words).click()


def queued(store):
    """The requests that wait for a worker, by their jobs' names."""
    jobs = store.queries.jobs(JobFilter(state="queued"), None, 50).items
    return {job.name: JobRequest.model_validate_json(store.queries.job(job.id).request) for job in jobs}


def names(uploads):
    return [upload.name for upload in uploads]


def test_an_upload_goes_to_its_pages_project_and_is_never_guessed_among_several(page, shown):
    shown.store.jobs.cancel(job := submit(shown.store, b"graph", project="vision"))
    page.goto("/sign-in")
    sign_in(page, shown.store.tokens.create("ada", ["submit"], ["speech", "vision"])[1])
    drop(page, EXAMPLES / "mlp.onnx")
    expect(page.get_by_role("button", name="Choose a project")).to_be_disabled()
    assert page.locator("dialog [name=project] option").all_inner_texts() == ["Choose…", "speech", "vision"]
    for address in ("/builds?project=vision", f"/jobs/{job}/memory"):
        page.goto(address)
        drop(page, EXAMPLES / "mlp.onnx")
        expect(page.get_by_role("dialog").get_by_role("combobox", name=re.compile("^Project"))).to_have_value("vision")
    assert queued(shown.store) == {}
    send(page, "Send 1 job to vision")
    assert queued(shown.store)["mlp.onnx"].options.project == "vision"


def test_each_file_is_shown_for_what_it_is_taken_and_that_can_be_changed(page, shown, tmp_path):
    files = {"net.onnx": "graph", "inputs.npz": "in", "outputs.npz": "out", "config.json": "{}", "<b>x.npz": "x"}
    files |= {"pyproject.toml": "[project]", "ir.json": '{"format": "tilegate"}', "net.tflite": "graph"}
    page.goto("/jobs")
    page.get_by_label("Choose files").set_input_files(written(tmp_path, files))
    assert roles(page) == {
        **{"net.onnx": "graph", "ir.json": "graph", "inputs.npz": "inputs", "<b>x.npz": "inputs"},
        **{"outputs.npz": "expected", "config.json": "", "pyproject.toml": "", "net.tflite": "graph"},
    }
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Give one expected set for each input set")
    expect(dialog.get_by_role("button", name="Send")).to_be_disabled()
    for name in ("<b>x.npz", "ir.json", "net.tflite"):
        dialog.get_by_label(f"What {name} is").select_option("")
    dialog.get_by_role("combobox", name=re.compile("^Project")).select_option(label="A new project…")
    dialog.get_by_label("Its name").fill(" vision ")
    dialog.get_by_text("Options").click()
    dialog.get_by_label("Branch").fill("main ")
    dialog.get_by_label("Sizes", exact=True).fill("seq")
    dialog.get_by_role("button", name="Send").click()
    expect(dialog.get_by_role("alert")).to_have_text("Sizes: write each as in batch=1 seq=128.")
    dialog.get_by_label("Sizes", exact=True).fill("seq=7")
    dialog.get_by_label("Ranges").fill("seq=1..9, batch=2")
    send(page, "Send 1 job to vision")
    [request] = queued(shown.store).values()
    assert (request.options.project, request.options.branch, request.options.dims) == ("vision", "main", {"seq": 7})
    assert request.options.ranges == {"seq": (1, 9), "batch": (2, 2)}
    assert (names(request.inputs), names(request.expected), request.weights) == (["inputs.npz"], ["outputs.npz"], [])


def test_a_folder_gives_each_graph_its_own_files(page, shown, tmp_path):
    zoo = tmp_path / "zoo"
    files = ["b/one.onnx", "b/two.onnx", "b/two-inputs-10.npz", "b/two-inputs-9.npz", "a/README.md", ".git/x.onnx"]
    written(zoo, dict.fromkeys(files, "content") | {"a/parts/.keep": ""})
    outside = {"save_as_external_data": True, "location": "parts/w0", "size_threshold": 0}
    onnx.save(onnx.load(EXAMPLES / "mlp.onnx"), zoo / "a/model.onnx", **outside)
    shutil.copy(EXAMPLES / "mlp-inputs.npz", zoo / "a")
    shutil.copy(f"{targets.__path__[0]}/tiny.toml", zoo / "npu.toml")
    page.goto(f"/jobs/{shown.passed}")
    drop(page, zoo)
    assert roles(page)["zoo/a/README.md"] == ""
    send(page, f"Send 3 jobs to {HOSTILE}")
    requests = queued(shown.store)
    assert {name: (names(each.weights), names(each.inputs), each.target.name) for name, each in requests.items()} == {
        "zoo/a/model.onnx": (["parts/w0"], ["mlp-inputs.npz"], "npu.toml"),
        "zoo/b/one.onnx": ([], [], "npu.toml"),
        "zoo/b/two.onnx": ([], ["two-inputs-9.npz", "two-inputs-10.npz"], "npu.toml"),
    }
    assert shown.store.queries.job(work(shown.store)).verdict == "passed"


def test_numbered_graphs_are_a_trace_and_a_lone_stray_file_is_nothing(page, shown, tmp_path):
    stray, *_ = written(tmp_path, {"report.json": "{}", "steps/0-input.onnx": "a", "steps/1-fold.onnx": "b"})
    (tmp_path / "empty").mkdir()
    page.goto("/jobs?project=+speech+")
    drop(page, tmp_path / "empty")
    expect(page.locator(".toast")).to_have_text("There are no files in that folder.")
    drop(page, stray)
    expect(page.get_by_text("None of these is taken for a graph")).to_be_visible()
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "steps")
    send(page, "Send 1 job to speech")
    request = queued(shown.store)["steps"]
    assert request.options.project == "speech"
    assert (request.kind, names(request.snapshots)) == ("trace", ["0-input.onnx", "1-fold.onnx"])


def test_sending_again_after_a_refusal_makes_no_job_twice(browser, shown, tmp_path):
    shown.store.admission.max_queued = 1
    with serving(shown.store) as url, browser.new_page() as page:  # the refusal is an error in the console
        page.goto(f"{url}/jobs")
        drop(page, *written(tmp_path, {"a.onnx": "a", "b.onnx": "b", "inputs.npz": "in"}))
        page.get_by_role("button", name="Send 2 jobs").click()
        expect(page.get_by_role("alert")).to_contain_text("Sent 1 job, and then: The project has 1 jobs queued")
        shown.store.admission.max_queued = 9
        send(page, "Send 1 job")
    assert shown.store.jobs.count_queued() == 2 and names(queued(shown.store)["b.onnx"].inputs) == ["inputs.npz"]
