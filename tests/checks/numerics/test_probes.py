"""Probes, and the report of what no input reached."""

import numpy as np
import onnx.parser
import pytest

import tilegate
from tests.support.pairs import traced
from tests.support.programs import errors
from tests.support.rewrite_pairs import Rewrite
from tests.support.rewrites import UNSOUND

CLIP_DROPPED = next(rewrite for rewrite in UNSOUND if rewrite.name == "clip-becomes-relu")


def test_a_finding_names_the_probe_that_shows_it(tmp_path):
    report = traced(tmp_path, CLIP_DROPPED)
    assert errors(report)[0].probe == "values 100 times as large"
    assert errors(report)[0].probe in report.coverage.probes


def test_without_probes_the_case_is_reported_as_unreached(tmp_path):
    report = traced(tmp_path, CLIP_DROPPED, probes=0)
    assert (report.verdict, report.coverage.probes) == ("passed", [])
    assert [each.case for each in report.coverage.unreached if each.origin == ["/y"]] == [
        "the first operand is greater"
    ]
    assert "no input reached" in report.summary


def test_a_probe_convicts_the_import_where_the_witnesses_are_steady():
    graph = Rewrite("", "", "(float[9] x, float[9] w) => (float[9] y) { y = Sub(x, w) }")
    same = np.linspace(1, 2, 9, dtype=np.float32)
    report = tilegate.check(graph.before(), [{"x": same, "w": same}], inject="swapped-operands@import").report
    assert (report.verdict, report.blame.pass_) == ("failed", "import")
    assert errors(report)[0].probe in report.coverage.probes


def test_the_budget_is_kept():
    coverage = tilegate.check(CLIP_DROPPED.before(), probes=3).report.coverage
    assert (coverage.budget, len(coverage.probes)) == (3, 3)


def test_a_case_that_no_input_can_take_stays_listed():
    graph = Rewrite("", "", "(float[4, 8] x) => (float[4, 8] y) { small = Tanh(x) \n y = Min(small, 2.0) }")
    coverage = tilegate.check(graph.before()).report.coverage
    assert [(each.origin, each.case) for each in coverage.unreached] == [(["/y"], "the first operand is greater")]


def test_generated_sizes_differ_from_one_another():
    graph = Rewrite("", "", "(float[h, w, m] x) => (float[h, w, m] y) { y = Neg(x) }")
    shape = tilegate.check(graph.before()).outputs[0]["y"].shape
    assert len(set(shape)) == 3


def test_a_witness_is_given_the_draws_that_a_size_follows_from():
    diff = """(float[400] x) => (float[?] y) {
        noise = RandomUniformLike(x)
        kept = Less(noise, 0.5)
        chosen = Compress(x, kept)
        y = Exp(chosen)
    }"""
    report = tilegate.check(Rewrite("", "", diff).before(), [{"x": np.linspace(0, 1, 400, dtype=np.float32)}]).report
    assert (report.verdict, report.witness) == ("passed", "onnxruntime")


def test_a_probe_that_overflows_a_cast_blames_nobody():
    graph = Rewrite("", "", "(int32[3] x, float[3] power) => (int32[3] y) { y = Pow(x, power) }")
    inputs = {"x": np.int32([1, 2, 3]), "power": np.float32([4, 5, 6])}
    assert tilegate.check(graph.before(), [inputs]).report.verdict == "passed"


def test_a_sequence_of_unlike_tensors_is_probed_as_it_is():
    diff = "(seq(float[n]) rows, float[m] x) => (seq(float[]) y) { y = SequenceInsert(rows, x) }"
    inputs = {"rows": [np.float32([1, 2]), np.float32([3])], "x": np.float32([4, 5, 6])}
    report = tilegate.check(Rewrite("", "", diff).before(), [inputs]).report
    assert (report.verdict, bool(report.coverage.probes)) == ("passed", True)


@pytest.mark.parametrize("dtype", ["bool", "float", "float16", "int64", "uint8"])
def test_every_probe_gives_a_scalar_input_as_an_array(dtype):
    text = f'<ir_version: 9, opset_import: ["": 20]> g ({dtype} x, {dtype} mask) => ({dtype} y, {dtype} z)'
    graph = onnx.parser.parse_model(f"{text} {{ y = Identity(x) z = Identity(mask) }}")
    result = tilegate.check(graph)
    sets = result.record.input_sets
    assert result.report.verdict == "passed" and len(sets) > 1
    assert {type(value) for each in sets for value in each.inputs.values()} == {np.ndarray}
