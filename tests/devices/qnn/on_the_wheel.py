"""`qnn-htp` on Qualcomm's own compiler and simulator, with small graphs. `.ci/qnn` runs this file."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tilegate
from tests.support.qnn import Tampered, with_one_weight_negated
from tilegate.devices import check_health, find_device, run_order

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
# The second weight has to be folded, and the sizes bound, before the NPU takes either product.
LAYERS = """g (float[n, 16] x) => (float[n, 16] y) {
    [first] a = MatMul(x, u)  b = Tanh(a)  t = Transpose(v)  [second] c = MatMul(b, t)  [third] y = MatMul(c, w) }"""
OVERFLOWING = "g (float[4, 16] x) => (float[4, 16] y) { [sum] y = MatMul(x, u) }"
# The NPU has no float64.
PARTLY_DOUBLE = """g (float[4, 16] x, double[4, 16] p, double[16, 16] q) => (float[4, 16] y, double[4, 16] z) {
    [single] y = MatMul(x, u)  [wide] z = MatMul(p, q) }"""


def model(text, *weights):
    parsed, random = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    for name in weights:
        parsed.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.3, (16, 16)).astype("f"), name))
    return parsed


@pytest.fixture(scope="module")
def order():
    return tilegate.check(model(LAYERS, "u", "v", "w"), dims={"n": 5}).order()


def test_it_is_healthy_and_says_what_it_is():
    found = check_health(find_device("qnn-htp"))
    assert found.status == "passed", found.message
    assert "Hexagon NPU" in found.identity and "onnxruntime-qnn 2." in found.toolchain


@pytest.mark.parametrize("device", ["qnn-htp", "onnxruntime:QNN"])
def test_a_dynamic_graph_runs_wholly_on_the_npu_at_each_size(device):
    inputs = [{"x": np.random.default_rng(n).normal(size=(n, 16)).astype("f")} for n in (3, 7)]
    report = tilegate.check(model(LAYERS, "u", "v", "w"), inputs, devices=[device]).report
    [found] = report.devices
    assert (report.verdict, found.mac_share, found.fallback, len(found.runs)) == ("passed", 1, [], 2), report.summary
    assert found.precision == ["float16", "int8"]


def test_it_does_not_pass_if_it_claims_more_precision_than_it_has(order, tmp_path):
    (tmp_path / "exact.toml").write_text('provider = "QNN"\nprecision = []')
    found = run_order(order, find_device(tmp_path / "exact.toml"))
    assert (found.status, found.cause) == ("not_run", "broken")
    assert "disagrees with the model, and then fails its health check" in found.message


def test_a_value_past_the_range_of_float16_is_traced_to_its_layer():
    inputs = {"x": np.full((4, 16), 60_000, np.float32)}
    [found] = tilegate.check(model(OVERFLOWING, "u"), inputs, devices=["qnn-htp"]).report.devices
    assert (found.status, found.kernel.origin) == ("failed", ["sum"]) and "past the range of float16" in found.message


def test_a_weight_changed_behind_its_back_is_traced_to_its_layer(order):
    changed = with_one_weight_negated(model(LAYERS, "u", "v", "w"), "v", order.parts[0].samples[0].inputs)
    found = run_order(order, Tampered(order, changed))
    assert (found.status, found.kernel.origin[0]) == ("failed", "second"), found.message


def test_too_small_a_share_is_unsupported_and_names_the_nodes():
    report = tilegate.check(model(PARTLY_DOUBLE, "u"), devices=["qnn-htp"]).report
    [found] = report.devices
    assert (report.verdict, found.cause, found.mac_share, found.fallback) == ("error", "unsupported", 0.5, ["wide"])
