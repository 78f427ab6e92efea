"""Tensors between kernels stay on the chip, are overwritten in place, or exist only a stripe at a time."""

from importlib.resources import files

import numpy as np
import pytest

import tilegate
from tests.support.chips import bottleneck, model, normal, residual_block
from tests.support.devices import device
from tilegate import targets
from tilegate.ir import parse_text

WIDE_TENSOR = 16 * 16 * 8 * 2  # bytes of the bottleneck's inner tensors, in float16


def with_sram(capacity):
    text = files("tilegate.targets").joinpath("edge-fp16.toml").read_text()
    return targets.parse(text.replace("2_097_152", str(capacity)).encode())


def run_of(graph, target="edge-fp16", **options):
    report = tilegate.check(graph, target=target, **options).report
    assert report.verdict == "passed", report.summary
    return report.runs[0]


def test_what_fits_stays_on_the_chip():
    run = run_of(bottleneck())
    assert run.arena_bytes == 2 * 16 * 8 * 4  # the output alone
    assert run.peak_bytes["SRAM"] >= 2 * WIDE_TENSOR


def test_what_does_not_fit_goes_off_the_chip():
    run = run_of(bottleneck(), with_sram(256))
    assert run.peak_bytes.get("SRAM", 0) <= 256 and run.arena_bytes >= 2 * WIDE_TENSOR


def test_stripes_lower_the_peak_when_size_is_asked_for():
    assert run_of(bottleneck(), optimise="size").peak_bytes["SRAM"] < WIDE_TENSOR


def test_stripes_are_cut_for_speed_only_until_the_tensors_fit():
    run = run_of(bottleneck(), with_sram(WIDE_TENSOR))
    assert run.peak_bytes["SRAM"] <= WIDE_TENSOR and run.arena_bytes < WIDE_TENSOR


def test_stripes_and_shared_memory_have_a_c_form():
    how = {"target": "edge-fp16", "optimise": "size", "devices": [device("host-asan")]}
    report = tilegate.check(bottleneck(), **how).report
    assert (report.verdict, report.devices[0].status) == ("passed", "passed"), report.summary


@pytest.mark.parametrize(("ranges", "is_placed"), [({}, False), ({"n": (1, 64)}, True)])
def test_a_dynamic_tensor_is_on_the_chip_only_if_a_range_bounds_it(ranges, is_placed):
    graph = model("(float[n, 8] x) => (float[n, 8] y)", "p = MatMul(x, w)\ny = MatMul(p, w)", w=normal(8, 8))
    assert bool(run_of(graph, ranges=ranges).peak_bytes.get("SRAM")) == is_placed


def test_an_elementwise_kernel_writes_over_what_it_reads_last():
    placed = tilegate.compile_graph(residual_block(), until="place-tensors", target="edge-fp16")
    assert any("in_place" in op.attrs for op in placed.main.ops)
    assert run_of(residual_block()).peak_bytes["SRAM"]


IN_PLACE = """
module [properties=("inlined", "carried", "placed"), target="edge-fp16"]
func @main(%x: float16[256, 256]) {
  %a: float16[256, 256] in SRAM = call(%x) [callee="first"]
  %b: float16[256, 256] in SRAM = call(%a) [callee="second", in_place=0]
  %y: float16[256, 256] = call(%b) [callee="third"]
  return %y
}
kernel @first(%p: float16[256, 256]) {
  %q: float16[256, 256] in SRAM = neg(%p)
  return %q
}
kernel @second(%p: float16[256, 256] in SRAM) {
  %q: float16[256, 256] in SRAM = OP
  return %q
}
kernel @third(%p: float16[256, 256] in SRAM) {
  %q: float16[256, 256] = neg(%p)
  return %q
}
"""


@pytest.mark.parametrize(("op", "verdict"), [("abs(%p)", "passed"), ("transpose(%p) [perm=(1, 0)]", "failed")])
def test_a_kernel_may_run_in_place_only_if_it_reads_each_element_before_it_is_overwritten(op, verdict):
    inputs = {"x": normal(256, 256).astype(np.float16)}
    report = tilegate.check(parse_text(IN_PLACE.replace("OP", op)), [inputs], target="edge-fp16").report
    assert report.verdict == verdict, report.summary
