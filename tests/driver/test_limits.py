"""Small files that ask for endless work. Without its limit, each of these would run for hours or for ever."""

import numpy as np
import onnx
import pytest

import tilegate
from tests.frontends.graphs import model
from tilegate.checks.numerics.dataflow import Evaluation
from tilegate.frontends.onnx import importer
from tilegate.ir import parse_text
from tilegate.simulator import limits
from tilegate.simulator.functional import control_flow

X = {"x": np.float32([1, 2, 3, 4])}
TRUE = "true = Constant<value = bool {1}>()"
GO_ON = "again = Identity(go)  new = Add(old, x)"


def function(name, body):
    return f'<domain: "local", opset_import: ["": 21, "local": 1]>\n{name} (a) => (b) {{ {body} }}\n'


def calling(depth, body):
    """Each function's `body` names the one below it as `F`."""
    bodies = ["b = Neg(a)", *(body.replace("F", f"local.f{level}") for level in range(depth))]
    functions = "".join(function(f"f{level}", each) for level, each in enumerate(bodies))
    return model(f"(float[4] x) => (float[4] y) {{ y = local.f{depth}(x) }}", functions=functions)


def loop(operands, body=GO_ON, results="y", then=""):
    row = ", float[4] row" if "," in results else ""
    return model(f"""(float[4] x) => (float[] y) {{ {TRUE}
        {results} = Loop<body = b (int64 i, bool go, float[4] old) => (bool again, float[4] new{row}) {{
            {body}
        }}>({operands}, x)
        {then}
    }}""")


def inner_loop(trips, step="Add(p, x)"):
    head = "inner (int64 j, bool on, float[] p) => (bool more, float[] q)"
    body = f"more = Identity(on)  q = {step}"
    return f'again = Identity(go)  new = Loop<body = {head} {{ {body} }}>({trips}, "", old)'


def refusal(graph, *inputs):
    report = tilegate.check(graph, list(inputs)).report
    assert (report.verdict, report.blame) == ("rejected", None), report.summary
    return report.summary


TWICE = "t = F(a)  b = F(t)"
IN_BOTH_BRANCHES = """c = Constant<value = bool {1}>()
    b = If<then_branch = t () => (float[] p) { p = F(a) }, else_branch = e () => (float[] q) { q = F(a) }>(c)"""
WHILE_POSITIVE = "new = Add(old, x)  top = ReduceMax<keepdims=0>(new)  again = Greater(top, 0.0)"
HUGE = "c = ConstantOfShape<value = int64[1] {1}>([400000, 400000])  n = ReduceMax(c)  y = Tile(x, n)"

