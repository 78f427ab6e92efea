"""Graphs on which the fuzzer found a fault of tilegate's own. A name's second part, if any, is the target."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tilegate

GRAPHS = sorted(Path(__file__).with_name("mended").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_it_passes(path):
    model, inputs = onnx.parser.parse_model(path.read_text()), path.with_suffix(".npz")
    target = path.stem.partition(".")[2] or "default"
    report = tilegate.check(model, [inputs] if inputs.exists() else None, target=target).report
    assert report.verdict == "passed", report.summary


@pytest.mark.parametrize(("rewrite", "verdict"), [("y = Div(x, d)", "passed"), ("y = Sub(x, d)", "failed")])
def test_a_pass_may_spare_a_graph_an_overflow_but_only_for_the_true_value(tmp_path, rewrite, verdict):
    for name, body in [("0", "r = Reciprocal(d) y = Mul(x, r)"), ("1", rewrite)]:
        text = f'<ir_version: 8, opset_import: ["": 17]> g (float16[1] x, float16[1] d) => (float16[1] y) {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), tmp_path / f"{name}.onnx")
    inputs = {"x": np.float16([1e-4]), "d": np.float16([1e-6])}
    assert tilegate.trace(tmp_path, [inputs], probes=0).report.verdict == verdict


@pytest.mark.parametrize("as_weights", [False, True])
def test_a_declared_precision_may_settle_a_near_tie_either_way(as_weights):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        g (float[80000] x, float[80000] z) => (bool[80000] y) { a = Mul(x, x) b = Mul(z, z) y = Less(a, b) }""")
    random = np.random.default_rng(0)
    x = random.normal(size=80_000)
    inputs = {"x": np.float32(x), "z": np.float32(x * random.uniform(0.997, 1.003, x.size))}
    if as_weights:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in inputs.items())
        model.graph.ClearField("input")
    report = tilegate.check(model, None if as_weights else [inputs], target="edge-fp16", probes=0).report
    assert report.verdict == "passed", report.summary
