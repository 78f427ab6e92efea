"""Traces of ONNX models."""

import json
import runpy

import numpy as np
import onnx
import pytest

import tilegate
from tests.support import processes
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES
from tests.support.programs import errors, row
from tilegate.adapters.onnx.snapshot import OnnxSnapshot

MODEL = """
<ir_version: 10, opset_import: ["": 21, "vendor": 1]>
g (float[4, 6] x, float[4, 6] w) => (float[4, 6] y) {
  [minus] d = Sub(x, w)
  [bend] t = Tanh(d)
  [last] y = Mul(t, w)
}
"""


def write(folder, **snapshots):
    for name, edits in snapshots.items():
        text = MODEL
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        onnx.save(onnx.parser.parse_model(text), folder / f"{name}.onnx")
    return folder


def test_sound_snapshots_pass_in_the_natural_order_of_their_names(tmp_path):
    write(tmp_path, step1=(), step10=("Mul(t, w)", "Mul(w, t)"), step2=("d = Sub(x, w)", "n = Neg(w)\nd = Add(x, n)"))
    (tmp_path / "notes.json").write_text('{"author": "a compiler"}')
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "passed" and "notes.json is no graph" in report.notes[0]
    assert [(each.name, each.numerics.status) for each in report.passes[1:]] == [
        ("step2", "passed"),
        ("step10", "passed"),
    ]


def test_the_first_bad_snapshot_is_blamed_with_the_first_tensor_that_differs(tmp_path):
    swapped = ("Sub(x, w)", "Sub(w, x)")
    report = tilegate.trace(write(tmp_path, a=(), b=(), c=swapped, d=(*swapped, "Tanh", "Relu"))).report
    assert (blamed(report), report.blame.origin) == (("c", "values-unchanged"), ["minus"])
    assert [each.mismatch.tensor for each in errors(report)] == ["d", "y"]
    assert [each.name for each in report.snapshots] == ["BeforeC", "AfterC"] and row(report, "d").status == "not_run"


@pytest.mark.parametrize(
    ("edits", "rule"),
    [
        (("Tanh(d)", "Tanh(ghost)"), "value-defined"),
        (("Tanh(d)", "Tanh(y)"), "no-cycle"),
        ((" w)", " v)"), "interface-kept"),
        (("Tanh(d)", "Not(d)"), "onnx-is-valid"),
    ],
)
def test_a_snapshot_that_is_ill_formed_is_blamed(tmp_path, edits, rule):
    assert blamed(tilegate.trace(write(tmp_path, a=(), b=edits)).report) == ("b", rule)


def test_a_snapshot_cut_short_is_blamed(tmp_path):
    (tmp_path / "b.onnx").write_bytes((write(tmp_path, a=()) / "a.onnx").read_bytes()[:40])
    assert blamed(tilegate.trace(tmp_path).report) == ("b", "pass-output-readable")


def test_a_broken_first_snapshot_or_wrong_expected_outputs_blame_the_input(tmp_path):
    ones = np.ones((4, 6), np.float32)
    report = tilegate.trace(write(tmp_path, a=(), b=()), {"x": ones, "w": ones}, {"y": ones}).report
    assert report.blame.pass_ == "input"
    assert tilegate.trace(write(tmp_path, a=("Tanh(d)", "Tanh(ghost)"))).report.blame.pass_ == "input"


def test_what_nothing_can_run_is_said_not_to_have_run(tmp_path):
    report = tilegate.trace(write(tmp_path, a=(), b=("Tanh(d)", "vendor.Bend(d)"))).report
    assert row(report, "b").numerics.status == "not_run" and "no values could be compared" in report.summary


@pytest.mark.parametrize(("snapshots", "words"), [({}, "holds no snapshots"), ({"a": ()}, "two snapshots or more")])
def test_too_few_snapshots_are_rejected(tmp_path, snapshots, words):
    report = tilegate.trace(write(tmp_path, **snapshots)).report
    assert report.verdict == "rejected" and words in report.summary


@pytest.mark.parametrize("example", ["onnxscript_passes", "ort_levels"])
def test_the_examples_trace_real_tools(tmp_path, example):
    runpy.run_path(str(EXAMPLES / f"traces/{example}.py"))["main"](str(EXAMPLES / "convnet.onnx"), tmp_path)
    report = tilegate.trace(tmp_path).report
    assert report.verdict == "passed", report.summary
    assert {each.numerics.status for each in report.passes[1:]} == {"passed"}
    assert any(each.changed for each in report.passes)


@pytest.mark.slow
def test_a_service_gives_the_same_blame_and_a_reproducer(tmp_path):
    (tmp_path / "steps").mkdir()
    write(tmp_path / "steps", a=(), b=("Tanh", "Relu"))
    with processes.serve(tmp_path / "data") as service:
        done = processes.tilegate("trace", "steps", "--url", service.url, "--report", "r.json", cwd=tmp_path)
        processes.tilegate("job", "reproducer", done.stderr.split()[-1], "--url", service.url, "-o", tmp_path / "r.zip")
    assert (done.returncode, json.loads((tmp_path / "r.json").read_text())["blame"]["pass"]) == (1, "b")
    assert blamed(tilegate.check(tmp_path / "r.zip").report) == ("b", "values-unchanged")


def test_snapshots_that_share_a_stem_are_named_by_their_paths(tmp_path):
    for name, edits in {"0-in": (), "1-fold": (), "2-fuse": ("Tanh", "Relu")}.items():
        (tmp_path / name).mkdir()
        write(tmp_path / name, model=edits)
    assert tilegate.trace(tmp_path).report.blame.pass_ == "2-fuse/model.onnx"


def test_a_pass_named_input_is_not_taken_for_the_input(tmp_path):
    assert tilegate.trace(write(tmp_path, a=(), input=("Tanh", "Relu"))).report.blame.pass_ == "input.onnx"


def test_other_files_raise_no_alarm_and_none_is_lost_in_silence(tmp_path):
    for name, text in {"config.json": "{}", "passes.json": '["fold"]', "c.pb": ""}.items():
        (tmp_path / name).write_text(text)
    report = tilegate.trace(write(tmp_path, a=(), b=())).report
    assert (report.verdict, len(report.notes)) == ("passed", 3)
    (tmp_path / "d.onnx").symlink_to("gone")
    assert "d.onnx is a broken link" in tilegate.trace(tmp_path).report.summary


@pytest.mark.parametrize("option", [{"forbid_host": True}, {"unchecked": ["b"]}, {"devices": ["host"]}])
def test_an_option_that_would_be_ignored_is_rejected(tmp_path, option):
    report = tilegate.trace(write(tmp_path, a=(), b=()), **option).report
    assert report.verdict == "rejected" and next(iter(option)) in report.summary


def test_a_change_to_external_data_alone_is_a_change(tmp_path):
    for step in range(2):
        (folder := tmp_path / str(step)).mkdir()
        model = onnx.load(EXAMPLES / "mlp.onnx")
        onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (folder / "w").write_bytes(bytes((folder / "w").stat().st_size))
    assert tilegate.trace(tmp_path).report.passes[1].changed


def test_a_weight_with_a_comment_of_its_own_is_still_written_by_its_values():
    model = onnx.parser.parse_model(MODEL.replace("y) {", "y) <float[2] scale = {1.5, 2.5}> {"))
    model.graph.initializer[0].doc_string = "From the checkpoint"
    assert "float32[2](1.5, 2.5)" in OnnxSnapshot(model.SerializeToString()).text()
