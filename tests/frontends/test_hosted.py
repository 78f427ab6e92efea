"""Ops that go to the host, and those of `ai.onnx.ml` that do not."""

import numpy as np
import pytest

from tests.frontends.graphs import agrees_with_witness, kinds, model, results

X = np.float32([[1, -2, 3], [0, 5, -6]])


@pytest.mark.parametrize(
    "node",
    [
        "LinearRegressor<coefficients=[1.0,2.0,3.0], intercepts=[0.5]>(x)",
        'SVMRegressor<coefficients=[1.0,2.0,3.0], rho=[0.5], kernel_type="LINEAR", kernel_params=[0.0,0.0,3.0]>(x)',
        "FeatureVectorizer<inputdimensions=[2,4]>(x, x)",
        "OneHotEncoder<cats_int64s=[1,5]>(x)",
    ],
)
def test_predictors_are_hosted(node):
    graph = model(f"(float[n,3] x) => (float[] y) {{ y = ai.onnx.ml.{node} }}")
    assert kinds(agrees_with_witness(graph, [{"x": X}])) == ["host"]


def test_maps_enter_and_leave_the_graph():
    graph = model("""(map(int64, float) m) => (seq(map(string, float)) y) {
        row = ai.onnx.ml.CastMap(m)  twice = Add(row, row)  y = ai.onnx.ml.ZipMap<classlabels_strings=["a","b"]>(twice)
    }""")
    [scores] = results(graph, m={0: 1.5, 1: np.array(2, np.float32)})["y"]
    assert scores == {"a": 3, "b": 4}
    assert scores["a"].dtype == np.float32


def test_a_map_keeps_its_declared_type():
    graph = model("""(map(string, double) m) => (double[] y) {
        y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a","b"]>(m) }""")
    assert results(graph, m={"b": 0.1})["y"].tolist() == [[0, 0.1]]


def test_an_output_that_is_left_out_is_not_asked_for():
    graph = model('(float[n,3] x) => (float[] y, int64[] c) { y, "", "", c = Unique(x) }')
    agrees_with_witness(graph, [{"x": X}])


def test_an_old_scan_with_lengths_takes_what_its_body_reads_to_the_host():
    graph = model(
        """(int64[2] lengths, float[2,1] start, float[2,3,1] x, float[1] k) => (float[] y) {
        y = Scan<num_scan_inputs=1, body = b (float[1] old, float[1] row) => (float[1] new) {
            scaled = Mul(row, k)  new = Add(old, scaled) }>(lengths, start, x) }""",
        8,
    )
    assert results(graph, lengths=[3, 2], start=[[0], [0]], x=X[..., None], k=[2])["y"].tolist() == [[4], [10]]


def test_the_oldest_reshape_needs_no_host():
    graph = model("(float[n,3] x) => (float[] y) { y = Reshape<shape=[3,-1]>(x) }", 4)
    assert kinds(agrees_with_witness(graph, [{"x": X}])) == ["reshape"]


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 2)])
@pytest.mark.parametrize(
    "node",
    [
        "Scaler<offset=[0.5,1.0,2.0], scale=[0.3,2.0,-1.0]>",
        "Imputer<imputed_value_floats=[7.0,8.0,9.0]>",
        "Imputer<imputed_value_floats=[7.0,8.0]>",
    ],
)
def test_features_are_counted_as_onnx_runtime_counts_them(node, shape):
    graph = model(f"(float{list(shape)} x) => (float[] y) {{ y = ai.onnx.ml.{node}(x) }}")
    assert "host" not in kinds(agrees_with_witness(graph, [{"x": np.resize(np.float32([1, 0, 0, 2]), shape)}]))
