"""`tilegate fuzz`, as a user runs it."""

import json
import sys

import onnx
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.processes import eventually, is_alive, tilegate_here

PLUGIN = """
import os, signal, time
from dataclasses import replace
from tilegate.ir.rewrite import map_graph_ops
from tilegate.plugins import Plugin

plugin = Plugin()

def rewrite(op):
    if op.kind == "sub":
        {}
    return [op]

@plugin.ir_pass("mine", after="normalize")
def mine(module):
    return map_graph_ops(module, rewrite)
"""
WRONG = 'return [replace(op, kind="add")]'
SMALL = ("--ops", "Sub, Relu", "--ops", "Transpose", "--dtypes", "float32", "--pass-limit", 4)
NAME = "mine--values-unchanged--add"


@pytest.fixture
def fuzz(tmp_path):
    def fuzz(*flags, fault=None, into="out"):
        (plugin := tmp_path / "plugin.py").write_text(PLUGIN.format(fault or "pass"))
        return tilegate_here("fuzz", "-o", into, "--plugin", plugin, *SMALL, *flags, cwd=tmp_path)

    return fuzz


def tally_of(folder):
    return json.loads((folder / "fuzz.json").read_text())["tally"]


def test_one_bug_leaves_one_small_graph_that_fails_by_itself(fuzz, tmp_path):
    done = fuzz("--graphs", 12, fault=WRONG)
    assert (done.returncode, sorted(each.name for each in (tmp_path / "out").iterdir())) == (1, ["fuzz.json", NAME])
    assert "1 distinct failure, in 12 graphs" in done.stdout
    assert tally_of(tmp_path / "out")["failures"][NAME]["graphs"] > 1
    folder = tmp_path / "out" / NAME
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node if node.op_type != "Constant"] == [
        "Sub"
    ]
    assert json.loads((folder / "report.json").read_text())["blame"]["pass"] == "mine"
    for file in ("model.onnx", "reproducer.zip"):
        assert blamed(tilegate.check(folder / file, plugins=[tmp_path / "plugin.py"]).report)[0] == "mine"


def test_a_muted_failure_is_counted_and_fails_nothing(fuzz, tmp_path):
    (tmp_path / "known.toml").write_bytes(b'\xef\xbb\xbf"mine--*" = "Ticket 12"\r\n')
    done = fuzz("--graphs", 12, "--mute", "known.toml", fault=WRONG)
    assert (done.returncode, [each.name for each in (tmp_path / "out").iterdir()]) == (0, ["fuzz.json"])
    assert "No failure, besides 1 muted" in done.stdout


@pytest.mark.parametrize(
    ("fault", "rule"),
    [("os.kill(os.getpid(), signal.SIGKILL)", "pass-finishes"), ("time.sleep(600)", "pass-time-limit")],
)
@pytest.mark.slow
def test_a_crash_or_a_hang_is_a_finding_and_stops_nothing(fuzz, tmp_path, fault, rule):
    limits = ("--hang-seconds", 3, "--reduce-seconds", 0) if "sleep" in fault else ()
    done = fuzz("--graphs", 2, *limits, fault=fault)
    tally = tally_of(tmp_path / "out")
    [name] = tally["failures"]
    assert (done.returncode, name.rpartition("--")[0]) == (1, f"mine--{rule}")
    assert tally["verdicts"] == {"failed": 2}
    assert "Sub" in [node.op_type for node in onnx.load(tmp_path / "out" / name / "model.onnx").graph.node]


@pytest.mark.slow
def test_a_command_that_hangs_is_ended(tmp_path):
    hangs = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
    command = f'[commands.slow]\nrun = {json.dumps([sys.executable, "-c", hangs])}\nformat = "onnx"'
    (tmp_path / "slow.toml").write_text(f'insert = [{{ pass = "slow", before = "import" }}]\n{command}')
    flags = ("--pipeline", "slow.toml", "--graphs", 1, "--hang-seconds", 3, "--reduce-seconds", 0)
    done = tilegate_here("fuzz", "-o", "out", *flags, cwd=tmp_path)
    assert done.returncode == 1 and "slow--pass-time-limit" in done.stdout
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


RECORDER = """
import onnx

def record(model, inputs, folder):
    onnx.save(model, folder / "0-input.onnx")
    for node in model.graph.node:
        assert node.op_type != "Transpose", f"cannot lower {node.name}"
        node.op_type = node.op_type.replace("Sub", "Add")
    onnx.save(model, folder / "1-lower.onnx")
"""


@pytest.mark.slow
def test_another_compiler_is_tested_by_its_trace_and_its_exception_is_a_finding(tmp_path):
    (tmp_path / "recorder.py").write_text(RECORDER)
    flags = ("--recorder", "recorder.py", "--ops", "Sub,Transpose", "--graphs", 12)
    assert tilegate_here("fuzz", "-o", "out", *flags, cwd=tmp_path).returncode == 1
    failures = tally_of(tmp_path / "out")["failures"]
    assert sorted(name.rpartition("--")[0] for name in failures) == [
        "1-lower--values-unchanged",
        "record--pass-finishes",
    ]
    assert max(failure["nodes"] for failure in failures.values()) <= 2


@pytest.mark.slow
def test_a_run_goes_on_where_it_stopped_and_draws_the_same_graphs_on_any_number_of_cores(fuzz, tmp_path):
    assert fuzz("--graphs", 25).returncode == 0
    assert "holds an earlier run" in fuzz("--graphs", 28).stderr
    assert "another seed" in fuzz("--graphs", 28, "--resume", "--seed", 1).stderr
    assert "No failure, in 28 graphs" in fuzz("--graphs", 28, "--resume", "-j", 1).stdout
    fuzz("--graphs", 28, "-j", 2, into="whole")
    resumed, whole = (tally_of(tmp_path / folder) for folder in ("out", "whole"))
    assert (resumed["ops"], resumed["changed"]) == (whole["ops"], whole["changed"])


def test_a_run_that_can_judge_no_graph_does_not_pass(fuzz):
    done = fuzz("--graphs", 2, "--unchecked", "no-such-pass")
    assert done.returncode == 2 and "None of 2 graphs could be judged" in done.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--target", "none"), "none"),
        (("--plugin", "missing.py"), "missing.py"),
        (("--model", "plugin.py"), "plugin.py"),
        (("--mute", "missing.toml"), "missing.toml"),
        (("--ops", "Convv"), "Did you mean Conv"),
        (("--project", "p"), "needs --url"),
        (("--url", "http://127.0.0.1:9"), "is for a run on this machine"),
    ],
)
def test_a_wrong_flag_is_named(fuzz, flags, words):
    done = fuzz(*flags)
    assert done.returncode == 2 and words in done.stderr
