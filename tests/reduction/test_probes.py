"""A failure that only a probe shows keeps that probe's input, in a reproducer and in a reduction."""

from dataclasses import replace

import onnx
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.programs import errors
from tilegate.ir.rewrite import map_graph_ops
from tilegate.plugins import Plugin

# No usual input comes near the limit, so the `Min` seems to do nothing.
LIMITED = """
<ir_version: 10, opset_import: ["": 21]>
g (float[n, 6] x) => (float[n, 6] y) <float limit = {50}> {
  a = Abs(x)
  b = Min(a, limit)
  c = Neg(b)
  y = Add(c, x)
}
"""
BLAME = ("mine", "values-unchanged")


def on_onnx():
    plugin = Plugin()

    @plugin.onnx_pass("mine")
    def drop_limits(model):
        for node in (node for node in model.graph.node if node.op_type == "Min"):
            node.op_type = "Identity"
            del node.input[1:]
        return model

    return plugin


def on_ir():
    plugin = Plugin()

    def drop_limit(op):
        return [replace(op, kind="identity", operands=op.operands[:1]) if op.kind == "min" else op]

    plugin.ir_pass("mine", after="cse")(lambda module: map_graph_ops(module, drop_limit))
    return plugin


@pytest.fixture(params=[on_onnx, on_ir])
def plugins(request):
    return [request.param()]


@pytest.fixture
def model():
    return onnx.parser.parse_model(LIMITED)


def shown(report):
    """Return what the first error says of the probe and of the worst element."""
    finding = errors(report)[0]
    return blamed(report), finding.probe, finding.message


def test_only_a_probe_shows_it(model, plugins):
    assert tilegate.check(model, plugins=plugins, probes=0).report.verdict == "passed"
    report = tilegate.check(model, plugins=plugins).report
    assert blamed(report) == BLAME and errors(report)[0].probe in report.summary


@pytest.mark.parametrize("options", [{}, {"seed": 7}, {"probes": 0}], ids=["as it was", "other seed", "no new probes"])
@pytest.mark.parametrize("has_the_plugin", [True, False])
def test_a_reproducer_replays_the_probe(tmp_path, model, plugins, has_the_plugin, options):
    result = tilegate.check(model, plugins=plugins)
    result.save_reproducer(tmp_path / "bug.zip")
    again = tilegate.check(tmp_path / "bug.zip", plugins=plugins if has_the_plugin else [], **options).report
    assert shown(again) == shown(result.report)


def test_the_reproducer_of_a_trace_replays_the_probe(tmp_path, model):
    (folder := tmp_path / "trace").mkdir()
    onnx.save(model, folder / "given.onnx")
    onnx.save(on_onnx().passes[0].function(model), folder / "mine.onnx")
    result = tilegate.trace(folder)
    result.save_reproducer(tmp_path / "bug.zip")
    assert errors(result.report)[0].probe
    assert shown(tilegate.check(tmp_path / "bug.zip", seed=7).report) == shown(result.report)


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_reduction_fails_with_no_need_of_probes(tmp_path, model, plugins, seconds):
    found = tilegate.reduce(model, tmp_path / "small.onnx", plugins=plugins, seconds=seconds)
    assert found.nodes == (1 if seconds else 4)
    files = found.files
    again = tilegate.check(
        files["graph"], files.get("inputs"), pipeline=files.get("pipeline"), plugins=plugins, probes=0
    )
    assert blamed(again.report) == BLAME
