"""Convolutions, matrix products and pools against LiteRT."""

import numpy as np
import pytest

from tests.support.tflite_models import (
    NONE,
    QUANTISED,
    RELU,
    RELU6,
    SAME,
    VALID,
    Net,
    assert_exact,
    assert_matches_litert,
    every,
    grid,
    imported,
)

# The activations' type, the weights', and whether each channel has a scale.
FORMS = [
    ("float32", "float32", False),
    ("int8", "int8", False),
    ("int8", "int8", True),
    ("uint8", "uint8", False),
    ("int16", "int8", True),
    ("float32", "int8", False),
    ("float32", "int8", True),
]
WINDOWS = [
    ((3, 3), {"padding": SAME, "stride_h": 1, "stride_w": 1, "fused_activation_function": RELU6}),
    ((2, 5), {"padding": SAME, "stride_h": 2, "stride_w": 3, "fused_activation_function": NONE}),
    ((1, 1), {"padding": VALID, "stride_h": 2, "stride_w": 1, "fused_activation_function": RELU}),
    ((3, 2), {"padding": VALID, "stride_h": 1, "stride_w": 2, "fused_activation_function": NONE}),
]
DILATED = ((3, 2), {"padding": SAME, "stride_h": 1, "stride_w": 1, "dilation_h_factor": 2, "dilation_w_factor": 3})
every_form = pytest.mark.parametrize(("dtype", "weights", "per_channel"), FORMS)


