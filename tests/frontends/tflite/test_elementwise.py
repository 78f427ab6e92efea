"""Elementwise ops against LiteRT, on every value of their type where there are few enough."""

import numpy as np
import pytest

from tests.support.tflite_models import (
    NONE,
    QUANTISED,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    Net,
    assert_exact,
    assert_matches_litert,
    every,
    grid,
    imported,
    litert_outputs,
    run,
)

REACHES = (0.05, 1, 6, 90)
BYTES, SIGNED = ("int8", "uint8"), ("int8", "int16")
FUNCTIONS = [
    ("RELU", QUANTISED, {}),
    ("RELU6", QUANTISED, {}),
    ("RELU_N1_TO_1", BYTES, {}),
    ("RELU_0_TO_1", BYTES, {}),
    ("LEAKY_RELU", QUANTISED, {"table": "LeakyRelu", "alpha": 0.2}),
    ("LEAKY_RELU", QUANTISED, {"table": "LeakyRelu", "alpha": -1.5}),
    ("HARD_SWISH", BYTES, {}),
    ("GELU", QUANTISED, {"table": "Gelu", "approximate": False}),
    ("GELU", QUANTISED, {"table": "Gelu", "approximate": True}),
    ("ELU", ("int8",), {}),
    ("ABS", SIGNED, {}),
    ("LOG", SIGNED, {}),
]


@pytest.mark.parametrize(
    ("kind", "dtype", "options"), [(kind, dtype, options) for kind, dtypes, options in FUNCTIONS for dtype in dtypes]
)
def test_a_quantised_function_gives_every_value_right(kind, dtype, options):
    net = Net()
    for reach in REACHES:
        x = net.given(every(dtype), net.grid(dtype, reach))
        net.op(kind, [x], net.result(dtype, reach * net.random.uniform(0.3, 3)), **options)
    assert_exact(net)


@pytest.mark.parametrize("dtype", SIGNED)
def test_exp(dtype):
    net = Net()
    for reach in (0.05, 1, 3):
        net.op("EXP", [net.given(every(dtype), net.grid(dtype, reach))], net.result(dtype, 10))
    assert_exact(net)


@pytest.mark.parametrize("dtype", QUANTISED)
@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH"])
def test_logistic_and_tanh(kind, dtype):
    net, low = Net(), np.iinfo(dtype).min
    out = grid(2**-15) if dtype == "int16" else grid(1 / 256, low) if kind == "LOGISTIC" else grid(1 / 128, low + 128)
    for given in [*(net.grid(dtype, reach) for reach in REACHES), grid(2**-12), grid(2**-11), grid(1.0001 * 2**-12)]:
        net.op(kind, [net.given(every(dtype), given)], net.tensor(dtype, (), out))
    assert_exact(net)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("kind", ["RSQRT", "SQRT"])
def test_roots(kind, dtype):
    net = Net()
    for reach in REACHES:
        given = grid(net.grid(dtype, reach).scales, -128 if dtype == "int8" else 0)
        x = net.given(every(dtype)[every(dtype) >= given.zeros[0]], given)
        net.op(kind, [x], net.result(dtype, 3 * reach ** (0.5 if kind == "SQRT" else -0.5)))
    (assert_matches_litert if (kind, dtype) == ("SQRT", "int16") else assert_exact)(net)


@pytest.mark.parametrize(("kind", "options"), [(kind, options) for kind, _, options in FUNCTIONS if kind != "LOG"])
def test_float_activations(kind, options):
    net = Net()
    net.op(kind, [net.given(np.linspace(-8, 8, 65, dtype="float32"))], **options)
    assert_matches_litert(net)


def test_float_functions():
    net = Net()
    x, positive = (net.given(np.linspace(low, 4, 33, dtype="float32")) for low in (-4, 0.1))
    for kind in ["NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SQUARE", "ZEROS_LIKE"]:
        net.op(kind, [x])
    for kind in ["EXP", "SIN", "COS", "LOGISTIC", "TANH"]:
        net.op(kind, [x])
    for kind in ["SQRT", "RSQRT", "LOG"]:
        net.op(kind, [positive])
    net.op("POW", [positive, x])
    net.op("POW", [x, net.constant(np.float32(3))])
    net.op("ADD_N", [x, positive, x])
    net.op("FAKE_QUANT", [x], None, "FakeQuant", min=-1.3, max=2.9, num_bits=5)
    assert_matches_litert(net)


def pair(net, dtype, reach=4.0):
    """Add two inputs that broadcast to every pair of 8-bit values, or to as many random pairs of another type."""
    a, b = (every(dtype) if dtype in BYTES else net.draw(dtype, 256) for _ in range(2))
    return net.given(a[:, None], net.grid(dtype, reach)), net.given(b[None], net.grid(dtype))


@pytest.mark.parametrize("dtype", [*QUANTISED, "float32", "int32"])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_sums_and_products(kind, dtype):
    net = Net()
    for reach, activation in zip(REACHES, (RELU_N1_TO_1, RELU, RELU6, NONE), strict=True):
        out = net.result(dtype, reach * 2)
        net.op(kind, pair(net, dtype, reach), out, kind.title(), fused_activation_function=activation)
    assert_exact(net)


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
@pytest.mark.parametrize("shifts", [True, False])
def test_int16_sums_on_scales_that_are_powers_of_two(kind, shifts):
    net = Net()
    a, b = (net.input("int16", [999], grid(scale)) for scale in (2**-14, 2**-11))
    for operands in ([a, b], [b, a]):
        net.op(kind, operands, net.like(b), kind.title(), pot_scale_int16=shifts)
    assert_exact(net)


