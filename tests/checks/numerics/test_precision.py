"""A pass that declares a precision is held to that alone, and later passes to what it left."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.pairs import PASS, traced
from tests.support.plugins import blamed
from tests.support.rewrite_pairs import Rewrite
from tilegate.ir import Op
from tilegate.ir.rewrite import map_graph_ops
from tilegate.plugins import Plugin

CAUGHT = PASS, "values-unchanged"
WEIGHT = np.random.default_rng(0).standard_normal((64, 16), np.float32)
STEP = np.abs(WEIGHT).max() / 127
NEGATED = """(float[n, 8] x) => (float[n, 8] y) {
-   y = Abs(x)
+   y = Neg(x)
}"""


def through(dtype, factor=1.0):
    code = {"float16": 10, "bfloat16": 16}[dtype]
    diff = f"""(float[n, 64] x) => (float[n, 16] y) {{
    -   y = MatMul(x, weight)
    +   narrow = Cast<to = {code}>(x)
    +   wide = Cast<to = 1>(narrow)
    +   y = MatMul(wide, changed)
    }}"""
    return Rewrite("", "", diff, constants={"weight": WEIGHT, "changed": WEIGHT * np.float32(factor)})


def quantised(scale=0.04, step=STEP, zero_point=0, clip="Clip(product, -90.0, 90.0)"):
    """Quantise the weights, and the activations too if they are given a scale."""
    activations = f"""
    +   q = QuantizeLinear(x, {scale}, zero)
    +   rounded = DequantizeLinear(q, {scale}, zero)"""
    diff = f"""(float[n, 64] x) => (float[n, 16] y) {{ {activations if scale else ""}
    +   weight = DequantizeLinear(stored, step, zero_point)
    -   product = MatMul(x, original)
    +   product = MatMul({"rounded" if scale else "x"}, weight)
    -   y = Clip(product, -90.0, 90.0)
    +   y = {clip}
    }}"""
    stored = np.round(WEIGHT / step).astype(np.int8)
    numbers = {"stored": stored, "step": np.float32(step), "zero": np.int8(0), "zero_point": np.int8(zero_point)}
    return Rewrite("", "", diff, constants={"original": WEIGHT, **numbers})


@pytest.mark.parametrize(
    ("rewrite", "declared", "blame"),
    [
        (through("float16"), None, CAUGHT),
        (through("float16"), "float16", None),
        (through("float16", 1.03), "float16", CAUGHT),
        (through("bfloat16"), "float16", CAUGHT),
        (through("bfloat16"), "bfloat16", None),
    ],
    ids=["undeclared", "declared", "declared-and-wrong", "coarser-than-declared", "bfloat16"],
)
def test_a_pass_is_held_to_the_precision_that_it_declares(rewrite, declared, blame, tmp_path):
    assert blamed(traced(tmp_path, rewrite, precision={PASS: declared} if declared else {})) == blame


def test_only_a_pass_that_narrows_a_type_is_told_how_to_declare_it(tmp_path):
    assert f"--precision {PASS}=float16" in traced(tmp_path, through("float16")).summary
    assert "--precision" not in traced(tmp_path, Rewrite("", "", NEGATED)).summary


@pytest.mark.parametrize(
    ("fault", "blame"),
    [
        ({}, None),
        ({"scale": None}, None),
        ({"scale": 5.0}, CAUGHT),
        ({"step": 16 * STEP}, CAUGHT),
        ({"scale": None, "zero_point": 1}, CAUGHT),
        ({"scale": None, "clip": "Identity(product)"}, CAUGHT),
    ],
    ids=["sound", "weights-only", "scale-too-large", "four-bits", "zero-point", "clip-dropped"],
)
def test_a_quantiser_cannot_widen_its_own_bound(fault, blame, tmp_path):
    assert blamed(traced(tmp_path, quantised(**fault), precision={PASS: "int8"})) == blame


def test_a_probe_past_the_quantisers_range_is_not_counted(tmp_path):
    report = traced(tmp_path, quantised(), precision={PASS: "int8"})
    assert any("values 100 times as large is past the range of int8" in note for note in report.notes)
    assert "values 100 times as large" not in report.coverage.probes
    assert f"{len(report.coverage.probes)} probes" in report.summary
    assert f"but for the int8 rounding that {PASS} declares" in report.summary


def test_a_later_pass_may_not_undo_the_rounding(tmp_path):
    rewrite = through("float16")
    onnx.save(rewrite.before(), tmp_path / "2-undo.onnx")
    assert blamed(traced(tmp_path, rewrite, precision={PASS: "float16"})) == ("2-undo", "values-unchanged")


def test_our_passes_are_held_to_the_rounded_values():
    def round_the_operand(op):
        if op.kind != "matmul":
            return [op]
        narrow = Op.making("narrow", "cast", op.operands[0], dtype="float16")
        wide = Op.making("wide", "cast", "narrow", dtype="float32")
        return [narrow, wide, replace(op, operands=("wide", op.operands[1]))]

    plugin = Plugin()
    plugin.ir_pass("mine", after="simplify", precision="float16")(lambda m: map_graph_ops(m, round_the_operand))
    report = tilegate.check(through("float16").before(), plugins=[plugin], target="tiny", probes=2).report
    assert report.verdict == "passed", report.summary


def test_an_epsilon_that_float16_loses_is_no_probe_out_of_range(tmp_path):
    diff = """(float[n, 8] x) => (float[n, 8] y) {
        size = Abs(x)
        largest = ReduceMax(size, [1])
    -   guarded = Add(largest, epsilon)
    -   y = Div(x, guarded)
    +   above = Cast<to = 10>(x)
    +   below = Cast<to = 10>(largest)
    +   narrow = Div(above, below)
    +   y = Cast<to = 1>(narrow)
    }"""
    rewrite = Rewrite("", "", diff, constants={"epsilon": np.float32(1e-12)})
    assert blamed(traced(tmp_path, rewrite, precision={PASS: "float16"})) == CAUGHT


def test_a_divisor_that_underflows_excuses_no_other_fault(tmp_path):
    diff = """(float[n, 8] x) => (float[n, 8] y) {
        gate = Sigmoid(x)
        one = Div(gate, gate)
    -   scaled = Mul(x, one)
    -   y = Clip(scaled, -20.0, 20.0)
    +   y = Mul(x, one)
    }"""
    assert blamed(traced(tmp_path, Rewrite("", "", diff), precision={PASS: "float16"}, probes=8)) == CAUGHT
