"""Each element is held to its own noise."""

import numpy as np
import pytest

import tilegate
from tests.support.onnx_runtime import run_unoptimised
from tests.support.pairs import PASS, traced
from tests.support.plugins import blamed
from tests.support.programs import errors
from tests.support.rewrite_pairs import Rewrite

CAUGHT = PASS, "values-unchanged"
WEIGHT = np.random.default_rng(0).standard_normal((64, 16), np.float32)


def split_matmul(factor):
    """A sound split along the depth, whose rounding may hide a change of the weights."""
    diff = """(float[n, 64] x) => (float[n, 16] y) {
    -   y = MatMul(x, weight)
    +   left, right = Split<axis = 1, num_outputs = 2>(x)
    +   one = MatMul(left, top)
    +   other = MatMul(right, bottom)
    +   y = Add(one, other)
    }"""
    changed = WEIGHT * np.float32(factor)
    return Rewrite("", "", diff, constants={"weight": WEIGHT, "top": changed[:32], "bottom": changed[32:]})


@pytest.mark.parametrize(("factor", "blame"), [(1, None), (1.00001, CAUGHT)])
def test_a_reordered_sum_passes_and_hides_no_small_change(factor, blame, tmp_path):
    assert blamed(traced(tmp_path, split_matmul(factor))) == blame


def test_a_mismatch_gives_the_bound_that_it_missed(tmp_path):
    mismatch = errors(traced(tmp_path, split_matmul(1.001)))[-1].mismatch
    assert 0 < mismatch.bound < 1e-4 < abs(float(mismatch.got) - float(mismatch.want))


def test_a_mask_of_the_lowest_float_adds_no_noise(tmp_path):
    diff = """(float[n, 8] x) => (float[n, 8] y) {
        penalty = Mul(hidden, -3.4e38)
        masked = Add(x, penalty)
        weights = Softmax(masked)
    -   y = Div(weights, 3.0)
    +   y = Mul(weights, 0.3334)
    }"""
    report = traced(tmp_path, Rewrite("", "", diff, constants={"hidden": np.float32([0, 0, 0, 0, 0, 1, 1, 1])}))
    assert blamed(report) == CAUGHT
    assert not [finding for finding in report.passes[0].findings if finding.rule == "output-above-noise"]


def test_a_sum_of_whole_numbers_may_not_lose_one(tmp_path):
    diff = """(float[n, 8] x) => (int64[n, 1] y) {
        whole = Ceil(x)
        total = ReduceSum(whole, [1])
    -   y = Cast<to = 7>(total)
    +   less = Sub(total, 0.5)
    +   y = Cast<to = 7>(less)
    }"""
    assert blamed(traced(tmp_path, Rewrite("", "", diff), probes=0)) == CAUGHT


def test_an_output_that_is_all_noise_is_reported():
    diff = """(float[n, 8] x) => (float[n, 8] y) {
        third = Div(x, 3.0)
        again = Mul(third, 3.0)
        y = Sub(again, x)
    }"""
    graph = Rewrite("", "", diff)
    report = tilegate.check(graph.before(), [graph.sample()]).report
    assert report.verdict == "passed"
    assert "output-above-noise" in [finding.rule for finding in report.passes[0].findings]


def test_a_small_wrong_output_is_not_excused_by_a_large_one():
    graph = Rewrite(
        "",
        "",
        "(float[n, 8] x) => (float[n, 8] y) { y = Mul(x, scales) }",
        constants={"scales": np.float32([1e6] * 7 + [1])},
    )
    inputs = graph.sample()
    expected = run_unoptimised(graph.before(), inputs)
    assert tilegate.check(graph.before(), [inputs], [expected]).report.verdict == "passed"
    expected["y"][:, -1] *= -1
    assert blamed(tilegate.check(graph.before(), [inputs], [expected]).report) == ("input", "expected-matches-graph")
