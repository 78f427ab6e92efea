"""One engine judges every pass alike, whether it is ours, a plug-in's, a command or another compiler's."""

import json
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES
from tests.support.programs import graph, row
from tests.support.pypto_dumps import write_dumps
from tilegate import ir
from tilegate.checks.registry import RULES
from tilegate.ir.rewrite import map_graph_ops, with_attrs
from tilegate.passes import STANDARD
from tilegate.pipeline import Halt, Instrument, Pass, PassSequence, Snapshots, Timing
from tilegate.plugins import Plugin
from tilegate.simulator import Interpreter

MLP = EXAMPLES / "mlp.onnx"


def dense():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[4, 8] x) => (float[4, 8] y) { y = MatMul(x, w) }'
    )
    weights = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def scaling_onnx(factor):
    plugin = Plugin()

    @plugin.onnx_pass("mine", before="import")
    def mine(model):
        [weight] = model.graph.initializer
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * np.float32(factor), "w"))
        return model

    return plugin


def scaling_ir(factor):
    plugin = Plugin()

    def scale(op):
        if op.kind != "const":
            return [op]
        return [with_attrs(op, value=ir.Constant(op.attrs["value"].array * np.float32(factor)))]

    plugin.ir_pass("mine", after="normalize")(lambda module: map_graph_ops(module, scale))
    return plugin


@pytest.mark.parametrize("scaling", [scaling_onnx, scaling_ir])
@pytest.mark.parametrize(
    ("factor", "options", "blame"),
    [
        (1.00001, {"pass_tolerance": 0}, ("mine", "values-unchanged")),
        (1.01, {"tolerance": 0.05}, None),
        (1.01, {}, ("mine", "values-unchanged")),
    ],
)
def test_a_tolerance_means_the_same_for_a_pass_on_onnx_and_one_on_ir(scaling, factor, options, blame):
    report = tilegate.check(dense(), plugins=[scaling(factor)], **options).report
    assert (report.verdict, blamed(report)) == ("failed" if blame else "passed", blame), report.summary
    assert row(report, "mine").changed


def has_a_typo(*arguments, **keywords):
    raise AttributeError("a typo of ours")


def assert_is_our_error(report):
    assert (report.verdict, report.blame) == ("error", None), report.summary
    assert "AttributeError: a typo of ours" in report.summary
    assert "failed" not in [each.status for each in report.passes]


@pytest.mark.parametrize("check_types", [True, False])
@pytest.mark.parametrize("stage", ["normalized", "tiled", "synchronized"])
def test_an_exception_in_the_simulator_is_an_error_and_blames_no_pass(monkeypatch, stage, check_types):
    start = Interpreter.__init__

    def starting(self, module, *arguments, **keywords):
        (has_a_typo if module.has(stage) else start)(self, module, *arguments, **keywords)

    monkeypatch.setattr(Interpreter, "__init__", starting)
    assert_is_our_error(tilegate.check(MLP, check_types=check_types).report)


@pytest.mark.parametrize("check_types", [True, False])
@pytest.mark.parametrize("rule", ["value-defined", "move-on-path"])
def test_an_exception_in_a_built_in_rule_is_an_error_and_blames_no_pass(monkeypatch, rule, check_types):
    monkeypatch.setitem(RULES, rule, replace(RULES[rule], check=has_a_typo))
    assert_is_our_error(tilegate.check(MLP, check_types=check_types).report)


@pytest.mark.parametrize("types", ["", ": float32[3]"], ids=["untyped", "typed"])
def test_an_output_keeps_its_name_when_a_graph_with_no_list_of_outputs_is_simplified_away(tmp_path, types):
    document = json.loads(ir.to_json(graph(f"%t{types} = neg(%x)\n%y{types} = neg(%t)", "%x: float32[3]")))
    document.pop("outputs", None)
    (tmp_path / "graph.json").write_text(json.dumps(document))
    x = np.float32([1, -2, 3])

    result = tilegate.check(tmp_path / "graph.json", [{"x": x}], [{"y": x}])

    assert result.report.verdict == "passed", result.report.summary
    assert row(result.report, "simplify").changed
    np.testing.assert_equal(result.outputs, [{"y": x}])
    assert tilegate.compile_graph(tmp_path / "graph.json").output_names == ("y",)


def test_snapshots_with_no_list_of_outputs_may_return_other_values(tmp_path):
    ir.save(graph("%t = neg(%x)\n%y = neg(%t)"), tmp_path / "0.json")
    ir.save(graph("%z = identity(%x)"), tmp_path / "1.json")
    report = tilegate.trace(tmp_path).report
    assert (report.verdict, report.passes[1].numerics.status) == ("passed", "passed"), report.summary


def sub_as_add(module):
    """Rewrite `a - b` as `a + -b`, and leave the new value's type to be inferred."""

    def change(op):
        if op.kind != "sub":
            return [op]
        negated = ir.Value(f"{op.result.name}_negated", ir.UNTYPED)
        first, second = op.operands
        return [
            replace(op, kind="neg", operands=(second,), results=(negated,)),
            replace(op, kind="add", operands=(first, negated.name)),
        ]

    return map_graph_ops(module, change)


@dataclass
class OwnPass(Pass):
    function: object
    name: str = "mine"

    def run(self, module, context):
        return self.function(module)


