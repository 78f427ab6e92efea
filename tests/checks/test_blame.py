"""Whom a failure is blamed on, and what the report keeps of it."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.processes import EXAMPLES
from tests.support.programs import ASSIGNED, GRAPH, MACHINE, edited, errors, graph, row
from tilegate.ir import parse_text
from tilegate.ir.rewrite import map_functions, map_ops, with_attrs, with_body
from tilegate.passes import STANDARD
from tilegate.pipeline import Instrument, Pass, PassSequence

X = {"x": np.arange(160, dtype=np.float32).reshape(20, 8)}


@dataclass
class Rewrite(Pass):
    """A user's pass, from a function on ops."""

    change: object
    name: str = "mine"
    exact: bool = False

    def run(self, module, context):
        return map_functions(module, lambda f: with_body(f, map_ops(f.body, self.change)))


def after(name, extra):
    steps = [each for step in STANDARD.leaves() for each in ([step, extra] if step.name == name else [step])]
    return PassSequence("custom", tuple(steps))


def drop_fills(op):
    return [] if op.kind == "fill" else [op]


def test_a_pass_that_breaks_a_sound_module_is_blamed_and_both_sides_are_kept():
    result = tilegate.check(edited(GRAPH), [X], passes=after("cse", Rewrite(drop_fills)))
    report = result.report
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "mine", "value-defined")
    assert (report.blame.op, report.blame.origin) == ("add#1", ["plus"])
    assert list(result.modules) == [each.name for each in report.snapshots] == ["BeforeMine", "AfterMine"]
    assert "fill()" in report.snapshots[0].text and "fill()" not in report.snapshots[1].text
    statuses = [each.status for each in report.passes]
    assert [status for status, _ in itertools.groupby(statuses)] == ["passed", "failed", "not_run"]


@pytest.mark.parametrize(
    "edits",
    [
        ("%one)", "%ghost)"),
        ("reduce(%x)", "reduce(%y)"),
        ("%y: float32[n, 1] = add(%sum, %one)", "%y = and(%sum, %one)"),
    ],
    ids=["undefined", "cycle", "no type can be inferred"],
)
def test_a_graph_that_arrives_broken_blames_the_input(edits):
    report = tilegate.check(edited(GRAPH, *edits), [X]).report
    assert (report.verdict, report.blame.pass_) == ("failed", "input")


def test_order_types_and_globals_are_repaired_without_blame():
    twice = "func @twice(%a: float32[20, 8]) {\n%b = add(%a, %a)\nreturn %b\n}"
    result = tilegate.check(graph("%z = neg(%y)\n%y = call(%twice, %x)\nreturn %z", "%x: float32[20, 8]", twice), [X])
    assert result.report.verdict == "passed", result.report.summary
    assert row(result.report, "resolve-globals").changed and row(result.report, "normalize").changed
    np.testing.assert_array_equal(result.outputs[0]["z"], -2 * X["x"])


@pytest.mark.parametrize("check_before", [True, False])
def test_an_unchecked_pass_is_never_reported_as_passed(check_before):
    passes = after("cse", Rewrite(lambda op: [replace(op, attrs={**op.attrs, "junk": 1})]))
    report = tilegate.check(edited(GRAPH), [X], passes=passes, unchecked=["mine"], check_before=check_before).report
    assert row(report, "mine").status == "not_run"
    expected = ("before", "mine", "BeforeFuse") if check_before else ("after", "fuse", "BeforeFuse")
    assert (errors(report)[0].phase, report.blame.pass_, report.snapshots[0].name) == expected


def test_a_pass_that_raises_is_blamed_and_earlier_rows_stay():
    report = tilegate.check(edited(GRAPH), [X], passes=after("cse", Rewrite(lambda op: 1 / 0))).report
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "mine", "pass-finishes")
    assert "ZeroDivisionError" in report.summary and row(report, "cse").status == "passed"


def test_a_pass_that_runs_out_of_memory_is_blamed():
    report = tilegate.check(edited(GRAPH), [X], passes=after("cse", Rewrite(lambda op: np.empty(1 << 60, "u1")))).report
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", "mine", "pass-memory-limit")


