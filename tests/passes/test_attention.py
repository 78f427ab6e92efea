"""Attention is one kernel, and its scores never leave the chip."""

import numpy as np
import pytest

import tilegate
from tests.support.chips import model, normal
from tests.support.onnx_runtime import run_unoptimised

SEQ, DEPTH = 150, 8
PORTS = "(float[2, n, 8] q, float[2, 8, n] k, float[2, n, 8] v, float[n] mask)"
BODY = "s = MatMul(q, k)\nt = Mul(s, scale)\nu = Add(t, mask)\np = Softmax(u)\ny = MatMul(p, v)"
MASKS = {
    "none": np.zeros(SEQ),
    "the first tiles of keys": np.where(np.arange(SEQ) < SEQ - 3, -np.inf, 0),
    "the last tiles of keys": np.where(np.arange(SEQ) > 2, np.finfo("f4").min, 0),
    "a peak that rises to the last key": np.arange(SEQ) * 3.0,
}


def attention(outputs="float[2, n, 8] y"):
    return model(f"{PORTS} => ({outputs})", BODY, scale=np.float32(0.35))


def inputs(mask):
    q, k, v = normal(2, SEQ, DEPTH), normal(2, DEPTH, SEQ, seed=1), normal(2, SEQ, DEPTH, seed=2)
    return {"q": q, "k": k, "v": v, "mask": np.float32(mask)}


def test_one_sweep_over_the_keys_gives_the_softmax_of_them_all():
    sets = [inputs(mask) for mask in MASKS.values()]
    result = tilegate.check(attention(), sets, target="tiny")
    assert result.report.verdict == "passed", result.report.summary
    assert len(result.report.runs[0].kernels) == 1 and result.report.runs[0].arena_bytes < SEQ * SEQ
    for given, outputs in zip(sets, result.outputs, strict=True):
        np.testing.assert_allclose(outputs["y"], run_unoptimised(attention(), given)["y"], atol=3e-6)


@pytest.mark.parametrize("target", ["default", "edge-fp16"])
def test_no_tensor_grows_with_the_square_of_the_length(target):
    report = tilegate.check(attention(), [inputs(MASKS["none"])], target=target, numerics="end-to-end").report
    assert report.verdict == "passed" and report.runs[0].arena_bytes < 2 * SEQ * SEQ, report.summary


def test_weights_that_are_an_output_too_are_written_out():
    graph = attention("float[2, n, 8] y, float[2, n, n] p")
    report = tilegate.check(graph, [inputs(MASKS["none"])], numerics="end-to-end").report
    assert report.verdict == "passed" and len(report.runs[0].kernels) > 1
