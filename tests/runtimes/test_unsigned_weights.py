"""ONNX Runtime's integer products are exact, on any processor."""

import numpy as np
import pytest

from tests.frontends.graphs import model
from tilegate.runtimes.host import run_on_host
from tilegate.runtimes.unsigned_weights import make_weights_unsigned

ACTIVATIONS, WEIGHTS = np.full((4, 64), 255, np.uint8), np.tile(np.int8([127, -128]), (64, 8))


@pytest.mark.parametrize("zero_point", [None, np.int8(-3)])
def test_the_largest_products_do_not_saturate(zero_point):
    given = [] if zero_point is None else [np.array(0, np.uint8), np.array(zero_point)]
    params, names = (", uint8 za, int8 zb", ", za, zb") if given else ("", "")
    graph = model(f"(uint8[4,64] a, int8[64,16] b{params}) => (y) {{ y = MatMulInteger(a, b{names}) }}")
    (got,) = run_on_host(graph.SerializeToString(), [ACTIVATIONS, WEIGHTS, *given])
    np.testing.assert_array_equal(got, ACTIVATIONS.astype(np.int32) @ (WEIGHTS.astype(np.int32) - (zero_point or 0)))


@pytest.mark.parametrize(("activation", "changes"), [("uint8", True), ("int8", False)])
def test_only_a_product_of_unsigned_activations_is_rewritten(activation, changes):
    graph = model(f"({activation}[4,64] a, int8[64,16] b) => (y) {{ y = MatMulInteger(a, b) }}")
    assert make_weights_unsigned(graph) == changes
