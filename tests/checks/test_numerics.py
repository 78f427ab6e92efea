"""Comparing values, with each other and with witnesses."""

import numpy as np
import onnx.parser
import pytest

import tilegate
from tests.support.arrays import INF, NAN
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES
from tests.support.programs import GRAPH, edited, errors, graph, row
from tilegate.checks.numerics.comparison import compare, relative_bound
from tilegate.checks.numerics.localisation import Recording, pattern
from tilegate.ops.boxes import Box


def model(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {signature} {{ {body} }}')


def warnings(report):
    return [finding.rule for each in report.passes for finding in each.findings if finding.severity == "warning"]


@pytest.mark.parametrize(
    ("got", "want", "agrees"),
    [
        ([NAN, INF, -INF, 1], [NAN, INF, -INF, 1], True),
        ([NAN, 1], [1, NAN], False),
        ([INF], [-INF], False),
        ([1e30], [INF], False),
        ([3, 4 + 7.5e-4], [3, 4], True),  # t × (4 + RMS) is 7.54e-4
        ([3, 4 + 7.6e-4], [3, 4], False),
        ([1e300, 2e300], [1e300, 1e300], False),  # the RMS must not overflow into a pass
    ],
)
def test_floats_are_held_to_a_share_of_their_own_size_and_of_the_rms(got, want, agrees):
    got, want = np.array(got, float), np.array(want, float)
    assert compare(got, want, relative_bound(want, 1e-4)).agrees == agrees


def test_integers_shapes_and_types_are_exact():
    large = np.array([2**60])
    assert not compare(large + 1, large, relative_bound(large, 0.5)).agrees
    assert not compare(np.zeros((1, 2)), np.zeros(2), 0.5).agrees
    assert not compare(np.zeros(2, np.float32), np.zeros(2), 0.5).agrees


def test_a_mismatch_has_the_count_and_the_worst_element():
    got = np.zeros((3, 4))
    got[0, 1], got[2, 3] = 1, -5
    mismatch = compare(got, np.zeros((3, 4))).mismatch("t", 0)
    assert (mismatch.count, mismatch.size) == (2, 12)
    assert (mismatch.index, mismatch.got, mismatch.want) == ([2, 3], "-5.0", "0.0")


@pytest.mark.parametrize(
    ("wrong", "tiles", "said"),
    [
        ([13, 15], 4, "only the last tile of axis 0"),
        ([1, 9], 4, "only tiles of core 0"),
        ([13, 15], 3, "those elements are never written"),
        ([1, 5, 13], 4, None),
    ],
)
def test_a_pattern_among_wrong_elements_is_named(wrong, tiles, said):
    stores = [(None, Box((4 * k,), (0,), (1,), (4,)), k % 2) for k in range(tiles)]
    assert pattern(np.isin(np.arange(16), wrong), None, None, Recording(stores=stores)) == said


def test_the_first_nan_is_pointed_at():
    got = np.array([0, NAN, 0, NAN])
    assert pattern(np.isnan(got), got, np.zeros(4)) == "NaN first appears here, at [1]"


def test_wrong_expected_outputs_blame_the_input_and_a_tolerance_can_allow_them():
    relu, x = model("(float[3] x) => (float[3] y)", "y = Relu(x)"), {"x": np.float32([1, 2, 3])}
    near = [{"y": x["x"] * np.float32(1.01)}]
    blame = tilegate.check(relu, [x], near).report.blame
    assert (blame.pass_, blame.rule) == ("input", "expected-matches-graph")
    report = tilegate.check(relu, [x], near, tolerance=0.02).report
    assert (report.verdict, report.tolerances) == ("passed", {"y": 0.02})


def test_a_wrong_import_is_blamed_at_the_first_node_that_differs():
    chain = model("(float[9] x, float[9] w) => (float[9] y)", "a = Abs(x) b = Sub(a, w) c = Tanh(b) y = Exp(c)")
    report = tilegate.check(chain, inject="swapped-operands@import").report
    assert (blamed(report), report.blame.origin) == (("import", "outputs-match-witness"), ["Sub#1"])


def test_with_no_witness_the_import_is_not_run_and_the_summary_says_so():
    report = tilegate.check(edited(GRAPH)).report
    assert (report.verdict, row(report, "import").numerics.status, report.witness) == ("passed", "not_run", None)
    assert "no independent witness" in report.summary


def test_a_narrower_type_on_the_way_gets_a_stated_looser_tolerance():
    body = "h = Cast<to=10>(x) e = Exp(h) y = Cast<to=1>(e) z = Exp(x)"
    tolerances = tilegate.check(model("(float[9] x) => (float[9] y, float[9] z)", body)).report.tolerances
    assert 0 < tolerances["z"] < 1e-4 < tolerances["y"] < 2e-2


@pytest.mark.parametrize(
    ("values", "warned"),
    [([1, 2], []), ([1, 12], ["values-stay-finite"]), ([1, INF], []), ([-INF, -INF], ["outputs-say-something"])],
)
def test_overflow_and_empty_agreement_are_warnings(values, warned):
    report = tilegate.check(graph("%y = exp(%x)", "%x: float16[2]"), [{"x": np.float16(values)}]).report
    assert (report.verdict, warnings(report)) == ("passed", warned)


def test_end_to_end_numerics_skip_the_passes_and_still_find_the_culprit():
    sound = tilegate.check(EXAMPLES / "mlp.onnx", numerics="end-to-end").report
    statuses = [row(sound, name).numerics.status for name in ("import", "tile", "insert-sync")]
    assert statuses == ["passed", "not_run", "passed"]
    report = tilegate.check(EXAMPLES / "mlp.onnx", numerics="end-to-end", inject="lookalike-matched@tile").report
    assert (report.blame.pass_, report.blame.rule) == ("tile", "values-unchanged")


def test_a_mismatch_in_a_kernel_names_the_op_that_changed():
    report = tilegate.check(EXAMPLES / "attention.onnx", target="tiny", inject="swapped-operands@generate-moves").report
    assert errors(report)[0].op.split("#")[0] in ("sub", "div") and len(report.blame.origin) == 1


def test_input_sets_that_cannot_share_a_program_get_one_each():
    shaped = model("(float[6] x, int64[2] s) => (float[a, b] y)", "r = Reshape(x, s) y = Neg(r)")
    sets = [{"x": np.ones(6, np.float32), "s": np.array(shape)} for shape in ([2, 3], [3, 2], [2, 3])]
    result = tilegate.check(shaped, sets)
    assert (result.report.verdict, result.report.programs, len(result.report.runs)) == ("passed", 2, 3)
    assert [each["y"].shape for each in result.outputs] == [(2, 3), (3, 2), (2, 3)]
