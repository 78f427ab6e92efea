"""Plug-ins' own functions, in this process."""

import re
import runpy
from dataclasses import replace

import pytest

import tilegate
from tests.support.plugins import blamed, miscompiling
from tests.support.processes import EXAMPLES, ROOT
from tests.support.programs import errors, row
from tilegate.driver import listings
from tilegate.ir.rewrite import map_graph_ops, map_kernels, map_ops, with_body
from tilegate.pipeline import Instrument
from tilegate.plugins import Plugin, Violation

MLP, ATTENTION = EXAMPLES / "mlp.onnx", EXAMPLES / "attention.onnx"
FIRST_PASS = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]


def with_pass(function, **place):
    plugin = Plugin()
    plugin.ir_pass("mine", **(place or {"after": "cse"}))(function)
    return plugin


def test_the_manuals_first_pass_is_short_and_sound(tmp_path):
    (tmp_path / "first.py").write_text(FIRST_PASS)
    report = tilegate.check(ATTENTION, plugins=[tmp_path / "first.py"]).report
    assert FIRST_PASS.count("\n") < 30
    assert report.verdict == "passed", report.summary
    assert row(report, "sub-as-add").changed and row(report, "sub-as-add").numerics.status == "passed"


def test_the_manuals_mistake_is_caught_and_reduced(tmp_path):
    (path := tmp_path / "first.py").write_text(FIRST_PASS.replace('"neg", b', '"abs", b'))
    report = tilegate.check(ATTENTION, plugins=[path]).report
    # The softmax is rewritten first, but adding the same number to a whole row leaves its result as it was.
    assert (blamed(report), report.blame.origin) == (("sub-as-add", "values-unchanged"), ["/norm"])
    assert tilegate.reduce(ATTENTION, tmp_path / "small.onnx", plugins=[path]).nodes == 1


@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda module: 1 / 0, "pass-finishes"),
        (lambda module: exit(1), "pass-finishes"),
        (lambda module: None, "pass-output-readable"),
        (lambda m: map_graph_ops(m, lambda op: [replace(op, operands=list(op.operands))]), "pass-output-readable"),
        (lambda module: map_graph_ops(module, lambda op: [] if op.kind == "max" else [op]), "value-defined"),
        (lambda module: replace(module, outputs=("other",)), "interface-kept"),
    ],
)
def test_a_broken_pass_is_blamed(function, rule):
    assert blamed(tilegate.check(MLP, plugins=[with_pass(function)]).report) == ("mine", rule)


def test_a_traceback_is_kept_from_the_plugins_own_frames_on():
    [finding] = errors(tilegate.check(MLP, plugins=[with_pass(lambda module: 1 / 0)]).report)
    assert "ZeroDivisionError" in finding.log and "test_python.py" in finding.log and "_call" not in finding.log


def test_a_machine_pass_gets_the_sanitizers():
    def drop_flags(module):
        def change(op):
            return [] if op.kind in ("set", "wait") else [op]

        return map_kernels(module, lambda kernel: with_body(kernel, map_ops(kernel.body, change)))

    report = tilegate.check(MLP, plugins=[with_pass(drop_flags, after="insert-sync")]).report
    assert report.blame.pass_ == "mine" and "race" in report.blame.rule


def test_a_rule_blames_the_pass_that_first_breaks_it():
    plugin = Plugin()

    @plugin.rule("no-copies", "NO_COPIES")
    def no_copies(subject):
        return (Violation(op, "is a copy") for op in subject.ops("copy_in"))

    assert blamed(tilegate.check(MLP, plugins=[plugin]).report) == ("generate-moves", "no-copies")
    assert "no-copies" in [rule["name"] for rule in listings.rules([plugin])]


