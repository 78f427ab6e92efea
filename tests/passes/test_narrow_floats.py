"""A float32 graph on a chip that has only float16."""

import numpy as np
import pytest

import tilegate
from tests.support.chips import float_block, model, normal
from tests.support.onnx_runtime import run_unoptimised
from tests.support.programs import row


def checked(graph, **inputs):
    return tilegate.check(graph, [inputs] if inputs else None, target="edge-fp16")


def test_it_multiplies_in_float16_says_so_and_keeps_the_types_of_the_ports():
    result = checked(float_block())
    assert result.report.verdict == "passed" and "float16" in result.report.summary
    assert list(result.report.runs[0].macs_by_unit["cube"]) == ["float16"] and not result.report.placement.host
    assert result.outputs[0]["y"].dtype == np.float32


def test_a_chip_with_float32_is_left_alone():
    assert "narrow-floats" not in [each.name for each in tilegate.check(float_block()).report.passes]


def test_a_long_sum_is_gathered_wide():
    graph = model("(float[1, 6000] x) => (float[1, 1] y)", "y = ReduceSum(x)")
    assert checked(graph, x=np.ones((1, 6000), "f4")).outputs[0]["y"] == 6000  # in float16 it would stop at 2,048


def test_a_mean_holds_where_its_sum_would_overflow():
    graph = model("(float[1, 4096] x) => (float[1, 1] y)", "y = ReduceMean(x)")
    result = checked(graph, x=np.full((1, 4096), 100, "f4"))
    assert (result.report.verdict, result.outputs[0]["y"]) == ("passed", 100)


def test_a_mask_saturates():
    mask = np.triu(np.full((4, 4), np.finfo("f4").min), 1)
    graph = model("(float[4, 4] x) => (float[4, 4] y)", "s = Add(x, mask)\ny = Softmax(s)", mask=mask)
    result = checked(graph, x=normal(4, 4))
    assert result.report.verdict == "passed" and not np.triu(result.outputs[0]["y"], 1).any()


def test_a_constant_that_is_too_large_is_refused_by_its_node():
    graph = model("(float[4] x) => (float[4] y)", '["gain"] y = Mul(x, k)', k=np.float32([1, 7e4, 2, 3]))
    report = checked(graph).report
    assert report.verdict == "rejected" and "70000" in report.summary and "65504" in report.summary
    assert "gain" in report.summary


@pytest.mark.parametrize("ending", ["y = Mul(square, small)", "y = Div(small, square)"])
def test_the_first_activation_that_overflows_is_named(ending):
    body = f'["squaring"] square = Mul(x, x)\n{ending}'
    graph = model("(float[4] x) => (float[4] y)", body, small=np.float32(100 if "Div" in ending else 1e-3))
    report = checked(graph, x=np.float32([1, 2, 300, 4])).report
    assert (report.verdict, report.blame.pass_) == ("failed", "narrow-floats"), report.summary
    assert report.blame.origin == ["squaring"] and row(report, "narrow-floats").status == "failed"


@pytest.mark.parametrize("length", [3, 5000])
def test_a_quantised_bias_is_worked_out_before_it_is_narrowed(length):
    body = "bias = DequantizeLinear(whole, scale)\ny = Add(x, bias)"
    constants = {"whole": np.full(length, -243_340, np.int32), "scale": np.float32(5.5e-6)}
    result = checked(model(f"(float[{length}] x) => (float[{length}] y)", body, **constants), x=np.zeros(length, "f4"))
    assert result.report.verdict == "passed", result.report.summary
    assert np.all(result.outputs[0]["y"] == np.float16(-243_340 * 5.5e-6))


@pytest.mark.parametrize("rows", [1, 60, 4500])
def test_a_mean_holds_where_float16_could_not_count_its_terms(rows):
    graph = model("(float[n, 16] x) => (float[1, 1] y)", "y = ReduceMean(x)")
    result = tilegate.check(graph, [{"x": np.full((rows, 16), 90, "f4")}], target="edge-fp16", probes=0)
    assert result.report.verdict == "passed" and result.outputs[0]["y"] == pytest.approx(90, rel=2e-3)


def test_an_epsilon_that_is_broadcast_does_not_vanish():
    body = "wide = Expand(epsilon, shape)\nsize = Abs(x)\nguarded = Add(size, wide)\ny = Div(x, guarded)"
    graph = model("(float[8] x) => (float[8] y)", body, epsilon=np.float32(1e-12), shape=np.int64([8]))
    assert not checked(graph, x=np.zeros(8, "f4")).outputs[0]["y"].any()


@pytest.mark.parametrize("width", [3001, "n"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_finds_its_places_in_a_wide_input(width, mode):
    body = f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">(x, "", scales)'
    graph = model(f"(float[1, {width}] x) => (float[1, m] y)", body, scales=np.float32([1, 1.5]))
    result = tilegate.check(graph, [{"x": (x := normal(1, 3001))}], target="edge-fp16", probes=0)
    assert result.report.verdict == "passed", result.report.summary
    assert np.abs(result.outputs[0]["y"] - run_unoptimised(graph, {"x": x})["y"]).max() < 0.01
    assert bool(result.report.placement.host) == (width == "n")


def test_a_resize_finds_a_few_places_in_a_wide_input():
    body = 'y = Resize<nearest_mode = "ceil">(x, "", "", sizes)'
    graph = model("(float[1, n] x) => (float[1, 6] y)", body, sizes=np.int64([1, 6]))
    x = np.arange(1031, dtype="f4")[None]
    result = tilegate.check(graph, [{"x": x}], target="edge-fp16", probes=0)
    assert result.outputs[0]["y"].tolist() == [[86, 258, 430, 601, 773, 945]], result.report.summary


def test_a_size_that_is_an_output_is_not_rounded():
    graph = model("(float[n] x) => (float y)", "size = Size(x)\ny = Cast<to = 1>(size)")
    result = tilegate.check(graph, [{"x": np.zeros(70_001, "f4")}], target="edge-fp16", probes=0)
    assert result.outputs[0]["y"] == 70_001, result.report.summary