def test_int16_fractions_multiply_into_int8():
    net = Net()
    operands = [net.input("int16", [999], grid(2**-15)) for _ in range(2)]
    net.op("MUL", operands, net.tensor("int8", (), grid(2**-7, 3)), "Mul")
    assert_exact(net)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_division(dtype):
    net = Net()
    a, b = pair(net, dtype)
    net.values[b][net.values[b] == 0] = 1
    for kind, table in [("DIV", "Div"), ("FLOOR_DIV", ""), ("FLOOR_MOD", "")]:
        net.op(kind, [a, b], None, table)
    assert_exact(net)


@pytest.mark.parametrize("dtype", QUANTISED)
@pytest.mark.parametrize("reach", [1, 30])
def test_quantised_division_matches_litert_from_one_step_up_and_is_right_below(dtype, reach):
    net = Net()
    a, b = pair(net, dtype)
    out = net.op("DIV", [a, b], net.result(dtype, reach), "Div")
    grids = [net.tensors[index].quantisation for index in (a, b, out)]
    net.values[b][net.values[b] == grids[1].zeros] ^= 1
    dividend = (net.values[a] - grids[0].zeros) * grids[0].scales
    divisor = (net.values[b] - grids[1].zeros) * grids[1].scales
    steps = dividend / divisor / grids[2].scales
    [ours], [theirs] = run(imported(net), net), litert_outputs(net)
    is_small = np.abs(steps) < 1
    np.testing.assert_array_equal(ours[~is_small], theirs[~is_small])
    nearest = np.clip(np.round(steps) + grids[2].zeros, np.iinfo(dtype).min, np.iinfo(dtype).max)
    is_clear = is_small & (np.abs(np.abs(steps) - 0.5) > 0.25)  # rounding twice moves the tie
    np.testing.assert_array_equal(ours[is_clear], nearest[is_clear])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *(("SQUARED_DIFFERENCE", dtype) for dtype in ("int8", "float32", "int32")),
        *((kind, dtype) for kind in ("PRELU", "MAXIMUM", "MINIMUM") for dtype in (*QUANTISED, "float32")),
    ],
)
def test_other_ops_of_two_operands(kind, dtype):
    net = Net()
    for reach in (1, 6):
        a, b = pair(net, dtype, reach)
        if kind == "PRELU":
            a = net.given(np.tile(net.values[a], 256), net.tensors[a].quantisation)
        if kind == "PRELU" and dtype == "int16":
            b = net.weights("int8", [256])
        net.op(kind, [a, b], net.result(dtype, 9))
    assert_exact(net)


@pytest.mark.parametrize("dtype", [*QUANTISED, "float32", "int32"])
def test_comparisons(dtype):
    net = Net()
    operands = pair(net, dtype)
    for kind in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
        net.op(kind, operands, net.tensor("bool"))
    assert_exact(net)


def test_logic_and_selection():
    net = Net()
    p, q, rows = net.input("bool", [3, 4]), net.input("bool", [3, 4]), net.input("bool", [3])
    a = net.input("int8", [3, 4])
    b = net.input("int8", [3, 4], net.tensors[a].quantisation)
    net.op("LOGICAL_AND", [p, q])
    net.op("LOGICAL_OR", [net.op("LOGICAL_NOT", [p]), q])
    net.op("SELECT", [rows, a, b], net.like(a))
    net.op("SELECT_V2", [net.input("bool", [4]), a, b], net.like(a))
    numbers, amounts = net.input("int32", [4]), net.constant([0, 1, 5, 31])
    net.op("BITWISE_XOR", [numbers, amounts])
    net.op("RIGHT_SHIFT", [numbers, amounts])
    assert_exact(net)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((old, new) for old in BYTES for new in QUANTISED),
        *(("int16", new) for new in ("int8", "int16", "int32")),
        ("int32", "int8"),
        ("int32", "int16"),
    ],
)
def test_requantising(old, new):
    net = Net()
    for reach in REACHES:
        x = net.given(every(old), net.grid(old)) if old in QUANTISED else net.input(old, [999], grid(0.003))
        net.op("QUANTIZE", [x], net.result(new, reach) if new in QUANTISED else net.tensor(new, (), grid(reach / 1e4)))
    assert_exact(net)


@pytest.mark.parametrize("dtype", QUANTISED)
def test_quantising_sends_ties_away_from_zero(dtype):
    net = Net()
    ties = np.arange(-300, 300, dtype="float32") / 4
    x = net.given(np.stack([ties, np.nextafter(ties, 0), ties * 999]))
    for out in (grid(0.5, 0 if dtype == "int16" else 7), net.grid(dtype), grid([0.5, 0.3, 11])):
        net.op("QUANTIZE", [x], net.tensor(dtype, (3, 600), out))
    assert_matches_litert(net)


def test_dequantising_and_casts():
    net = Net()
    for dtype in (*QUANTISED, "float16"):
        net.op("DEQUANTIZE", [net.input(dtype, [3, 50])], net.tensor("float32"))
    net.op("DEQUANTIZE", [net.input("int8", [4, 3], grid([0.1, 2, 3], [1, -2, 3], axis=1))], net.tensor("float32"))
    for old, new in [("float32", "int32"), ("int32", "bool"), ("uint8", "float32"), ("int64", "int32")]:
        net.op("CAST", [net.input(old, [50])], net.tensor(new))
    net.op("BITCAST", [net.input("float32", [5])], net.tensor("int32"))
    assert_matches_litert(net)
