"""Whole generated programs: control flow, sizes, flags, and what a user's names can do to them."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

import tilegate
from tests.support import processes
from tests.support.devices import device, layers
from tests.support.random_graphs import plain_graph
from tilegate import api, targets
from tilegate.codegen import write_sources
from tilegate.codegen.tensors import read_tensors, write_tensors
from tilegate.devices import Broken, Faulted, run_order
from tilegate.devices.bench import open_bench
from tilegate.errors import Rejected

CONTROL = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[n, 5] x, float limit) => (float[n, 5] y, float[3, n, 5] rows) <int64 three = {3}, bool yes = {1}> {
    grown = Loop("", yes, x) <body = grow (int64 i, bool c, float[n, 5] v) => (bool more, float[n, 5] w) {
        w = Add(v, v)
        top = ReduceMax <keepdims = 0> (w)
        more = Less(top, limit)
    }>
    last, rows = Loop(three, yes, grown) <body = stack (int64 j, bool d, float[n, 5] p)
            => (bool e, float[n, 5] q, float[n, 5] r) {
        e = Identity(d)
        step = Cast <to = 1> (j)
        q = Add(p, step)
        r = Tanh(q)
    }>
    zero = Sub(limit, limit)
    positive = Greater(limit, zero)
    y = If(positive) <then_branch = a () => (float[n, 5] s) { s = Neg(last) },
                      else_branch = b () => (float[n, 5] t) { t = Abs(last) }>
}
"""
HOSTILE = ['*/ system("x"); /*', "a??/\n#error injected\n", "b\\\n", '"; int y; //', "%s%n é\u2028"]


@pytest.mark.parametrize("name", ["host-asan", "host-tsan"])
@pytest.mark.slow
def test_loops_and_branches_run_clean_under_the_sanitizers(name):
    draw = np.random.default_rng(0)
    sets = [{"x": draw.random((n, 5), "f4"), "limit": np.array(limit, "f4")} for n, limit in [(3, 50), (70, -1)]]
    report = tilegate.check(onnx.parser.parse_model(CONTROL), sets, target="tiny", devices=[device(name)]).report
    assert (report.verdict, report.programs, len(report.devices[0].runs)) == ("passed", 1, 2), report.summary


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_run_as_they_do_in_the_simulator(seed):
    graph, target = plain_graph(seed), ["tiny", "default", "ascend-910b"][seed % 3]
    how = {"target": target, "numerics": "end-to-end", "devices": [device("host-asan")]}
    report = tilegate.check(graph.model, graph.inputs, **how).report
    assert report.verdict == "passed", report.summary


def test_pipes_as_threads_race_only_when_a_wait_is_removed():
    graph, tuned = processes.EXAMPLES / "mlp.onnx", {"target": "tiny"}
    how = tuned | {"devices": [device("host-tsan")]}
    assert tilegate.check(graph, **how).report.verdict == "passed"

    def without_a_wait(seed, **how):
        return tilegate.check(graph, inject="wait-dropped@insert-sync", seed=seed, numerics="end-to-end", **how).report

    def races(report):
        return "pipe-race" in {finding.rule for row in report.passes for finding in row.findings if not finding.sizes}

    # Some waits only hand a flag back, and to remove one of those makes no race.
    seed = next(seed for seed in range(20) if races(without_a_wait(seed, **tuned)))
    report = without_a_wait(seed, **how)
    assert report.blame.pass_ == "insert-sync" and races(report)
    assert report.devices[0].status == "failed" and "ThreadSanitizer: data race" in report.devices[0].log


def test_no_name_from_the_graph_becomes_code(tmp_path):
    x, y, node, dim, weight = HOSTILE
    ports = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [dim, 3]) for name in (x, y)]
    ones = onnx.numpy_helper.from_array(np.ones(3, np.float32), weight)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Add", [x, weight], [y], node)], x, ports[:1], ports[1:], [ones]
    )
    order = tilegate.check(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    ).order()
    write_sources(order.parts[0].module, order.target, tmp_path)
    source = "".join((tmp_path / name).read_text("ascii") for name in ("program.h", "program.c", "kernels.c"))
    assert not set("\\?%") & set(source)
    assert not re.search("system|injected|int y", re.sub(r"/\*[^*\n]*\*/", "", source))
    assert json.loads((tmp_path / "manifest.json").read_text())["inputs"][0]["name"] == x
    assert run_order(order, device("host-asan")).status == "passed"


def test_the_command_writes_a_folder_that_builds_and_serves_other_sizes(tmp_path):
    device("host")
    (tmp_path / "m.onnx").write_bytes(layers())
    assert processes.tilegate("codegen", "m.onnx", "-o", "c", cwd=tmp_path).returncode == 0
    subprocess.run(["make", "-s", "run", "CFLAGS=-O0"], cwd=tmp_path / "c", check=True)

    def run(*tensors):
        write_tensors(tmp_path / "c" / "inputs.bin", tensors)
        return subprocess.run(["make", "-s", "run"], cwd=tmp_path / "c", capture_output=True, text=True)

    draw = np.random.default_rng(0)
    for n in (0, 301):
        x, w = draw.standard_normal((n, 12), "f4"), draw.standard_normal((12, 12), "f4")
        assert run(x, w).returncode == 0
        y, _seconds = read_tensors(tmp_path / "c" / "outputs.bin")
        np.testing.assert_allclose(y, np.tanh(x @ w @ w) @ w, atol=1e-4)
    assert "input 1 has not the type and shape" in run(x, w[:5]).stderr
    assert "ends too soon" in run(x).stderr


def test_a_guard_and_an_index_are_checked_as_the_program_runs():
    text = """<ir_version: 8, opset_import: ["" : 17]>
    g (float[n] x, float[m] z, int64[1] i) => (float[1] y) { s = Add(x, z) y = Gather(s, i) }"""
    sound = {"x": np.ones(4, "f4"), "z": np.ones(4, "f4"), "i": np.array([3])}
    order = tilegate.check(onnx.parser.parse_model(text), sound).order()
    with open_bench() as bench:
        session = device("host-asan").load(order, order.parts[0], bench)
        with pytest.raises(Faulted, match="index 4 is out of range for an axis of 4"):
            session.run([sound | {"i": np.array([4])}])
        write_tensors(bench.folder / "inputs.bin", (sound | {"z": np.ones(5, "f4")}).values())
        with pytest.raises(Broken, match="the sizes of the inputs break dim"):
            bench.run("run", ["./program", "weights.bin", "inputs.bin"], 60)


def test_a_module_that_is_not_a_machine_program_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(Rejected, match="insert-sync"):
        write_sources(api.compile_graph(layers(), until="tile"), targets.load("default"), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_a_program_refuses_sizes_outside_its_range(tmp_path):
    device("host")
    (tmp_path / "m.onnx").write_bytes(layers())
    assert processes.tilegate_here("codegen", "m.onnx", "--range", "n=2..9", "-o", "c", cwd=tmp_path).returncode == 0

    def run(n):
        write_tensors(tmp_path / "c" / "inputs.bin", (np.ones((n, 12), "f4"), np.ones((12, 12), "f4")))
        return subprocess.run(["make", "-s", "run", "CFLAGS=-O0"], cwd=tmp_path / "c", capture_output=True, text=True)

    assert [run(n).returncode == 0 for n in (1, 2, 9, 10)] == [False, True, True, False]
    assert "the sizes of the inputs break dim0 <= 9" in run(10).stderr