@pytest.mark.parametrize(("new", "blame"), [("Relu", None), ("Abs", ("theirs", "values-unchanged"))])
def test_an_onnx_pass_runs_before_import(new, blame):
    plugin = Plugin()

    @plugin.onnx_pass("theirs", before="import")
    def theirs(model):
        model.graph.node[1].op_type = new
        return model

    report = tilegate.check(MLP.read_bytes(), plugins=[plugin]).report
    assert blamed(report) == blame, report.summary
    assert [each.name for each in report.passes][:2] == ["input", "theirs"]
    if blame:
        assert report.blame.origin == ["/relu"]
    else:
        assert row(report, "insert-sync").status == "passed"


def test_opt_runs_plugins_too():
    module = tilegate.compile_graph(ATTENTION, until="mine", plugins=[miscompiling()])
    assert "exp" not in [op.kind for op in module.main.ops]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("import nowhere", "ModuleNotFoundError"),
        ("def f(:", "SyntaxError"),
        ("\n1 / 0", "at line 2: ZeroDivisionError"),
        ("from tilegate.plugins import Plugin\n@Plugin().ir_pass\ndef mine(module): ...", "needs a name"),
        ("from tilegate.plugins import Plugin\nPlugin().rule('r', 'R', on='kernels')", "not one of function"),
        ("x = 1", "defines no plug-in"),
        ("from tilegate.plugins import Plugin\np = Plugin()\np.ir_pass('cse')(print)", "one of that name already"),
        ("from tilegate.plugins import Plugin\np = Plugin()\np.ir_pass('x', after='fues')(print)", "Did you mean fuse"),
    ],
)
def test_a_bad_plugin_is_rejected_with_the_cause(tmp_path, text, words):
    (tmp_path / "bad.py").write_text(text)
    report = tilegate.check(MLP, plugins=[tmp_path / "bad.py"]).report
    assert report.verdict == "rejected" and words in report.summary


def test_a_plugin_changes_nothing_until_it_is_named(tmp_path):
    (tmp_path / "first.py").write_text(FIRST_PASS)
    runpy.run_path(str(tmp_path / "first.py"))
    assert "sub-as-add" not in [step["name"] for step in listings.passes()]


def in_its_functions(module):
    module.functions.update(map_graph_ops(module, lambda op: [replace(op, origin=())]).functions)


def in_its_attributes(module):
    next(op for op in module.main.ops if op.attrs).attrs.clear()


def in_its_weights(module):
    next(op for op in module.main.ops if op.kind == "const").attrs["value"].array[...] = 0


@pytest.mark.parametrize("change", [in_its_functions, in_its_attributes, in_its_weights])
def test_a_pass_that_changes_its_input_in_place_is_blamed(change):
    result = tilegate.check(MLP, plugins=[with_pass(lambda module: change(module) or module)])
    assert result.report.blame.pass_ == "mine"
    assert tilegate.check(result.modules["BeforeMine"], pass_limit=0).report.verdict == "passed"


def test_a_rule_or_an_instrument_that_raises_blames_no_pass():
    with_rule, with_instrument = Plugin(), Plugin()
    with_rule.rule("mine", "MINE")(lambda subject: 1 / 0)
    with_instrument.instrument(type("Mine", (Instrument,), {"after_pass": lambda self: None}))
    for plugin, words in ((with_rule, "rule mine raised ZeroDivisionError at line"), (with_instrument, "Mine raised")):
        report = tilegate.check(MLP, plugins=[plugin]).report
        assert (report.verdict, report.blame) == ("error", None) and words in report.summary


def test_what_was_brought_and_never_ran_is_noted():
    plugin = with_pass(print, requires="normalized")
    plugin.rule("late", "LATE", after="fues")(print)
    plugin.rule("never", "NEVER", since="fuse")(print)
    notes = tilegate.check(MLP, plugins=[plugin], pass_limit=0).report.notes
    assert [note.split()[2] for note in notes] == ["mine", "late", "never"]


def test_a_file_can_import_its_neighbours(tmp_path):
    (tmp_path / "a_plugins_neighbour.py").write_text(FIRST_PASS)
    (tmp_path / "first.py").write_text("from a_plugins_neighbour import plugin")
    assert "sub-as-add" in [step["name"] for step in listings.passes([tmp_path / "first.py"])]
