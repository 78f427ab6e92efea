"""Shrinking a failure."""

import onnx
import pytest

import tilegate
from tests.support import processes
from tests.support.plugins import blamed, forbidding, miscompiling
from tests.support.processes import EXAMPLES
from tilegate import ir
from tilegate.errors import Rejected

ATTENTION, CONVNET = EXAMPLES / "attention.onnx", EXAMPLES / "convnet.onnx"


def again(found, **options):
    files = found.files
    return tilegate.check(files["graph"], files.get("inputs"), pipeline=files.get("pipeline"), **options).report


def test_a_plugins_fault_comes_down_to_one_small_node_and_few_passes(tmp_path):
    plugins = [miscompiling()]
    found = tilegate.reduce(ATTENTION, tmp_path / "small.onnx", plugins=plugins)
    onnx.checker.check_model(small := onnx.load(tmp_path / "small.onnx"), full_check=True)
    assert [node.op_type for node in small.graph.node] == ["Softmax"]
    assert max(dim.dim_value for dim in small.graph.input[0].type.tensor_type.shape.dim) <= 2
    assert (found.finished, found.passes) == (True, ["normalize", "mine"])
    assert blamed(again(found, plugins=plugins)) == ("mine", "values-unchanged")


@pytest.mark.slow
def test_an_injected_fault_is_reduced(tmp_path):
    options = {"inject": "flag-dropped@insert-sync", "target": "tiny"}
    first = tilegate.check(CONVNET, **options).report
    found = tilegate.reduce(CONVNET, tmp_path / "small.onnx", **options)
    assert found.nodes <= 3 and blamed(again(found, **options)) == blamed(first)


def test_a_commands_fault_is_reduced_from_the_command_line(tmp_path):
    run = '["sed", \'s/"op": "exp"/"op": "abs"/\']'
    (tmp_path / "p.toml").write_text(f'insert = [{{pass = "mine", after = "cse"}}]\ncommands.mine.run = {run}')
    flags = ["--pipeline", "p.toml", "--dim", "seq=5", "--reproducer", "small.zip"]
    done = processes.tilegate_here("reduce", ATTENTION, *flags, "-o", "small.onnx", cwd=tmp_path)
    assert done.returncode == 0 and "from 9 nodes to 1" in done.stdout and "nodes left" in done.stderr
    report = tilegate.check(tmp_path / "small.onnx", pipeline=tmp_path / "small-pipeline.toml").report
    assert blamed(report) == blamed(tilegate.check(tmp_path / "small.zip").report) == ("mine", "values-unchanged")


def test_a_module_stays_a_module(tmp_path):
    plugins = [miscompiling()]
    found = tilegate.reduce(tilegate.compile_graph(ATTENTION, until="import"), tmp_path / "small.json", plugins=plugins)
    assert [op.kind for op in ir.load(tmp_path / "small.json").main.ops] == ["exp"]
    assert blamed(again(found, plugins=plugins)) == ("mine", "values-unchanged")


def test_with_no_time_the_graph_that_is_left_still_fails(tmp_path):
    found = tilegate.reduce(ATTENTION, tmp_path / "small.onnx", seconds=0, plugins=[miscompiling()])
    assert (found.finished, found.nodes) == (False, 9) and "the time ran out" in found.summary
    assert again(found, plugins=[miscompiling()]).verdict == "failed"


def test_files_that_do_not_fail_the_same_way_give_no_reproducer(tmp_path):
    found = tilegate.reduce(ATTENTION, tmp_path / "small.onnx", seconds=0, plugins=[miscompiling()])
    assert blamed(found.check_again().report) == blamed(found.report)
    found.files["graph"].write_bytes(b"damaged")
    with pytest.raises(Rejected, match="does not fail the same way"):
        found.check_again()


def test_a_graph_that_passes_is_not_reduced(tmp_path):
    with pytest.raises(Rejected, match="no failure to reduce"):
        tilegate.reduce(EXAMPLES / "mlp.onnx", tmp_path / "small.onnx")
    assert not list(tmp_path.iterdir())


def test_the_outputs_folder_is_made(tmp_path):
    tilegate.reduce(ATTENTION, tmp_path / "new/small.onnx", seconds=0, plugins=[miscompiling()])
    assert (tmp_path / "new/small.onnx").is_file()


@pytest.mark.parametrize("name", ["small.onnx", "small-inputs.npz"])
def test_no_file_that_it_was_given_is_replaced(tmp_path, name):
    (given := tmp_path / name).touch()
    with pytest.raises(Rejected, match="would replace"):
        tilegate.reduce(given if name.endswith(".onnx") else ATTENTION, tmp_path / "small.onnx", [given])


def test_a_failure_that_comes_before_anything_runs_is_reduced(tmp_path):
    found = tilegate.reduce(ATTENTION, tmp_path / "small.onnx", plugins=[forbidding("exp")])
    assert (found.nodes, found.passes) == (1, [])


NESTED = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[3] x, bool flag) => (float[3] y) <int64 trips = {2}> {
    y = If (flag) <
        then_branch = a () => (float[3] looped) { looped = LOOP },
        else_branch = b () => (float[3] alike) { alike = LOOP }
    >
}"""
LOOP = """Loop (trips, "", x) <body = trip (int64 k, bool go, float[3] old) => (bool on, float[3] new) {
    on = Identity (go)
    bounded = Tanh (old)
    power = Exp (bounded)
    new = Neg (power)
}>"""


def test_a_fault_in_a_loop_in_a_branch_comes_out_of_both(tmp_path):
    model = onnx.parser.parse_model(NESTED.replace("LOOP", LOOP))
    tilegate.reduce(model, tmp_path / "small.onnx", plugins=[miscompiling()])
    onnx.checker.check_model(small := onnx.load(tmp_path / "small.onnx"), full_check=True)
    assert [node.op_type for node in small.graph.node] == ["Exp"]