def as_plugin(function):
    plugin = Plugin()
    plugin.ir_pass("mine", after="cse")(function)
    return {"plugins": [plugin]}


def as_passes(function):
    steps = list(STANDARD.leaves())
    steps.insert([step.name for step in steps].index("cse") + 1, OwnPass(function))
    return {"passes": PassSequence("custom", tuple(steps))}


def clears_attributes(module):
    next(op for op in module.main.ops if op.attrs).attrs.clear()
    return module


@pytest.mark.parametrize("given", [as_plugin, as_passes])
@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (sub_as_add, None),
        (lambda module: None, "pass-output-readable"),
        (lambda module: exit(1), "pass-finishes"),
        (clears_attributes, "pass-output-readable"),
        (lambda module: replace(module, outputs=("other",)), "interface-kept"),
    ],
    ids=["leaves out types", "returns nothing", "exits", "changes its input", "renames an output"],
)
def test_a_function_gets_the_same_verdict_as_a_plugin_and_in_passes(given, function, rule):
    report = tilegate.check(EXAMPLES / "attention.onnx", **given(function)).report
    assert (report.verdict, blamed(report)) == (("failed", ("mine", rule)) if rule else ("passed", None))


def test_an_onnx_pass_with_no_place_runs_before_import():
    plugin = Plugin()

    @plugin.onnx_pass("mine")
    def mine(model):
        model.graph.node[1].op_type = "Abs"
        return model

    assert blamed(tilegate.check(MLP, plugins=[plugin]).report) == ("mine", "values-unchanged")


def with_our_pipeline(folder, **options):
    return tilegate.check(dense(), **options)


def with_an_ir_plugin(folder, **options):
    return tilegate.check(dense(), plugins=[scaling_ir(1), *options.pop("plugins", ())], **options)


def with_an_onnx_plugin(folder, **options):
    return tilegate.check(dense(), plugins=[scaling_onnx(1), *options.pop("plugins", ())], **options)


def with_a_json_command(folder, **options):
    (folder / "p.toml").write_text('insert = [{pass = "mine", after = "cse"}]\ncommands.mine.run = ["cat"]')
    return tilegate.check(dense(), pipeline=folder / "p.toml", **options)


def with_an_onnx_command(folder, **options):
    text = 'insert = [{pass = "mine", before = "import"}]\ncommands.mine = {run = ["cat"], format = "onnx"}'
    (folder / "p.toml").write_text(text)
    return tilegate.check(dense(), pipeline=folder / "p.toml", **options)


def with_an_onnx_trace(folder, **options):
    for name in ("first", "second", "third"):
        onnx.save(dense(), folder / f"{name}.onnx")
    return tilegate.trace(folder, **options)


def with_a_json_trace(folder, **options):
    for name in ("first", "second", "third"):
        ir.save(graph("%y = neg(%x)"), folder / f"{name}.json")
    return tilegate.trace(folder, **options)


def with_pypto_dumps(folder, **options):
    write_dumps(folder, {"Before_002_Fold_f": 0, "After_002_Fold_f": 0, "After_003_Merge_f": 0})
    return tilegate.trace(folder, **options)


every_source_of_passes = pytest.mark.parametrize(
    "run",
    [
        with_our_pipeline,
        with_an_ir_plugin,
        with_an_onnx_plugin,
        with_a_json_command,
        with_an_onnx_command,
        with_an_onnx_trace,
        with_a_json_trace,
        with_pypto_dumps,
    ],
)


class Log(Instrument):
    def __init__(self):
        self.events = []

    def before_pipeline(self, module, context):
        self.events.append("begin")

    def after_pipeline(self, module, context):
        self.events.append("end")

    def should_run(self, step, module, context):
        self.events.append(("asked", step.name))
        return True

    def before_pass(self, step, module, context):
        self.events.append(("before", step.name))

    def after_pass(self, step, before, after, context):
        self.events.append(("after", step.name))


@every_source_of_passes
def test_the_same_hooks_fire_for_every_row(tmp_path, run):
    given, installed, plugin = Log(), Log(), Plugin()
    plugin.instrument(lambda: installed)

    report = run(tmp_path, instruments=[given], plugins=[plugin]).report

    assert report.verdict == "passed", report.summary
    hooks = [(hook, each.name) for each in report.passes for hook in ("asked", "before", "after")]
    assert [event for event in given.events if event not in ("begin", "end")] == hooks
    assert (given.events[0], given.events[-1]) == ("begin", "end")
    assert given.events.count("begin") == given.events.count("end")
    assert installed.events == given.events


@every_source_of_passes
def test_every_row_is_timed_and_has_its_text_written(tmp_path, run):
    (folder := tmp_path / "given").mkdir()
    timing = Timing()

    report = run(folder, instruments=[Snapshots(tmp_path / "texts"), timing]).report

    assert list(timing.passes) == [each.name for each in report.passes]
    texts = [path.read_text() for path in (tmp_path / "texts").iterdir()]
    assert len(texts) == len(report.passes) and all("%" in text for text in texts)


@every_source_of_passes
def test_an_instrument_can_halt_any_source_of_passes(tmp_path, run):
    class Halting(Log):
        def before_pass(self, step, module, context):
            if any(event[0] == "after" for event in self.events):
                raise Halt

    report = run(tmp_path, instruments=[Halting()]).report
    assert report.verdict == "passed", report.summary
    assert {each.status for each in report.passes[1:]} == {"not_run"}
