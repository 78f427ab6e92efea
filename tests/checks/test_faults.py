"""Every fault is caught, and blamed on the pass that it followed."""

from functools import cache

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import tilegate
from tests.support.chips import bottleneck, float_block, quantised_block
from tests.support.programs import row
from tilegate.api import compile_graph
from tilegate.faults import FAULTS
from tilegate.ir import to_json
from tilegate.simulator import Interpreter, bind
from tilegate.targets import builtin

# A little of everything, so that each fault finds a site.
TEXT = """
<ir_version: 9, opset_import: ["": 20]>
g (float[1, 3, 9, 11] x, float[37, 300] a, float[4] ties, int64[2] big, float[3, 2] steps, float[2] start)
    => (float[1, 4, 9, 11] y, float[37, 21] z, float[4] r, int64[2] i, float[2] total, float[4] u, float[4] v) {
  c = Conv<pads=[1, 1, 1, 1]>(x, filters)
  p = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(c)
  y = Sub(p, c)
  m = MatMul(a, w)
  b = Add(m, bias)
  s = Softmax(b)
  e = Erf(s)
  z = Add(e, b)
  r = Round(ties)
  i = Add(big, offset)
  h = Cast<to=10>(ties)
  f = Cast<to=1>(h)
  u = Exp(f)
  v = Sin(r)
  total = Scan<num_scan_inputs=1, body=body (float[2] sum, float[2] step) => (float[2] next) { next = Add(sum, step) }>(
    start, steps)
}
"""


@cache
def subject():
    numbers, model = np.random.default_rng(0), onnx.parser.parse_model(TEXT)

    def normal(*shape):
        return numbers.standard_normal(shape).astype(np.float32)

    weights = {
        "filters": normal(4, 3, 3, 3),
        "w": normal(300, 21) / 9,
        "bias": normal(21),
        "offset": np.array([2**40 + 1, 3]),
    }
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    inputs = {"x": normal(1, 3, 9, 11), "a": normal(37, 300), "ties": np.float32([0.5, 2.5, 1.0004, -3.3])}
    return model, inputs | {"big": np.array([1, 2]), "steps": normal(3, 2), "start": normal(2)}


@cache
def sound_outputs():
    result = tilegate.check(subject()[0], [subject()[1]], target="tiny")
    assert result.report.verdict == "passed", result.report.summary
    return result.outputs[0]


def injected(name, after, seed=0):
    return tilegate.check(subject()[0], [subject()[1]], target="tiny", inject=f"{name}@{after}", seed=seed)


# The passes that fit a graph to its chip, each with a graph and options that give it work.
FITTING = {
    "lower-quantised": (quantised_block, {"target": "edge-int8"}),
    "narrow-floats": (float_block, {"target": "edge-fp16"}),
    "offload": (float_block, {"target": "edge-int8"}),
    "stripe": (bottleneck, {"target": "edge-fp16", "optimise": "size"}),
    "place-tensors": (float_block, {"target": "edge-fp16"}),
}


@pytest.mark.parametrize(
    ("name", "after"), [(name, after) for name, each in FAULTS.items() for after in each.passes if after in FITTING]
)
def test_a_fault_in_fitting_a_graph_to_its_chip_is_blamed_on_its_pass(name, after):
    graph, options = FITTING[after]
    report = tilegate.check(graph(), inject=f"{name}@{after}", **options).report
    assert (report.verdict, report.blame and report.blame.pass_) == ("failed", after), report.summary


@pytest.mark.parametrize("name", [name for name, each in FAULTS.items() if each.passes[-1] not in FITTING])
def test_a_fault_is_caught_and_blamed_on_its_pass(name):
    after = FAULTS[name].passes[-1]
    for seed in range(4):
        result = injected(name, after, seed)
        if result.report.verdict != "passed":
            break
        # That site changed no more than roundings, as a softmax does that subtracts the least value of its row.
        for output, want in sound_outputs().items():
            np.testing.assert_allclose(result.outputs[0][output], want, rtol=2e-6 * (want.dtype == np.float32))
    report = result.report
    assert (report.verdict, report.blame and report.blame.pass_) == ("failed", after), report.summary
    assert report.blame.function and result.modules


@pytest.mark.parametrize("spec", ["wrong-reduction@fuse", "accumulator-overwritten@tile", "flag-dropped@insert-sync"])
def test_a_fault_written_to_a_file_is_caught_there(spec):
    model, inputs = subject()
    written = to_json(compile_graph(model, until=spec.split("@")[1], inputs=[inputs], target="tiny", inject=spec))
    assert spec.split("@")[0] not in written
    report = tilegate.check(written.encode(), [inputs], [sound_outputs()], target="tiny").report
    assert (report.verdict, report.blame.pass_) == ("failed", "input")


@pytest.mark.parametrize("fault", ["live-buffers-overlap", "copy-dropped", "tensor-freed-early"])
def test_the_tiers_are_real_so_a_wrong_program_gives_wrong_outputs(fault):
    model, inputs = subject()

    def goes_wrong(seed):  # at some sites the bytes are read before they are spoilt
        module = compile_graph(model, inputs=[inputs], target="tiny", inject=f"{fault}@allocate", seed=seed)
        outputs = Interpreter(module, builtin("tiny")).run(inputs, bind(module, inputs))
        return not all(map(np.allclose, outputs, map(sound_outputs().get, module.outputs)))

    report = injected(fault, "allocate", next(filter(goes_wrong, range(8)))).report
    assert (report.verdict, row(report, "allocate").status) == ("failed", "failed")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("wrong-constnat@tile", "Did you mean wrong-constant?"),
        ("wrong-constant", "@PASS"),
        ("wrong-constant@cse", "no site"),
    ],
)
def test_a_fault_that_cannot_be_injected_is_rejected(spec, words):
    report = tilegate.check(subject()[0], inject=spec).report
    assert report.verdict == "rejected" and words in report.summary


def test_a_graph_with_no_site_is_rejected():
    negation = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[3] x) => (float[3] y) {y = Neg(x)}'
    )
    report = tilegate.check(negation, inject="wrong-pad-value@tile").report
    assert report.verdict == "rejected" and "no site" in report.summary


@pytest.mark.parametrize(
    ("name", "words"),
    [("wrong-pad-value", "fill=1.0"), ("swapped-operands", "= div("), ("accumulator-overwritten", "= matmul(")],
)
def test_a_fault_in_tiling_is_narrowed_to_its_op_though_no_value_kept_its_name(name, words):
    report = injected(name, "tile").report
    number = report.blame.op.partition("#")[2]
    [line] = [line for line in report.snapshots[-1].text.splitlines() if f"  #{number} " in line]
    assert words in line
