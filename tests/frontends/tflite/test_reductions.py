"""Softmax, norms, reductions and resizing against LiteRT."""

import numpy as np
import pytest

from tests.support.tflite_models import QUANTISED, Net, assert_exact, assert_matches_litert, grid, imported, run

ALL = ("float32", *QUANTISED)


@pytest.mark.parametrize(("dtype", "out"), [*zip(ALL, ALL, strict=True), ("int8", "int16"), ("uint8", "int16")])
def test_softmax(dtype, out):
    net = Net()
    shares = {"int8": grid(2**-8, -128), "uint8": grid(2**-8), "int16": grid(2**-15)}.get(out)
    for reach, beta, length in [(0.1, 1, 300), (4, 1, 10), (4, 0.37, 1), (30, 2.5, 40), (900, 1, 3)]:
        x = net.input(dtype, [60, length], net.grid(dtype, reach))
        net.op("SOFTMAX", [x], net.tensor(out, (), shares), "Softmax", beta=beta)
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_log_softmax_and_l2_norm(dtype):
    net = Net()
    logs = {"int8": grid(1 / 16, 127), "uint8": grid(1 / 16, 255)}.get(dtype)
    units = {"int8": grid(1 / 128), "uint8": grid(1 / 128, 128)}.get(dtype)
    for reach, length in [(0.1, 300), (4, 10), (4, 1), (30, 40)]:
        x = net.input(dtype, [99, length], net.grid(dtype, reach))
        net.op("LOG_SOFTMAX", [x], net.tensor(dtype, (), logs))
        net.op("L2_NORMALIZATION", [x], net.tensor(dtype, (), units), "L2Norm")
    assert_exact(net)


def test_local_response_normalization_sums_both_sides_of_a_channel():
    net = Net()
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    x = net.input("float32", [1, 2, 3, 7])
    net.op("LOCAL_RESPONSE_NORMALIZATION", [x], None, "LocalResponseNormalization", **options)
    value = net.values[x]
    sums = np.stack([np.square(value[..., max(k - 2, 0) : k + 3]).sum(-1) for k in range(7)], -1)
    np.testing.assert_allclose(run(imported(net), net)[0], value / (1.5 + 0.3 * sums) ** 0.75, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, dtype) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN") for dtype in (*ALL, "int32")),
        ("REDUCE_PROD", "float32"),
        ("REDUCE_ANY", "bool"),
        ("REDUCE_ALL", "bool"),
    ],
)
def test_reductions(kind, dtype):
    net = Net()
    for axes, keep in [([1, 2], True), ([2, 1], False), ([-1, 3], True), ([0], False), ([0, 1, 2, 3], False)]:
        x = net.input(dtype, [2, 7, 3, 16])
        out = net.result(dtype, 8) if kind in ("MEAN", "SUM") else None
        net.op(kind, [x, net.constant(axes)], out, "Reducer", keep_dims=keep)
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32"])
def test_searches_take_the_first_of_a_tie(dtype):
    net = Net()
    x = net.given(net.random.integers(0, 4, [3, 9, 5]).astype(dtype), net.grid(dtype))
    net.op("ARG_MAX", [x, net.constant(1)], net.tensor("int64"), "ArgMax", output_type=4)
    net.op("ARG_MIN", [x, net.constant([-1])], net.tensor("int32"), "ArgMin", output_type=2)
    net.op("TOPK_V2", [x, net.constant(3)], [net.like(x), net.tensor("int32")])
    assert_exact(net)


def test_cumulative_sums():
    net = Net()
    x = net.input("int32", [3, 9])
    for exclusive, reverse in np.ndindex(2, 2):
        net.op("CUMSUM", [x, net.constant(-1)], None, "Cumsum", exclusive=exclusive, reverse=reverse)
    assert_exact(net)


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize(
    ("kind", "table"), [("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")]
)
def test_resizing(kind, table, dtype):
    net = Net()
    x = net.input(dtype, [2, 5, 7, 9])
    for size in ([10, 14], [13, 3], [1, 23]):
        for corners, centres in [(False, False), (True, False), (False, True)]:
            net.op(kind, [x, net.constant(size)], None, table, align_corners=corners, half_pixel_centers=centres)
    (assert_matches_litert if (kind, dtype) == ("RESIZE_BILINEAR", "uint8") else assert_exact)(net)


def test_uint8_is_blended_in_integers_where_no_float_would_round():
    net = Net()
    x = net.input("uint8", [2, 5, 7, 9])
    net.op("RESIZE_BILINEAR", [x, net.constant([20, 14])], None, "ResizeBilinear", half_pixel_centers=True)
    net.op("RESIZE_BILINEAR", [x, net.constant([65, 49])], None, "ResizeBilinear", align_corners=True)
    assert_exact(net)
