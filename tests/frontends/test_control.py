"""Branches, loops and functions."""

import numpy as np
import pytest

from tests.frontends.graphs import agrees_with_witness, imported, kinds, model, results
from tilegate.errors import Rejected
from tilegate.runtimes.runtime import NoAnswer

X = np.float32([1, -2, 3])


def branching(condition, then, otherwise):
    return model(f"""(float[n] x) => (float[] y) {{
        {condition}
        y = If<then_branch = t () => (float[] a) {{ a = {then} }},
               else_branch = e () => (float[] b) {{ b = {otherwise} }}>(c)
    }}""")


def test_a_branch_on_data_stays_a_branch():
    graph = branching("s = ReduceSum<keepdims=0>(x)  c = Greater(s, 0.0)", "Relu(x)", "Neg(x)")
    module = agrees_with_witness(graph, [{"x": X}, {"x": -X[:1]}])
    assert "if" in kinds(module)
    assert not module.pinned


def test_branches_of_different_shapes_specialise():
    graph = branching("s = ReduceSum<keepdims=0>(x)  c = Greater(s, 0.0)", "Relu(x)", "Concat<axis=0>(x, x)")
    for x in (X, -X):
        assert list(agrees_with_witness(graph, [{"x": x}]).pinned) == ["x"]


def test_a_branch_on_a_size_becomes_a_guard():
    graph = branching("s = Size(x)  c = Equal(s, 1)", "Squeeze(x, [0])", "Neg(x)")
    module = agrees_with_witness(graph, [{"x": X}, {"x": X[:2]}])
    assert "if" not in kinds(module)
    assert module.guards


def looping(inputs, operands, body, stacks=True):
    row, rows = (", float[] row", ", float[] rows") if stacks else ("", "")
    return model(f"""({inputs}) => (float[] y{rows}) {{
        size = Size(x)  true = Constant<value = bool {{1}}>()
        y{", rows" * stacks} = Loop<body = b (int64 i, bool go, float[] old) => (bool again, float[] new{row}) {{
            {body}
        }}>({operands})
    }}""")


def test_a_loop_over_a_symbolic_size_stays_one_loop():
    body = """again = Identity(go)  first = Unsqueeze(i, [0])  last = Add(first, 1)
        part = Slice(x, first, last)  new = Mul(old, part)  row = Gather(new, i)"""
    module = agrees_with_witness(looping("float[n] x", "size, true, x", body), [{"x": X}, {"x": X[:1]}])
    assert kinds(module).count("loop") == 1


DOUBLING = "new = Add(old, old)  top = ReduceMax<keepdims=0>(new)  again = Less(top, 50.0)"


def test_a_while_loop_stops_at_its_condition_or_its_limit():
    graph = looping("float[n] x, int64 limit, bool start", "limit, start, x", DOUBLING, stacks=False)
    sets = [
        {"x": X, "limit": limit, "start": start} for limit, start in ((100, True), (2, True), (0, True), (9, False))
    ]
    assert not agrees_with_witness(graph, sets).pinned


def test_a_while_loop_that_stacks_is_specialised_but_not_unrolled():
    module = agrees_with_witness(looping("float[n] x", '"", true, x', f"{DOUBLING}  row = Neg(new)"), [{"x": X}])
    assert kinds(module).count("loop") == 1
    assert list(module.pinned) == ["x"]


def test_a_loop_whose_value_grows_is_unrolled():
    body = "again = Identity(go)  new = Concat<axis=0>(old, x)"
    module = agrees_with_witness(looping("float[n] x", "3, true, x", body, stacks=False), [{"x": X}, {"x": X[:2]}])
    assert "loop" not in kinds(module)


def test_unrolling_has_a_limit():
    graph = looping("float[n] x", '"", true, x', "again = Identity(go)  new = Concat<axis=0>(old, x)", stacks=False)
    with pytest.raises(Rejected, match="limit of 1,000 trips"):
        imported(graph, {"x": X})


def test_scan_follows_its_axes_and_directions():
    graph = model("""(float[2] s, float[2,n] x) => (float[] last, float[] all) {
        last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[2] old, float[2] item) => (float[2] new, float[2] row) {
                new = Sub(item, old)  row = Abs(new)
            }
        >(s, x)
    }""")
    sets = [{"s": X[:2], "x": np.arange(2 * n, dtype=np.float32).reshape(2, n)} for n in (5, 1)]
    assert kinds(agrees_with_witness(graph, sets)).count("loop") == 1


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>\n'


def test_equal_calls_of_a_function_share_it_and_keep_their_own_origins():
    leak = FUNCTION + "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
    graph = model(
        "(float[n] x) => (float[] y) { a = local.Leak(x)  b = local.Leak(a)  y = local.Leak<slope=3.0>(b) }",
        functions=leak,
    )
    module = agrees_with_witness(graph, [{"x": X}])
    assert len(module.functions) == 3
    assert [op.origin[0] for op in module.main.ops if op.kind == "call"] == ["Leak#0", "Leak#1", "Leak#2"]


def test_a_function_that_calls_itself_is_rejected():
    graph = model(
        "(float[n] x) => (float[] y) { y = local.F(x) }", functions=FUNCTION + "F (a) => (b) { b = local.F(a) }"
    )
    with pytest.raises(Rejected, match="recurse"):
        imported(graph, {"x": X})


def test_ops_from_the_specs_own_body_belong_to_the_calling_node():
    graph = model("(float[n] x) => (float[] y) <int64[1] size = {2}> { y = CenterCropPad(x, size) }")
    assert {op.origin for op in agrees_with_witness(graph, [{"x": X}]).main.ops} == {("CenterCropPad#0",)}


def test_a_sequence_crosses_the_edge_of_the_graph_on_the_host():
    graph = model(
        """(seq(float[n]) s, float[n] x) => (seq(float[n]) t) {
        a = SequenceAt(s, 0)  b = Add(a, x)  t = SequenceInsert(s, b)
    }"""
    )
    got = results(graph, s=[X], x=X)["t"]
    assert [each.tolist() for each in got] == [X.tolist(), (2 * X).tolist()]


def test_the_reference_is_not_asked_about_loops_that_it_gets_wrong():
    graph = looping("float[n] x", "2, true, x", "again = Identity(go)  new = Neg(old)  row = Gather(old, 0)")
    with pytest.raises(NoAnswer, match="stacks"):
        agrees_with_witness(graph, [{"x": X}], "onnx.reference")


@pytest.mark.parametrize(("node", "held"), [("Optional<type=float[3]>()", None), ("Optional(x)", X.tolist())])
def test_an_optional_leaves_the_graph_as_what_it_holds(node, held):
    got = results(model(f"(float[3] x) => (optional(float[3]) y) {{ y = {node} }}"), x=X)["y"]
    assert (None if got is None else got.tolist()) == held