PAST_A_LIMIT = {
    "functions that double": (calling(30, TWICE), "limit of 1,000,000 nodes"),
    "functions that double in branches": (calling(30, IN_BOTH_BRANCHES), "limit of 1,000,000 nodes"),
    "functions nested deep": (calling(40, "b = F(a)"), "limit of 40 deep"),
    "recursion that draws": (calling(1, "r = RandomNormalLike(a)  t = local.f1(r)  b = local.f1(t)"), "recurse"),
    "no trip count": (loop('"", true'), "stays true, so it cannot end within the limit of 100,000 trips"),
    "the largest trip count": (loop(f"{2**63 - 1}, true"), "past the limit of 100,000"),
    "an endless loop that stacks": (loop('"", true', f"{GO_ON}  row = Neg(old)", "z, y"), "limit of 100,000 trips"),
    "an endless loop that nothing reads": (loop('"", true', results="z", then="y = Neg(x)"), "limit of 100,000 trips"),
    "loops in loops": (loop('50000, ""', inner_loop(50000)), "limit of 1,000,000 for loops within loops"),
    "a TopK of many": (
        model("(float[200000] x) => (float[] v, int64[] i) { v, i = TopK(x, [200000]) }"),
        "200,000 trips, past the limit of 100,000",
    ),
    "a TopK of fewer": (
        model("(float[200000] x) => (float[] v, int64[] i) { v, i = TopK(x, [90000]) }"),
        "limit of 16 GiB",
    ),
    "a split": (
        model("(float[3000000] x) => (float[] y) { y = Split<num_outputs=3000000>(x) }"),
        "3,000,000 pieces, past the limit of 100,000",
    ),
    "a split to a sequence": (
        model("(float[3000000] x) => (float[] y) { s = SplitToSequence(x)  y = SequenceAt(s, 0) }"),
        "3,000,000 pieces, past the limit of 100,000",
    ),
    "a long shape": (
        model("(float[1] x) => (float[] y) { s = Expand([1], [3000000])  y = Reshape(x, s) }"),
        "limit of 100,000 numbers",
    ),
    "a huge constant": (model(f"(float[1,4] x) => (float[] y) {{ {HUGE} }}"), "limit of 2,147,483,648"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_graph_past_a_limit_is_refused_with_that_limit(name):
    graph, words = PAST_A_LIMIT[name]
    assert words in refusal(graph)


def test_a_flat_graph_is_counted_before_anything_else_is_asked_of_it(tmp_path):
    graph = model("(float[4] x) => (float[4] y) { y = Neg(x) }")
    graph.graph.MergeFromString(onnx.GraphProto(node=[onnx.NodeProto()]).SerializeToString() * 1_100_000)
    (tmp_path / "flat.onnx").write_bytes(graph.SerializeToString())
    assert "limit of 1,000,000 nodes" in refusal(tmp_path / "flat.onnx")


def test_a_loop_that_its_values_keep_going_is_refused_without_keeping_every_trip(monkeypatch):
    steps, results = [], Evaluation.results
    monkeypatch.setattr(Evaluation, "results", lambda self, step: steps.append(step) or results(self, step))
    assert "not ended within the limit of 100,000 trips" in refusal(loop('"", true', WHILE_POSITIVE), X)
    assert len(steps) < limits.MAX_LOOP_TRIPS // 5


def test_a_long_loop_that_ends_is_answered(monkeypatch):
    monkeypatch.setattr(control_flow, "REHEARSED_AFTER", 5)
    graph = loop('"", true', "new = Add(old, x)  top = ReduceMax<keepdims=0>(new)  again = Less(top, 50.0)")
    result = tilegate.check(graph, [X], probes=0)
    assert (result.report.verdict, result.report.witness) == ("passed", "onnxruntime")
    assert result.outputs[0]["y"].tolist() == (13 * X["x"]).tolist()


def test_an_endless_loop_in_a_branch_that_is_not_taken_does_no_harm():
    graph = model(f"""(float[4] x, bool c) => (float[] y) {{ {TRUE}
        y = If<else_branch = e () => (float[] q) {{ q = Neg(x) }}, then_branch = t () => (float[] p) {{
            z, p = Loop<body = b (int64 i, bool go, float[4] old) => (bool again, float[4] new, float row) {{
                {GO_ON}  row = ReduceSum<keepdims=0>(old)
            }}>("", true, x)
        }}>(c)
    }}""")
    assert tilegate.check(graph, [{**X, "c": np.array(False)}]).report.verdict == "passed"
    assert "limit of 100,000 trips" in refusal(graph, {**X, "c": np.array(True)})


def test_unrolled_loops_in_unrolled_loops_are_refused(monkeypatch):
    monkeypatch.setattr(importer, "MAX_SUBGRAPH_IMPORTS", 50)
    assert "'inner' is past the limit of 50 copies" in refusal(loop('900, ""', inner_loop(900, "Concat<axis=0>(p, x)")))


def test_calls_that_double_are_refused_in_our_own_form_too():
    def defined(name, body):
        return f"func @{name}(%x: float32[4]) {{\n{body}\nreturn %y\n}}\n"

    def twice(level):
        return f'%t: float32[4] = call(%x) [callee="f{level}"]\n%y: float32[4] = call(%t) [callee="f{level}"]'

    functions = [defined("f0", "%y: float32[4] = neg(%x)"), *(defined(f"f{k + 1}", twice(k)) for k in range(30))]
    assert "limit of 10,000,000 ops" in refusal(parse_text("".join([*functions, defined("main", twice(30))])))


def trace(folder, *graphs):
    for index, graph in enumerate(graphs):
        onnx.save(graph, folder / f"{index}.onnx")
    return tilegate.trace(folder).report


def test_a_pass_that_makes_a_loop_endless_is_blamed(tmp_path):
    report = trace(tmp_path, loop("3, true"), loop('"", true'))
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "1", "too-many-trips")


@pytest.mark.parametrize("name", ["functions that double", "no trip count"])
def test_a_trace_that_begins_past_a_limit_is_refused(tmp_path, name):
    graph, words = PAST_A_LIMIT[name]
    report = trace(tmp_path, graph, graph)
    assert report.verdict == "rejected" and words in report.summary


@pytest.mark.parametrize("runs_that_fit", [0, 1])
def test_a_graph_that_does_not_fit_the_memory_blames_no_pass(monkeypatch, runs_that_fit):
    runs, run = [], Evaluation.run

    def short_of_memory(self):
        runs.append(self)
        return run(self) if len(runs) <= runs_that_fit else np.empty(1 << 60, "u1")

    monkeypatch.setattr(Evaluation, "run", short_of_memory)
    report = tilegate.check(model("(float[4] x) => (float[4] y) { y = Neg(x) }"), [X]).report
    assert (report.verdict, report.blame, report.out_of_memory) == ("rejected", None, True)
    assert "failed" not in {row.status for row in report.passes}
