"""What the passes make of small graphs. That they keep their meaning is the checkers' business, in every test."""

import pytest

import tilegate
from tests.support.programs import graph
from tilegate.api import compile_graph
from tilegate.ops import Trait, has

SQUARE = "%x: float32[6, 6]"
ONE, ZERO = (f'%c = fill() [dtype="float32", shape=(), value={value}]\n' for value in (1.0, 0.0))
SOFTMAX = """%top = reduce(%x) [axes=(1,), combine="max"]
%shifted = sub(%x, %top)
%e = exp(%shifted)
%sum = reduce(%e) [axes=(1,), combine="add"]
%y = div(%e, %sum)"""
LAYER = """%t{k} = transpose(%w) [perm=(1, 0)]
%m{k} = matmul(%{x}, %t{k}) [batch=0, contract=1]
%b{k} = add(%m{k}, %bias)
%y{k} = tanh(%b{k})
"""
DENSE = "%x: float32[n, 64], %w: float32[64, 64], %bias: float32[64]"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("%a = neg(%x)\n%b = neg(%a)\n%y = exp(%b)", ["exp"]),
        ("%a = transpose(%x) [perm=(1, 0)]\n%b = transpose(%a) [perm=(1, 0)]\n%y = exp(%b)", ["exp"]),
        (ONE + "%a = mul(%c, %x)\n%y = exp(%a)", ["exp"]),
        (ZERO + "%y = add(%x, %c)", ["fill", "add"]),
        (ZERO + "%y = mul(%x, %c)", ["fill", "mul"]),
        ('%a = cast(%x) [dtype="float64"]\n%b = cast(%a) [dtype="float32"]\n%y = exp(%b)', ["exp"]),
        ('%a = cast(%x) [dtype="float16"]\n%y = cast(%a) [dtype="float32"]', ["cast", "cast"]),
        ("%a = exp(%x)\n%b = exp(%x)\n%y = sub(%a, %b)", ["exp", "sub"]),
        (ONE + "%two = add(%c, %c)\n%y = mul(%x, %two)", ["fill", "mul"]),
    ],
)
def test_only_identities_that_hold_bit_for_bit_are_applied(body, left):
    assert [op.kind for op in compile_graph(graph(body, SQUARE), until="cse").main.ops] == left


@pytest.mark.parametrize(("opt_level", "kernels"), [(1, 1), (0, 5)])
def test_a_softmax_is_one_kernel(opt_level, kernels):
    assert len(compile_graph(graph(SOFTMAX, SQUARE), opt_level=opt_level).kernels) == kernels


def test_equal_layers_share_a_kernel_that_holds_the_transpose_the_bias_and_the_activation():
    module = compile_graph(graph(LAYER.format(k=0, x="x") + LAYER.format(k=1, x="y0"), DENSE, "dim n"))
    assert len(module.kernels) == 1 and [op.kind for op in module.main.ops] == ["call", "barrier", "call"]


def test_matmuls_go_through_l1_to_the_cube_and_the_rest_through_ub():
    [run] = tilegate.check(graph(LAYER.format(k=0, x="x"), DENSE, "dim n"), dims={"n": 100}).report.runs
    assert run.macs == 100 * 64 * 64
    assert {"DDR->L1", "L1->L0A", "L1->L0B", "L0C->UB", "DDR->UB", "UB->DDR"} == run.moved_bytes.keys()


def test_a_kernel_does_not_grow_with_its_tensors():
    def instructions(length):
        [kernel] = compile_graph(graph(SOFTMAX, f"%x: float32[64, {length}]"), target="tiny").kernels
        return sum(has(op, Trait.COMPUTE | Trait.COPY) for op in kernel.ops)

    assert instructions(10**5) == instructions(10**6)


@pytest.mark.parametrize("target", ["tiny", "ascend-910b"])
def test_a_row_longer_than_ub_stays_within_every_tier(target):
    report = tilegate.check(graph(SOFTMAX, "%x: float32[3, 70001]"), target=target).report
    assert report.verdict == "passed", report.summary
    assert all(used <= report.target.capacity_bytes[tier] for tier, used in report.runs[0].peak_bytes.items())
