"""The graph as a whole: its structure, its sizes, and what goes to the host."""

import time

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.frontends.graphs import agrees_with_witness, imported, kinds, model, read, results, run, witnesses
from tilegate.errors import Rejected
from tilegate.frontends.onnx.structure import arrange, misplaced_nodes
from tilegate.ir import parse_text, to_text
from tilegate.runtimes.runtime import NoAnswer

X = np.float32([[1, -2, 3], [0, 5, -6]])


def small(body, opset=21):
    return model(f"(float[n,3] x) => (float[] y) {{ {body} }}", opset)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y)  y = Neg(a)", "cycle: Add#0 -> Neg#1 -> Add#0"),
        ("y = Add(x, ghost)", "Nothing defines 'ghost', which the node 'Add#0' reads"),
        ("z = Neg(x)", "Nothing defines 'y'"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("a = Frob(x)  b = Frob(a)  y = local.Twiddle(b)", r"Frob \(node 'Frob#0' and 1 more\), local.Twiddle"),
        ("y = Add(x)", "'Add#0'.* 1 inputs"),
        ('y = Add(x, "")', "its input B is missing"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Softmax<axis=1.5>(x)", "'axis' must be of type INT"),
        ("y = Relu<alpha=1.0>(x)", "no attribute 'alpha'"),
        ("y = Softmax<axis=2>(x)", "rank 2 has no axis 2"),
        ("y = MatMul(x, x)", r"'MatMul#0' \(MatMul of float32\[n, 3\].* must be equal, with n=2"),
        ("y = Add(x, 1)", "float32 and int64"),
        ("y = Reshape(x, [4, -1])", "cannot be reshaped"),
        ("y = Gather<axis=1>(x, 7)", "index 7 is out of range"),
        ("y = DepthToSpace<blocksize=2>(x)", "'DepthToSpace#0'.* do not fit together.$"),
        ("y = com.microsoft.Gelu<fast=1>(x)", "does not support the op with the attribute 'fast'.$"),
        ("y = com.microsoft.BiasGelu(x, x, x)", "does not support the op with 3 inputs.$"),
        ("y = Shape(x)", "'y' is declared as float32, but the graph makes int64"),
    ],
)
def test_a_bad_graph_is_rejected_with_its_cause(body, message):
    with pytest.raises(Rejected, match=message):
        imported(small(body), {"x": X})


@pytest.mark.parametrize(("opset", "message"), [(6, "before opset 7"), (999, "opset 999")])
def test_an_opset_out_of_reach_is_rejected(opset, message):
    with pytest.raises(Rejected, match=message):
        read(small("y = Add(x, x)", opset))


def test_misplaced_nodes_are_named_with_those_that_they_need():
    graph = small("""y = If<then_branch = t () => (float[] p) { p = Neg(q)  q = Abs(a) },
        else_branch = e () => (float[] r) { r = Neg(x) }>(c)  [last] a = Relu(x)  c = IsNaN(a)""")
    inner = "If#0/then_branch/Neg#0", "If#0/then_branch/Abs#1"
    assert misplaced_nodes(graph) == [("If#0", "last"), ("If#0", "IsNaN#2"), inner]
    arrange(graph)
    assert misplaced_nodes(graph) == []


def test_a_weight_with_too_little_data_is_rejected_in_plain_words():
    graph = small("y = Add(x, w)")
    graph.graph.initializer.add(name="w", data_type=1, dims=[3], float_data=[1])
    with pytest.raises(Rejected, match=r"'w' cannot be read: its data does not fit its shape, \[3\].$"):
        read(graph)


def test_a_long_chain_given_backwards_imports_in_linear_time():
    def seconds(length):
        nodes = [helper.make_node("Neg", [f"v{k}"], [f"v{k + 1}"]) for k in reversed(range(length))]
        ends = [[helper.make_tensor_value_info(f"v{k}", 1, [2, 3])] for k in (0, length)]
        graph, start = helper.make_model(helper.make_graph(nodes, "chain", *ends)), time.process_time()
        assert len(imported(graph, {"v0": X}).module.main.ops) == length
        return time.process_time() - start

    assert seconds(8000) < 30 * seconds(1000)


def test_shape_arithmetic_leaves_no_ops_behind():
    graph = small("s = Shape(x)  n = Gather(s, [0])  m = Mul(n, 3)  t = Concat<axis=0>([1], m)  y = Reshape(x, t)")
    assert kinds(agrees_with_witness(graph, [{"x": X}, {"x": X[:1]}])) == ["reshape"]


def test_shape_arithmetic_through_floats_stays_symbolic():
    graph = small("""s = Shape(x)  f = Cast<to=1>(s)  m = Mul(f, 3.5)  d = Div(m, 3.0)  c = Ceil(d)
        t = Cast<to=7>(c)  y = ConstantOfShape(t)""")
    assert kinds(agrees_with_witness(graph, [{"x": np.ones((n, 3), np.float32)} for n in range(40)])) == ["fill"]


def test_float_arithmetic_that_rounds_specialises():
    graph = small("s = Shape(x)  f = Cast<to=1>(s)  m = Mul(f, 0.7)  t = Cast<to=7>(m)  y = ConstantOfShape(t)")
    assert "Specialised on n = 2" in imported(graph, {"x": X}).notes[0]