def test_a_broken_instrument_is_an_error_and_not_a_verdict_on_the_graph():
    class Broken(Instrument):
        def after_pass(self, step, before, after, context):
            raise RuntimeError("oops")

    report = tilegate.check(edited(GRAPH), [X], instruments=[Broken()]).report
    assert (report.verdict, report.blame) == ("error", None)


def test_running_twice_catches_a_nondeterministic_pass():
    turns = itertools.count()

    def coin(op):
        return [replace(op, operands=op.operands[::-1]) if op.kind == "add" and next(turns) % 2 else op]

    passes = after("cse", Rewrite(coin))
    assert tilegate.check(edited(GRAPH), [X], passes=passes).report.verdict == "passed"
    assert tilegate.check(edited(GRAPH), [X], passes=passes, twice=True).report.blame.rule == "pass-is-deterministic"
    assert tilegate.check(edited(GRAPH), [X], twice=True).report.verdict == "passed"


def test_a_pass_limit_bisects():
    def report(limit):
        return tilegate.check(edited(GRAPH), [X], inject="wrong-constant@fold-constants", pass_limit=limit).report

    short, enough = report(3), report(4)
    assert (short.verdict, enough.verdict) == ("passed", "failed")
    assert "stopped short" in short.summary and row(short, "fold-constants").status == "not_run"


def test_a_missing_prerequisite_is_named():
    steps = tuple(step for step in STANDARD.leaves() if step.name != "assign-memory")
    report = tilegate.check(edited(GRAPH), [X], passes=PassSequence("gap", steps)).report
    assert report.verdict == "rejected" and "generate-moves needs a module that is assigned" in report.summary


@pytest.mark.parametrize("program", [ASSIGNED, MACHINE], ids=["tile", "machine"])
def test_a_hand_written_program_is_taken_up_where_it_stands(program):
    result = tilegate.check(parse_text(program), [X], [{"y": -X["x"]}], target="tiny")
    assert result.report.verdict == "passed", result.report.summary
    assert row(result.report, "tile").status == "not_run" and result.report.runs[0].moved_bytes["DDR->UB"] == 640


@pytest.mark.parametrize(
    ("rule", "edits"),
    [
        ("out-of-bounds", ("min(8, 20 - 8*i)", "8")),
        ("valid-shape-holds", ("valid[min(8, 20 - 8*i), 8] in UB at(256)", "valid[4, 8] in UB at(256)")),
        ("valid-shape-exceeds-tile", ("min(8, 20 - 8*i)", "n", "func @main(", "dim n\nfunc @main(%w: bool[n], ")),
        ("over-capacity", ("in DDR at(0)", "in DDR at(-512)")),
        ("too-many-trips", ("trips=(3,)", "trips=(10000000000,)")),
    ],
)
def test_what_only_a_run_can_see_is_found_by_the_run(rule, edits):
    module = edited(MACHINE, *edits)
    report = tilegate.check(module, target="tiny", dims={"n": 9} if module.dims else {}).report
    assert (report.blame.pass_, report.blame.rule) == ("input", rule)


@pytest.mark.parametrize(("index", "verdict"), [(-5, "passed"), (4, "passed"), (5, "failed"), (-6, "failed")])
def test_an_index_must_be_in_range(index, verdict):
    module = graph("%y = gather(%x, %i) [axis=0]", "%x: float32[5], %i: int64[1]")
    report = tilegate.check(module, [{"x": np.ones(5, np.float32), "i": np.array([index])}]).report
    assert report.verdict == verdict and (verdict == "passed" or report.blame.rule == "index-out-of-range")


@pytest.mark.parametrize(
    ("body", "check_types", "rows", "rule"),
    [
        ("%y = reshape(%x) [shape=(5,)]", True, 5, None),
        ("%y = reshape(%x) [shape=(5,)]", True, 3, "op-cannot-run"),
        ("%y: float32[5] = let(%x)", False, 4, "result-has-its-type"),
    ],
)
def test_sizes_taken_to_be_equal_are_checked_as_the_program_runs(body, check_types, rows, rule):
    module = graph(body, "%x: float32[n]", "dim n")
    report = tilegate.check(module, [{"x": np.ones(rows, np.float32)}], check_types=check_types).report
    assert (report.blame and report.blame.rule) == rule


