"""The files that the release wrote, or that users wrote for it, open whole."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import tilegate
from tests.promises.release import RELEASE, blamed, losses, read_json
from tests.support.processes import tilegate_here
from tilegate import ir
from tilegate.devices import find_device, open_order, run_order
from tilegate.report import Report

GRAPHS, WRITTEN = RELEASE / "graphs", RELEASE / "written"
DENSE = GRAPHS / "dense.onnx"
TEXTS = ["dense-graph", "dense-tile", "dense-machine"]
MODULES = [*TEXTS, "branching-graph", "branching-machine"]

needs_a_compiler = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("make")), reason="Install a C compiler, as with `apt install gcc make`."
)


def passing(graph, *arguments, **options):
    result = tilegate.check(graph, *arguments, **options)
    assert result.report.verdict == "passed", result.report.summary
    return result


@pytest.mark.parametrize("verdict", ["passed", "failed", "rejected"])
def test_a_report_loads_with_every_field(verdict):
    path = RELEASE / f"reports/{verdict}.json"
    report = Report.model_validate_json(path.read_text())
    assert losses(read_json(path), json.loads(report.model_dump_json())) == []


@pytest.mark.parametrize("name", ["injected-fault", "injected-race", "missing-plugin", "onnx-trace"])
def test_a_reproducer_fails_in_the_same_pass_by_the_same_rule(name, tmp_path):
    path = RELEASE / f"reproducers/{name}.zip"
    stored = json.loads(zipfile.Path(path, "report.json").read_text())

    done = tilegate_here("check", path, "--report", tmp_path / "report.json")

    again = read_json(tmp_path / "report.json")
    assert done.returncode == 1, again["summary"]
    assert blamed(again) == blamed(stored)
    assert losses(stored["target"], again["target"]) == []


@pytest.mark.parametrize("name", MODULES)
def test_a_module_passes_and_gives_the_stored_outputs(name):
    [outputs] = passing(GRAPHS / f"{name}.json", [GRAPHS / "inputs.npz"], target="tiny").outputs
    model, _, _ = name.partition("-")
    with np.load(GRAPHS / f"{model}-outputs.npz") as stored:
        assert list(outputs) == list(stored)
        for output in stored:
            np.testing.assert_allclose(outputs[output], stored[output], rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_loses_nothing_when_it_is_loaded_and_saved(name, tmp_path):
    ir.save(ir.load(GRAPHS / f"{name}.json"), tmp_path / "saved.json")
    assert losses(read_json(GRAPHS / f"{name}.json"), read_json(tmp_path / "saved.json")) == []


@pytest.mark.parametrize("name", TEXTS)
def test_the_text_form_parses_to_the_module_that_it_was_printed_from(name):
    parsed = ir.parse_text((GRAPHS / f"{name}.txt").read_text())
    assert ir.to_text(parsed) == ir.to_text(ir.load(GRAPHS / f"{name}.json"))


def test_weights_are_read_from_beside_a_module(tmp_path):
    shutil.unpack_archive(GRAPHS / "with-sidecar.zip", tmp_path)
    [weight] = [op.attrs["value"] for op in ir.load(tmp_path / "large.json").main.ops if op.kind == "const"]
    np.testing.assert_array_equal(weight.array, np.arange(2_200_000, dtype=np.float32) % 7, strict=True)


@needs_a_compiler
def test_a_work_order_with_a_quantised_output_runs_on_the_host(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # builds sooner
    with open_order(GRAPHS / "order.zip") as order:
        [part] = order.parts
        assert [sample.outputs["q"].dtype for sample in part.samples] == [np.int8, np.int8]
        reports = [run_order(order, find_device(name)) for name in ("host", "onnxruntime")]
    for report in reports:
        assert report.status == "passed", report.message
        assert [run.input_set for run in report.runs] == [0, 1]


def test_a_target_file_is_compiled_for():
    target = passing(DENSE, target=WRITTEN / "target.toml").report.target
    assert (target.name, target.capacity_bytes) == ("small", {"DDR": 1_048_576, "UB": 6_144, "L1": 12_288})


def test_a_pipeline_file_inserts_replaces_and_disables_passes():
    rows = passing(DENSE, pipeline=WRITTEN / "pipeline.toml").report.passes
    ran = [row.name for row in rows if row.status == "passed"]
    assert ran.index("copy-onnx") < ran.index("import") < ran.index("copy-json") < ran.index("fuse")
    assert not {"cse", "double-buffer"} & set(ran)


@needs_a_compiler
def test_a_board_file_builds_copies_and_runs(tmp_path):
    board = shutil.copy(WRITTEN / "board.toml", tmp_path)
    driver = find_device(board)
    assert (list(driver.labels), driver.target) == (["arm64"], "tiny")

    [device] = passing(DENSE, devices=[board]).report.devices

    assert (device.name, device.status) == ("bench-1", "passed")
    assert (device.identity, device.toolchain) == ("a stand-in", "some cc")
    assert (tmp_path / "board/program").is_file()


def test_a_provider_file_runs_the_graph():
    [device] = passing(DENSE, devices=[WRITTEN / "provider.toml"]).report.devices
    assert (device.name, device.status) == ("plain-cpu", "passed")