def test_a_shape_given_as_an_input_specialises_and_says_so():
    graph = model("(float[n,3] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    result = imported(graph, {"x": X, "s": [3, -1]})
    assert result.notes == ["Specialised on the values of the input 's', for Reshape#0."]
    with pytest.raises(Rejected, match="specialised on other values"):
        run(result.module, {"x": X, "s": np.array([6, 1])})


def test_one_label_on_two_sizes_is_run_with_a_note():
    graph = model(
        "(float[s] new, float[s] k, float[s] v) => (float[] y) { old = Add(k, v)  y = Concat<axis=0>(old, new) }"
    )
    sets = [{"new": np.ones(1, "f"), "k": np.arange(n, dtype="f"), "v": np.ones(n, "f")} for n in (3, 5, 1)]
    module = agrees_with_witness(graph, sets)
    assert [dim.label for dim in module.dims] == ["s", "k[0]"]
    [note] = imported(graph, sets[0]).notes
    assert "the label 's' more than one size" in note and not imported(graph, sets[2]).notes


def test_any_label_makes_a_dim_that_the_text_form_can_spell():
    labels = ["past + seq", "past_seq", "min", "class", "2d", "批", None, None]
    x = helper.make_tensor_value_info("x", 1, labels)
    module = imported(helper.make_model(helper.make_graph([], "g", [x], [x])), {"x": np.ones([1] * 8, "f")}).module
    assert [dim.label for dim in module.dims] == [*labels[:6], "x[6]", "x[7]"]
    assert len({dim.name for dim in module.dims}) == 8
    assert parse_text(to_text(module)).digest == module.digest


def test_an_input_of_open_rank_takes_the_rank_given():
    assert results(model("(float[] x) => (int64[] y) { y = Shape(x) }"), x=X)["y"].tolist() == [2, 3]


def test_a_weight_listed_as_an_input_is_a_default():
    graph = model("(float[3] x, float[3] w = {1, 2, 3}) => (float[] y) { y = Mul(x, w) }")
    assert results(graph, x=X[0])["y"].tolist() == [1, -4, 9]
    assert results(graph, x=X[0], w=X[1])["y"].tolist() == [0, -10, -18]


def test_a_sparse_weight_is_filled_in():
    graph = small("y = Add(x, w)")
    parts = helper.make_tensor("w", 1, [1], [10]), helper.make_tensor("", 7, [1], [2])
    graph.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    assert results(graph, x=X)["y"][0].tolist() == [1, -2, 13]


def test_only_the_op_whose_shape_is_data_goes_to_the_host():
    module = agrees_with_witness(small("i = NonZero(x)  f = Cast<to=1>(i)  y = Exp(f)"), [{"x": X}])
    [host] = [op for op in module.main.ops if op.kind == "host"]
    assert host.origin == ("NonZero#0",)
    assert "depends on its data" in host.attrs["reason"]


def test_strings_go_to_the_host_without_specialising():
    graph = model("(string[n] a, string[n] b) => (bool[] y) { c = StringConcat(a, b)  y = Equal(c, a) }")
    module = agrees_with_witness(graph, [{"a": ["x", "é"], "b": ["", "y"]}, {"a": ["q"], "b": [""]}])
    assert kinds(module) == ["host", "host"]


@pytest.mark.parametrize(
    "body",
    [
        "y = RandomNormalLike(x)",
        "y = RandomUniform<shape=[4,4]>()",
        "p = Sigmoid(x)  y = Bernoulli(p)",
        "i = Multinomial<sample_size=20>(x)  y = Cast<to=1>(i)",
        "t = Cast<to=9>(1)  y = Dropout(x, 0.5, t)",
    ],
)
def test_random_ops_repeat_themselves_and_are_named_as_draws(body):
    source = read(small(body))
    first, second = (run(source.to_module([{"x": X}]).module, {"x": X})["y"] for _ in range(2))
    assert first.tolist() == second.tolist()
    assert len(np.unique(first)) > 1
    assert source.to_module([{"x": X}]).random


def test_witnesses_give_the_inner_tensors_that_the_module_holds():
    source = read(small("a = Relu(x)  y = Neg(a)"))
    result = source.to_module([{"x": X}])
    assert list(result.tensors) == ["a", "y"]
    assert set(result.tensors.values()) <= result.module.main.types.keys()
    for name in ("onnxruntime", "onnx.reference"):
        assert witnesses(source)[name].run({"x": X}, ["a"])["a"].tolist() == np.maximum(X, 0).tolist()


def test_a_witness_that_cannot_run_the_graph_says_so():
    runtimes = witnesses(read(small("y = Expm1(x)", onnx.defs.onnx_opset_version())))
    with pytest.raises(NoAnswer):
        runtimes["onnxruntime"].run({"x": X})
    np.testing.assert_allclose(runtimes["onnx.reference"].run({"x": X})["y"], np.expm1(X))


def test_dropout_that_is_plainly_off_draws_nothing():
    graph = small("off = Constant<value = bool {0}>()  y = Dropout(x, 0.5, off)")
    assert "host" not in kinds(agrees_with_witness(graph, [{"x": X}]))


def test_a_host_op_on_constants_is_worked_out_at_import():
    graph = small("i = NonZero([0, 7, 0, 1])  f = Cast<to=1>(i)  t = Transpose(f)  y = Mul(x, t)")
    assert "host" not in kinds(agrees_with_witness(graph, [{"x": X}]))


def test_the_reference_is_exact_enough_to_judge_erf_in_float64():
    agrees_with_witness(
        model("(double[n,3] x) => (double[] y) { y = Erf(x) }"), [{"x": X / np.float64(7)}], "onnx.reference"
    )
