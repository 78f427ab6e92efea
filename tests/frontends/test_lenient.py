"""Graphs that another compiler wrote."""

import numpy as np
import pytest

from tests.frontends.graphs import (
    assert_close,
    imported,
    kinds,
    model,
    random_inputs,
    read,
    read_leniently,
    results,
    run,
    witnesses,
)
from tilegate.errors import Rejected

X = np.float32([[1, -2, 3], [0, 5, -6]])


def small(body):
    return model(f"(float[n,3] x) => (float[] y) {{ {body} }}")


def agreeing(graph, *input_sets):
    """Only a lenient source takes the graph, and one module gives ONNX Runtime's answer on every set."""
    with pytest.raises(Rejected):
        imported(graph, *input_sets)
    source = read_leniently(graph)
    result = source.to_module(input_sets)
    for inputs in input_sets:
        assert_close(run(result.module, inputs), witnesses(source)["onnxruntime"].run(inputs))
    return result


def test_an_op_of_onnx_runtimes_own_is_hosted_with_its_sizes_symbolic():
    result = agreeing(small("t = com.microsoft.Trilu(x)  y = Neg(t)"), {"x": X}, {"x": X[:1]})
    assert kinds(result.module) == ["host", "neg"]
    assert not result.notes


def test_only_the_sizes_that_inference_cannot_follow_are_specialised():
    graph = model("(uint8[n,h,4,2] x) => (uint8[] y) { y = com.microsoft.NhwcMaxPool<kernel_shape=[2,2]>(x) }")
    result = agreeing(graph, random_inputs(graph, n=2, h=5), random_inputs(graph, n=3, h=5))
    assert result.notes == ["Specialised on h = 5, for NhwcMaxPool#0."]


def test_a_form_that_the_importer_lacks_is_hosted():
    graph = model("(float[n,3] x, float[3] b) => (float[] y) { y = SimplifiedLayerNormalization<note=1>(x, b) }")
    assert kinds(agreeing(graph, {"x": X, "b": X[0]}).module) == ["host"]


def test_an_unknown_op_in_a_branch_is_hosted_there():
    graph = model("""(float[n,3] x, bool c) => (float[] y) { y = If<
        then_branch = t () => (float[] a) { a = com.microsoft.Trilu(x) },
        else_branch = e () => (float[] b) { b = Neg(x) }>(c) }""")
    assert "if" in kinds(agreeing(graph, *({"x": X, "c": np.array(c)} for c in (True, False))).module)


def test_an_attribute_that_onnx_runtime_ignores_is_ignored():
    graph = small("y = LayerNormalization<note=1>(x, [1.0, 2.0, 3.0])")
    assert "host" not in kinds(agreeing(graph, {"x": X}).module)


@pytest.mark.parametrize("declared", ["y", "int64[7] y", "complex64[1] y"])
def test_an_outputs_declared_type_does_not_matter(declared):
    source = read_leniently(model(f"(float[n,3] x) => ({declared}) {{ y = Neg(x) }}"))
    assert_close(run(source.to_module([{"x": X}]).module, {"x": X}), {"y": -X})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = local.Frob(x)", "lacks the op Frob, and ONNX Runtime cannot load"),
        ("y = Relu<alpha=1.0>(x)", "no attribute 'alpha'"),
        ("y = MatMul(x, x)", "must be equal"),
        ("y = Gather<axis=1>(x, 7)", "index 7 is out of range"),
    ],
)
def test_what_onnx_runtime_cannot_run_is_still_rejected(body, message):
    with pytest.raises(Rejected, match=message):
        read_leniently(small(body)).to_module([{"x": X}])


def test_a_quantised_convolution_with_channels_last_needs_no_host():
    graph = model("""(uint8[1,4,5,2] x, float x_scale, uint8 xz, uint8[3,2,2,2] w, float w_scale, uint8 wz, uint8 z)
        => (uint8[] y) { y = com.microsoft.QLinearConv<channels_last=1>(x, x_scale, xz, w, w_scale, wz, 3.0, z) }""")
    inputs = random_inputs(graph)
    assert_close(results(graph, **inputs), witnesses(read(graph))["onnxruntime"].run(inputs))
