"""`check`, `opt` and the listings, with the real compiler."""

import json
import runpy
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from tests.support.processes import EXAMPLES
from tests.support.processes import tilegate_here as tilegate

MLP, INPUTS, EXPECTED = (EXAMPLES / name for name in ("mlp.onnx", "mlp-inputs.npz", "mlp-expected.npz"))


def check(folder, graph, *flags):
    done = tilegate("check", graph, *flags, "--report", "report.json", cwd=folder)
    return done, json.loads((folder / "report.json").read_text())


def test_a_passing_check_writes_all_that_it_was_asked_for(tmp_path):
    flags = ["--junit", "junit.xml", "--outputs", "out", "--snapshots", "ir", "--snapshot-after", "tile"]
    done, report = check(tmp_path, MLP, "--inputs", INPUTS, "--expected", EXPECTED, *flags)
    assert (done.returncode, report["verdict"]) == (0, "passed"), done.stdout
    assert "insert-sync" in done.stdout and "PASSED" in done.stdout
    np.testing.assert_allclose(np.load(tmp_path / "out/outputs-0.npz")["y"], np.load(EXPECTED)["y"], atol=1e-4)
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "0"
    assert list((tmp_path / "ir").iterdir())


def test_the_timeline_spans_the_run(tmp_path):
    _, report = check(tmp_path, MLP, "--timeline", "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert sum(event["args"]["cycles"] for event in kernels) == report["runs"][0]["cycles"]


def test_wrong_outputs_exit_1(tmp_path):
    np.savez(tmp_path / "wrong.npz", y=np.load(EXPECTED)["y"] + 1)
    done, report = check(tmp_path, MLP, "--inputs", INPUTS, "--expected", "wrong.npz")
    assert (done.returncode, report["verdict"]) == (1, "failed")


def test_a_missing_graph_exits_2_and_still_gets_its_report(tmp_path):
    done, report = check(tmp_path, "missing.onnx")
    assert (done.returncode, report["verdict"]) == (2, "rejected")
    assert "missing.onnx" in report["summary"]


def test_flags_reach_the_compiler(tmp_path):
    done, report = check(tmp_path, EXAMPLES / "attention.onnx", "--dim", "seq=19", "--target", "tiny", "--seed", "5")
    assert done.returncode == 0, done.stdout
    assert (report["runs"][0]["dims"], report["target"]["name"], report["seed"]) == ({"seq": 19}, "tiny", 5)


def test_check_goes_on_from_what_opt_wrote(tmp_path):
    tiled = tilegate("opt", EXAMPLES / "convnet.onnx", "--until", "tile", "-o", "tiled.json", cwd=tmp_path)
    assert tiled.returncode == 0
    done, report = check(tmp_path, "tiled.json")
    assert (done.returncode, report["passes"][-1]["name"]) == (0, "insert-sync"), done.stdout


def test_opt_prints_text_and_refuses_an_unknown_pass():
    assert "matmul" in tilegate("opt", MLP, "--until", "import").stdout
    done = tilegate("opt", MLP, "--until", "nonsense")
    assert done.returncode == 2 and "nonsense" in done.stderr


@pytest.mark.parametrize(("command", "field"), [("passes", "level"), ("rules", "code"), ("faults", "passes")])
def test_listings_come_as_a_table_and_as_json(command, field):
    entries, table = json.loads(tilegate(command, "--json").stdout), tilegate(command).stdout
    assert entries and all(field in entry and entry["name"] in table for entry in entries)


def test_the_examples_are_what_their_script_makes(tmp_path):
    runpy.run_path(str(EXAMPLES / "make.py"))["write"](tmp_path)
    made = {path.name: onnx.load(path) for path in tmp_path.glob("*.onnx")}
    assert made == {path.name: onnx.load(path) for path in EXAMPLES.glob("*.onnx")}
