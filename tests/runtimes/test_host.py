"""Who runs a host op, and who else can."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.frontends.graphs import model, read, run
from tilegate.frontends.inputs import read_inputs
from tilegate.ops import Trap
from tilegate.runtimes import host
from tilegate.runtimes.host import host_answers, run_on_host

X = np.float32([[1, 0, 3], [0, 5, -6]])
BOTH = ["onnxruntime", "onnx.reference"]


def content(inputs, node, opset=21):
    return model(f"({inputs}) => (y) {{ y = {node} }}", opset).SerializeToString()


def runtimes(content, *operands):
    return [answer.runtime for answer in host_answers(content, operands)]


def test_onnx_runtime_answers_first_even_in_the_newest_opset():
    assert runtimes(content("float[n,3] x", "NonZero(x)", onnx.defs.onnx_opset_version()), X) == BOTH


@pytest.mark.parametrize(
    ("inputs", "node", "operand"),
    [
        ("double[n,3] x", "Hardmax(x)", X.astype(np.float64)),
        ("bfloat16[n,3] x", "Identity(x)", X.astype(ml_dtypes.bfloat16)),
        ("float[n,3] x", "Cast<to=17>(x)", X),
    ],
)
def test_the_reference_runs_what_onnx_runtime_cannot(inputs, node, operand):
    assert runtimes(content(inputs, node), operand) == ["onnx.reference"]


def test_an_untyped_input_takes_the_type_of_each_operand():
    joined = content("x", "ConcatFromSequence<axis=0>(x)")
    for part in (X, X.astype(np.int64), np.array(["é", ""], object)):
        answer = next(host_answers(joined, [[part, part]]))
        assert answer.runtime == "onnxruntime"
        np.testing.assert_array_equal(answer.results[0], np.concatenate([part, part]), strict=True)


def test_changing_case_needs_no_particular_locale():
    lower = content("string[n] x", 'StringNormalizer<case_change_action="LOWER">(x)')
    answer = next(host_answers(lower, [np.array(["École"], object)]))
    assert (answer.runtime, answer.results[0].tolist()) == ("onnxruntime", ["école"])


def test_a_model_is_loaded_once_and_the_second_answer_only_on_demand(monkeypatch):
    loads, start_session = [], host.start_session
    monkeypatch.setattr(host, "start_session", lambda model: loads.append("first") or start_session(model))
    monkeypatch.setitem(host._STARTERS, host.OnnxReference, lambda model: loads.append("second"))
    host._host_model.cache_clear()
    for rows in (1, 2):
        run_on_host(content("float[n,3] x", "Neg(x)"), [X[:rows]])
    assert loads == ["first"]


def test_a_draw_repeats_itself_and_has_no_second_answer():
    draw = content("float[n,3] x", "RandomNormalLike<seed=3.0>(x)")
    np.testing.assert_array_equal(run_on_host(draw, [X]), run_on_host(draw, [X]))
    assert runtimes(draw, X) == ["onnxruntime"]


def test_an_op_that_nobody_can_run_traps_in_plain_words():
    with pytest.raises(Trap) as caught:
        run_on_host(content("float[n,3] x, int64[1] s", "Reshape(x, s)"), [X, np.array([5])])
    assert "(onnxruntime: The input tensor cannot be reshaped" in str(caught.value)
    assert str(caught.value).endswith("onnx.reference: it cannot run on these values)")


def test_a_module_stored_by_an_earlier_release_runs_in_onnx_runtime(monkeypatch):
    monkeypatch.delitem(host._STARTERS, host.OnnxReference)
    folder = Path(__file__).parents[1] / "promises/f403853/graphs"
    source = read(folder / "branching-graph.json")
    inputs = read_inputs(source.signature, folder / "inputs.npz")
    with np.load(folder / "branching-outputs.npz") as expected:
        for name, value in run(source.to_module([inputs]).module, inputs).items():
            np.testing.assert_allclose(value, expected[name], rtol=1e-5)
