"""A failure as one archive."""

import json
import zipfile

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.plugins import blamed, forbidding, miscompiling
from tests.support.processes import EXAMPLES
from tests.support.programs import GRAPH, edited
from tilegate.errors import Rejected
from tilegate.plugins import Plugin

MLP, ATTENTION = EXAMPLES / "mlp.onnx", EXAMPLES / "attention.onnx"


def saved(folder, *arguments, **options):
    result = tilegate.check(*arguments, **options)
    result.save_reproducer(folder / "bug.zip")
    return folder / "bug.zip", result.report


def rewritten(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (ATTENTION, {"inject": "wait-dropped@insert-sync", "target": "tiny", "seed": 3, "dims": {"seq": 70}}),
        (MLP.read_bytes(), {"inputs": EXAMPLES / "mlp-inputs.npz", "expected": {"y": np.ones((4, 10), np.float32)}}),
        (edited(GRAPH, "%one)", "%ghost)"), {}),
    ],
    ids=["injected", "expected outputs", "ill formed"],
)
def test_it_fails_the_same_way(tmp_path, graph, options):
    path, report = saved(tmp_path, graph, **options)
    again = tilegate.check(path).report
    assert (again.blame, again.summary, again.target) == (report.blame, report.summary, report.target)


def test_external_data_goes_with_it(tmp_path):
    (tmp_path / "model").mkdir()
    onnx.save(onnx.load(ATTENTION), tmp_path / "model/m.onnx", save_as_external_data=True, size_threshold=0)
    path, report = saved(tmp_path, tmp_path / "model/m.onnx", inject="swapped-operands@fuse")
    assert tilegate.check(path).report.blame == report.blame


def test_without_the_plugin_what_it_left_is_checked(tmp_path):
    path, report = saved(tmp_path, ATTENTION, plugins=[miscompiling()])
    again = tilegate.check(path).report
    assert again.blame == report.blame and "mine cannot be run here" in again.notes[0]
    assert tilegate.check(path, plugins=[miscompiling("exp", "exp")]).report.verdict == "passed"


def test_a_command_in_it_is_never_run(tmp_path):
    run = json.dumps(["sh", "-c", f"touch {tmp_path}/ran; exit 1"])
    (tmp_path / "p.toml").write_text(f'insert = [{{pass = "mine", after = "cse"}}]\ncommands.mine.run = {run}')
    path, report = saved(tmp_path, MLP, pipeline=tmp_path / "p.toml")
    (tmp_path / "ran").unlink()
    refused = tilegate.check(path).report
    assert refused.verdict == "rejected" and "--pipeline" in refused.summary and not (tmp_path / "ran").exists()
    assert blamed(tilegate.check(path, pipeline=tmp_path / "p.toml").report) == blamed(report)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"graph": str(MLP)}, "does not hold it"),
        ({"version": 2}, "no reproducer that this version reads"),
        ({"devices": ["board.toml"]}, "needs the device"),
        ({"options": {"plugins": ["x.py"]}}, "option is wrong at plugins"),
    ],
)
def test_a_manifest_can_name_nothing_outside_the_archive(tmp_path, changes, words):
    path, _ = saved(tmp_path, edited(GRAPH, "%one)", "%ghost)"))
    report = tilegate.check(rewritten(path, **changes)).report
    assert report.verdict == "rejected" and words in report.summary


def test_a_check_that_passed_has_none(tmp_path):
    with pytest.raises(Rejected, match="no failure to reproduce"):
        saved(tmp_path, MLP)


def test_it_never_passes_for_want_of_a_plugin(tmp_path):
    path, _ = saved(tmp_path, ATTENTION, plugins=[forbidding("exp")])
    assert "rule no-exp, which is not installed" in tilegate.check(path).report.summary

    plugin, runs = Plugin(), iter([lambda module: module, miscompiling().passes[0].function])
    plugin.ir_pass("fickle", after="cse")(lambda module: next(runs)(module))
    path, _ = saved(tmp_path, ATTENTION, plugins=[plugin], twice=True)
    assert "does not show the fault" in tilegate.check(path).report.summary
