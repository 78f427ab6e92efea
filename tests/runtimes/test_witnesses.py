"""The runtimes that can vouch for an ONNX model."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tilegate
from tests.frontends.graphs import assert_close, model, read, results, witnesses
from tilegate.runtimes.runtime import NoAnswer, Unimplemented

IN_FLOAT32 = "onnxruntime in float32"
X = np.random.default_rng(0).normal(size=(2, 3, 4))
HARDMAX = model("(double[2,3,4] x) => (double[2,3,4] y) { y = Hardmax<axis=1>(x) }", 11)


def test_the_witnesses_come_in_order_of_trust():
    listed = [(name, each.precision) for name, each in witnesses(read(HARDMAX)).items()]
    assert listed == [("onnxruntime", None), (IN_FLOAT32, "float32"), ("onnx.reference", None)]


def test_float32_stands_in_for_a_missing_kernel():
    runtimes = witnesses(read(HARDMAX))
    for name in ("onnxruntime", "onnx.reference"):
        with pytest.raises(Unimplemented):
            runtimes[name].run({"x": X})
    assert_close(runtimes[IN_FLOAT32].run({"x": X}), results(HARDMAX, x=X))


def test_weights_casts_and_inner_values_are_converted(tmp_path):
    graph = model("""(double[2,3,4] x) => (double[] y, float[] f) {
        f = Cast<to=1>(x)  d = Cast<to=11>(f)  m = Mul(d, w)  y = Hardmax(m) }""")
    graph.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    answer = witnesses(read(tmp_path / "model.onnx"))[IN_FLOAT32].run({"x": X}, ["m"])
    assert {name: value.dtype.name for name, value in answer.items()} == {
        "y": "float64",
        "f": "float32",
        "m": "float64",
    }
    np.testing.assert_allclose(answer["m"], X * X, rtol=1e-6)


@pytest.mark.parametrize("name", ["Identity", "Erf"])
def test_float32_stands_in_for_bfloat16(name):
    graph, x = model(f"(bfloat16[2,3,4] x) => (bfloat16[] y) {{ y = {name}(x) }}"), X.astype(ml_dtypes.bfloat16)
    answer = witnesses(read(graph))[IN_FLOAT32].run({"x": x})
    np.testing.assert_array_equal(answer["y"], results(graph, x=x)["y"], strict=True)


@pytest.mark.parametrize(("node", "opset"), [("Neg(x)", 21), ("Expm1(x)", 29)])
def test_float32_stands_in_for_nothing_else(node, opset):
    graph = model(f"(double[2,3,4] x) => (double[] y) {{ y = {node} }}", opset)
    with pytest.raises(Unimplemented):
        witnesses(read(graph))[IN_FLOAT32].run({"x": X})


def test_float32_declines_numbers_that_it_cannot_hold():
    with pytest.raises(NoAnswer, match="past the range of float32"):
        witnesses(read(HARDMAX))[IN_FLOAT32].run({"x": X * 1e100})


@pytest.mark.parametrize(("outputs", "witness"), [("float[4] y", "onnxruntime"), ("bool[4] mask", "onnx.reference")])
def test_an_old_dropout_is_witnessed_by_what_gets_its_mask_right(outputs, witness):
    text = f'<ir_version: 7, opset_import: ["": 10]> g (float[4] x) => ({outputs}) {{ y, mask = Dropout(x) }}'
    report = tilegate.check(onnx.parser.parse_model(text), probes=0).report
    assert report.verdict == "passed" and f"match {witness}" in report.summary and not report.passes[0].findings