def test_a_host_op_that_fails_is_reported_and_the_host_can_be_forbidden():
    module = graph('%y: float32[5, 8] = host(%x) [model=uint8((2,), (255, 255)), reason="a test"]  # from "odd"')
    assert tilegate.check(module).report.blame.rule == "host-op-failed"
    blame = tilegate.check(module, forbid_host=True).report.blame
    assert (blame.rule, blame.origin) == ("op-on-npu", ["odd"])
    assert tilegate.check(edited(GRAPH), forbid_host=True).report.verdict == "passed"


def test_a_module_lowered_for_another_target_is_refused():
    report = tilegate.check(replace(parse_text(MACHINE), target="tiny")).report
    assert report.verdict == "rejected" and '"tiny"' in report.summary


def test_a_value_that_a_pass_moves_is_named_with_both_values():
    nudge = Rewrite(lambda op: [with_attrs(op, value=1.001) if op.kind == "fill" else op])
    report = tilegate.check(edited(GRAPH), [X], passes=after("cse", nudge)).report
    mismatch = errors(report)[0].mismatch
    assert (report.blame.pass_, report.blame.rule, report.blame.origin) == ("mine", "values-unchanged", ["bias"])
    assert (mismatch.tensor, mismatch.count, float(mismatch.want)) == ("one", 1, 1.0)
    assert float(mismatch.got) == pytest.approx(1.001)
    tolerant = tilegate.check(edited(GRAPH), [X], passes=after("cse", nudge), pass_tolerance=0.01).report
    assert tolerant.verdict == "passed"


def test_reordered_arithmetic_passes_unless_the_pass_claims_to_be_exact():
    module = graph("%s = add(%x, %b)\n%y = add(%s, %c)", "%x: float32[999], %b: float32[999], %c: float32[999]")

    def reassociate(op):
        if op.result.name == "s":
            return [replace(op, operands=("b", "c"), results=(replace(op.result, name="other"),))]
        return [replace(op, operands=("x", "other"))]

    report = tilegate.check(module, passes=after("cse", Rewrite(reassociate))).report
    assert report.verdict == "passed" and "rounding noise" in row(report, "mine").numerics.method
    assert tilegate.check(module, passes=after("cse", Rewrite(reassociate, exact=True))).report.blame.pass_ == "mine"


def test_a_fault_that_hides_from_a_kernels_first_call_is_still_blamed_on_its_pass():
    kernel = "kernel @k(%a: float32[20, 8]) {\n%b = abs(%a)\nreturn %b\n}"
    body = '%p = call(%x) [callee="k"]\n%m = neg(%p)\n%y = call(%m) [callee="k"]  # from "second"'
    lose_abs = Rewrite(lambda op: [replace(op, kind="identity") if op.kind == "abs" else op], exact=True)
    report = tilegate.check(graph(body, "%x: float32[20, 8]", kernel), [X], passes=after("dce", lose_abs)).report
    assert (report.blame.pass_, report.blame.origin) == ("mine", ["second"])
    assert row(report, "mine").numerics.status == "failed"


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("[a] y = Relu(ghost)", "value-defined"),
        ("[a] y = Relu(y)", "no-cycle"),
        ("y = Neg(x) [a] y = Abs(x)", "single-assignment"),
    ],
)
def test_an_onnx_graph_that_arrives_broken_blames_the_input(body, rule, tmp_path):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) {{ {body} }}'
    )
    (result := tilegate.check(model)).save_reproducer(tmp_path / "bug.zip")
    blame = result.report.blame
    assert (blame.pass_, blame.rule, blame.origin) == ("input", rule, ["a"])
    assert row(result.report, "import").status == "not_run"
    assert tilegate.check(tmp_path / "bug.zip").report.blame == blame


@pytest.mark.parametrize("fault", ["wait-dropped@insert-sync", "offset-off-by-one@allocate"])
def test_a_faulty_machine_program_is_still_run_for_its_outputs(fault):
    results = (tilegate.check(EXAMPLES / "convnet.onnx", target="tiny", inject=fault, seed=seed) for seed in range(20))
    result = next(each for each in results if each.report.blame.rule != "out-of-bounds")  # which stops a run
    assert (result.report.blame.pass_, len(result.outputs)) == (fault.partition("@")[2], 1)