@every_form
@pytest.mark.parametrize("groups", [1, 2])
def test_convolution(dtype, weights, per_channel, groups):
    net = Net()
    for kernel, options in [*WINDOWS, DILATED]:
        x = net.input(dtype, [2, 9, 8, 4])
        w = net.weights(weights, [6, *kernel, 4 // groups], axis=0 if per_channel else None)
        if (dtype, weights, per_channel, groups) == ("float32", "int8", False, 2):  # LiteRT reads a scale for each
            net.change(w, quantisation=grid([0.01] * 6))
        net.op("CONV_2D", [x, w, net.bias(x, w, 6)], net.result(dtype), "Conv2D", **options)
    assert_exact(net)


def test_an_int16_convolution_with_an_int32_bias_rounds_twice():
    net = Net()
    x, w = net.input("int16", [1, 9, 8, 4]), net.weights("int8", [6, 3, 3, 4], axis=0)
    operands = [x, w, net.bias(x, w, 6, "int32")]
    net.op("CONV_2D", operands, net.result("int16"), "Conv2D", quantized_bias_type=2, **WINDOWS[0][1])
    assert_exact(net)


@pytest.mark.parametrize(("dtype", "weights", "per_channel"), [form for form in FORMS if form != FORMS[-2]])
@pytest.mark.parametrize(("channels", "multiplier"), [(4, 1), (3, 2), (1, 5)])
def test_depthwise_convolution(dtype, weights, per_channel, channels, multiplier):
    net, count = Net(), channels * multiplier
    for kernel, options in [*WINDOWS, DILATED]:
        x = net.input(dtype, [2, 9, 8, channels])
        w = net.weights(weights, [1, *kernel, count], axis=3 if per_channel else None)
        operands, out = [x, w, net.bias(x, w, count)], net.result(dtype, 2)
        net.op("DEPTHWISE_CONV_2D", operands, out, "DepthwiseConv2D", depth_multiplier=multiplier, **options)
    assert_exact(net)


@pytest.mark.parametrize(("dtype", "weights", "per_channel"), [form for form in FORMS if form != FORMS[-2]])
def test_transposed_convolution(dtype, weights, per_channel):
    net = Net()
    for (kernel, options), extents in zip(WINDOWS, [(4, 5), (7, 15), (8, 5), (6, 11)], strict=True):
        x = net.input(dtype, [2, 4, 5, 3])
        w = net.weights(weights, [6, *kernel, 3], axis=0 if per_channel else None)
        operands = [net.constant([2, *extents, 6]), w, x, net.bias(x, w, 6)]
        net.op("TRANSPOSE_CONV", operands, net.result(dtype, 2), "TransposeConv", **options)
    assert_exact(net)


def test_convolution_in_three_dimensions():
    net = Net()
    operands = [net.input("float32", [1, 5, 6, 4, 2]), net.weights("float32", [2, 3, 1, 2, 3])]
    net.op("CONV_3D", operands, None, "Conv3D", padding=SAME, stride_d=2, stride_h=1, stride_w=3, dilation_h_factor=2)
    assert_matches_litert(net)


@pytest.mark.parametrize("zero", [0, 1, 128, 255])
def test_uint8_weights_may_have_any_zero_point(zero):
    net = Net()
    x, w = net.input("uint8", [9, 64]), net.constant(every("uint8").reshape(4, 64), grid(0.001, zero))
    net.op("FULLY_CONNECTED", [x, w, net.bias(x, w, 4)], net.result("uint8", 60), "FullyConnected")
    assert [op.kind for op in assert_exact(net).main.ops].count("reduce") == 0


@every_form
def test_fully_connected(dtype, weights, per_channel):
    net = Net()
    for keep, shape in [(False, [50, 24]), (True, [2, 3, 24]), (False, [2, 6, 8])]:
        x, w = net.input(dtype, shape), net.weights(weights, [7, 24], axis=0 if per_channel else None)
        options = {"keep_num_dims": keep, "asymmetric_quantize_inputs": keep, "fused_activation_function": int(keep)}
        net.op("FULLY_CONNECTED", [x, w, net.bias(x, w, 7)], net.result(dtype, 9), "FullyConnected", **options)
    net.op("FULLY_CONNECTED", [x, w, None], net.result(dtype, 9), "FullyConnected")
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("scale", [2, 6, 10, 12, 14, 0.3, 0.01, 1e9])
def test_fully_connected_rounds_ties_as_a_double_does(dtype, scale):
    net = Net()
    x, w = net.given(every(dtype)[:, None], grid(1)), net.constant(np.int8([[1], [-3], [127]]), grid(1))
    net.op("FULLY_CONNECTED", [x, w, None], net.tensor(dtype, (), grid(scale)), "FullyConnected")
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_weights_may_be_inputs(dtype):
    net = Net()
    x, w = net.input(dtype, [5, 9]), net.input(dtype, [4, 9])
    net.op("FULLY_CONNECTED", [x, w, net.bias(x, w, 4)], net.result(dtype, 90), "FullyConnected")
    assert_exact(net)


def test_float16_weights_are_widened_as_they_are_imported():
    net = Net()
    w = net.op("DEQUANTIZE", [net.weights("float16", [4, 9])], net.tensor("float32"))
    net.op("FULLY_CONNECTED", [net.input("float32", [5, 9]), w, None], None, "FullyConnected")
    assert [op.kind for op in assert_matches_litert(net).main.ops] == ["const", "matmul"]


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_batch_matmul(dtype):
    net = Net()
    for left, right, adj_x, adj_y in [
        ([2, 3, 5, 7], [2, 3, 7, 4], False, False),
        ([2, 1, 7, 5], [3, 4, 7], True, True),
        ([3, 5, 7], [4, 7], False, True),
        ([1, 7], [3, 7, 1], False, False),
    ]:
        operands = [net.input(dtype, left), net.input(dtype, right)]
        net.op("BATCH_MATMUL", operands, net.result(dtype, 90), "BatchMatMul", adj_x=adj_x, adj_y=adj_y)
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_batch_matmul_by_int8_weights(dtype, asymmetric):
    net = Net()
    operands = [net.input(dtype, [3, 5, 7]), net.weights("int8", [7, 4])]
    net.op("BATCH_MATMUL", operands, net.result(dtype), "BatchMatMul", asymmetric_quantize_inputs=asymmetric)
    assert_exact(net)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, dtype) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D") for dtype in ("float32", *QUANTISED)),
        ("L2_POOL_2D", "float32"),
    ],
)
def test_pools(kind, dtype):
    net = Net()
    for (height, width), options in WINDOWS:
        x = net.input(dtype, [2, 9, 8, 5])
        net.op(kind, [x], None, "Pool2D", filter_height=height, filter_width=width, **options)
    assert_exact(net)


def test_a_convolution_is_one_matmul_with_its_zero_point_in_the_bias():
    net = Net()
    x, w = net.input("int8", [1, 9, 8, 4]), net.weights("int8", [6, 3, 3, 4], axis=0)
    net.op("CONV_2D", [x, w, net.bias(x, w, 6)], net.result("int8"), "Conv2D", **WINDOWS[0][1])
    kinds = [op.kind for op in imported(net).main.ops if op.kind not in ("const", "fill")]
    assert kinds == ["pad", "transpose", "window", "transpose", "matmul", "add", "requantize"]
