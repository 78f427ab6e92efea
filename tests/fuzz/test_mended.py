"""Graphs on which the fuzzer found a fault of tilegate's own. A name's second part, if any, is the target."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import tilegate

GRAPHS = sorted(Path(__file__).with_name("mended").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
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
