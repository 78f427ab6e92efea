"""Traces in tilegate's own JSON form."""

import shutil

import pytest

import tilegate
from tests.support.levels import LEVELS, lowered
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES
from tests.support.programs import ASSIGNED, FUSED, MACHINE, edited
from tilegate import ir

FLAG = 'set() [source="MTE2", destination="V", id=0]\n    wait() [source="MTE2", destination="V", id=0]'


def trace(folder, tiles=(), machine=()):
    for name, module in {"0-graph": edited(FUSED), "1-tiles": edited(ASSIGNED, *tiles)}.items():
        ir.save(module, folder / f"{name}.json")
    ir.save(edited(MACHINE, *machine), folder / "2-machine.json")
    return tilegate.trace(folder, target="tiny").report


def test_a_hand_lowered_program_passes_and_is_timed(tmp_path):
    report = trace(tmp_path)
    assert report.verdict == "passed", report.summary
    assert [each.name for each in report.passes] == ["0-graph", "1-tiles", "2-machine"] and report.runs[0].cycles


@pytest.mark.parametrize(
    ("edits", "blame"),
    [
        ({"tiles": ("neg(", "abs(")}, ("1-tiles", "values-unchanged")),
        ({"machine": (FLAG, "")}, ("2-machine", "pipe-race")),
        ({"machine": ("at(256)", "at(8192)")}, ("2-machine", "within-capacity")),
    ],
)
def test_each_level_gets_its_own_checks(tmp_path, edits, blame):
    assert blamed(trace(tmp_path, **edits)) == blame


def test_onnx_may_be_followed_by_ir(tmp_path):
    shutil.copy(EXAMPLES / "mlp.onnx", tmp_path / "0.onnx")
    for number, level in enumerate(LEVELS, 1):
        ir.save(lowered("mlp", level), tmp_path / f"{number}-{level}.json")
    report = tilegate.trace(tmp_path, target="tiny").report
    assert (report.verdict, report.passes[-1].name, bool(report.witness)) == ("passed", "3-machine", True)
    assert 'is for target "tiny"' in tilegate.trace(tmp_path).report.summary
