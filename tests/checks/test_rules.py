"""Each rule that reads the IR: a small program that trips it, and a near miss that does not."""

from dataclasses import replace

import pytest

from tests.support.programs import ASSIGNED, FUSED, GRAPH, MACHINE, TILE, edited
from tilegate import compile_graph
from tilegate.checks.registry import RULES
from tilegate.checks.verifier import Verifier
from tilegate.ir import parse_text, to_text
from tilegate.pipeline import Context
from tilegate.targets import builtin

ADD = '%y: float32[n, 1] = add(%sum, %one)  # from "plus"'
ONE = '%one: float32[] = fill() [dtype="float32", shape=(), value=1.0]  # from "bias"'
CALL = '%y: float32[20, 8] = call(%x) [callee="k"]'
LET = '%f: function[] = let() [callee="k"]\n'
NEG = "%u: float32[8, 8] in UB = neg(%t)"
VIEW = "view(%a) [offset=(0, 0), axes=(0, 1), steps=(1, 1), shape=(8, 8)]"
BRANCH = """%c: bool[] = fill() [dtype="bool", shape=(), value=True]
%z: float32[n, 1] = if(%c) {
%inner: float32[n, 1] = neg(%sum)
yield %inner
} {
yield %sum
}
"""
CARRY = f"""%s: {TILE} at(512) = neg(%t) [pipe="V"]
%r: {TILE} at(512) = for(%s) [vars=("j",), trips=(2,)] (%p: {TILE} at(512)) {{
%q: {TILE} at(512) = add(%p, %t) [pipe="V"]
yield %q
}}
%u:"""
LOOP = """%y: float32[20, 8] = loop(%x) [var="t", trips=2] (%p: float32[20, 8]) {
%q: float32[20, 8] = call(%p) [callee="k"]
yield %q
}"""
SPARE = (
    '%spare: float32[8, 8] valid[9, 8] in UB at(512) = fill() [dtype="float32", shape=(8, 8), value=0.0, pipe="V"]\n'
)
FILL = '%b: float32[8, 8] in UB = fill() [dtype="float32", shape=(8, 8), value=0.0]\n'
SHARED = """
module [properties=("inlined",), target="edge-int8"]
func @main(%x: int8[64]) {
  %a: int8[64] in SRAM = call(%x) [callee="enter"]
  %b: int8[64] in SRAM = call(%a) [callee="stay", in_place=0]
  %y: int8[64] = call(%b, %b) [callee="leave"]
  return %y
}
kernel @enter(%p: int8[64]) {
  %q: int8[64] in SRAM = neg(%p)
  return %q
}
kernel @stay(%p: int8[64] in SRAM) {
  %q: int8[64] in SRAM = abs(%p)
  return %q
}
kernel @leave(%p: int8[64] in SRAM, %r: int8[64] in SRAM) {
  %q: int8[64] = add(%p, %r)
  return %q
}
"""
LAID_OUT = to_text(compile_graph(parse_text(SHARED), until="allocate", target="edge-int8"))
SRAM = builtin("edge-int8").bases["SRAM"]
INTEGERS = 'module [target="edge-int8"]\nfunc @main(%x: int8[4]) {\n%y: int8[4] = neg(%x)\nreturn %y\n}'

# rule: (program, edits that trip it, edits that only come near)
CASES = {
    "unit-has-op": (SHARED, ("int8[", "float32["), ("int8[", "int32[")),
    "lacking-op-is-the-hosts": (INTEGERS, ("int8[", "float32["), ("int8[", "float32[", "(%x)", '(%x) [host="floats"]')),
    "overwritten-operand-is-dead": (SHARED, ("(%b, %b)", "(%b, %a)"), ("(%b, %b)", "(%b, %a)", ", in_place=0", "")),
    "tensor-is-where-expected": (SHARED, ("%r: int8[64] in SRAM", "%r: int8[64]"), ()),
    "tensor-within-its-memory": (
        LAID_OUT,
        (f"SRAM at({SRAM})", f"SRAM at({SRAM + 262_144 - 48})"),
        (f"SRAM at({SRAM})", f"SRAM at({SRAM + 262_144 - 64})"),
    ),
    "entry-is-callable": (GRAPH, ("@main", "@other"), ("dim n", 'module [entry="other"]\ndim n', "@main", "@other")),
    "known-op": (GRAPH, ("= add(", "= convert("), ("= add(", "= max(")),
    "operand-present": (ASSIGNED, ("convert(%v)", 'convert(%"")'), ("%v", '%" "')),
    "operand-count": (ASSIGNED, ("convert(%v)", "convert(%v, %v)"), ("neg(%t)", "add(%t, %t)")),
    "attribute-present": (ASSIGNED, ("view(%a) [offset=(8*i, 0), ", "view(%a) ["), (", extent=(20 - 8*i, 8)", "")),
    "attribute-valid": (GRAPH, ('combine="add"', 'combine="sum"'), ('combine="add"', 'combine="mul"')),
    "known-callee": (FUSED, ('callee="k"', 'callee="j"'), ('callee="k"', 'callee="j"', "@k", "@j")),
    "no-recursion": (FUSED, ('callee="k"', 'callee="main"'), (CALL, LET + CALL)),
    "value-defined": (GRAPH, ("add(%sum, %one)", "add(%sum, %ghost)"), ("add(%sum, %one)", "add(%sum, %sum)")),
    "global-resolved": (
        FUSED,
        ('call(%x) [callee="k"]', "call(%k, %x)"),
        (CALL, LET + "%y: float32[20, 8] = call(%f, %x)"),
    ),
    "no-cycle": (GRAPH, ("reduce(%x)", "reduce(%y)"), ("add(%sum, %one)", "add(%sum, %sum)")),
    "defined-before-use": (GRAPH, (ONE, "", ADD, f"{ADD}\n{ONE}"), (ONE, "", ADD, f"{ONE}\n{ADD}")),
    "used-in-scope": (GRAPH, (ADD, BRANCH + ADD, "add(%sum", "add(%inner"), (ADD, BRANCH + ADD, "add(%sum", "add(%z")),
    "single-assignment": (
        ASSIGNED,
        (NEG, f"{NEG}\n{NEG}"),
        (
            "  }\n  return %out",
            "%out: float32[20, 8] in DDR = assemble(%w) [offset=(0, 0), axes=(0, 1), steps=(1, 1)]\n}\nreturn %out",
        ),
    ),
    "size-defined": (ASSIGNED, ("20 - 8*i", "20 - 8*j"), ('("i",)', '("j",)', "8*i", "8*j")),
    "module-sizes-defined": (GRAPH, ("dim n", "dim n\nguard m <= 4"), ("dim n", "dim n\nguard n <= 4")),
    "result-typed": (GRAPH, ("%y: float32[n, 1] =", "%y ="), ()),
    "type-possible": (GRAPH, ("float32[n, 8]", "float32[n, -8]"), ("float32[n, 8]", "float32[n, 0]")),
    "result-type": (GRAPH, ("float32", "float16"), ("float32", "float16", 'combine="add"', 'combine="max"')),
    "constants-folded": (
        GRAPH,
        (ADD, "%two: float32[] = add(%one, %one)\n" + ADD),
        ("value=1.0", "value=n", ADD, "%two: float32[] = add(%one, %one)\n" + ADD),
    ),
    "no-idle-op": (
        GRAPH,
        (ADD, "%y: float32[n, 1] = reshape(%sum) [shape=(n, 1)]"),
        (ADD, "%y: float32[n] = reshape(%sum) [shape=(n,)]"),
    ),
    "no-twin-ops": (
        GRAPH,
        (ADD, "%w: float32[n, 1] = add(%sum, %one)\n" + ADD),
        (ADD, "%w: float32[n, 1] = sub(%sum, %one)\n" + ADD),
    ),
    "compute-in-kernels": (
        FUSED,
        ('call(%x) [callee="k"]', "neg(%x)"),
        ('call(%x) [callee="k"]', "reshape(%x) [shape=(20, 8)]"),
    ),
    "kernel-is-flat": (FUSED, ("neg(%a)", "let(%a)"), ("neg(%a)", "identity(%a)")),
    "call-is-direct": (
        FUSED,
        ('"fused"', '"direct"', CALL, LET + "%g: function[] = let(%f)\n%y: float32[20, 8] = call(%g, %x)"),
        (
            '"fused"',
            '"direct"',
            "@main(",
            "@main(%p: function[], ",
            CALL,
            "%g: function[] = let(%p)\n%y: float32[20, 8] = call(%g, %x)",
        ),
    ),
    "no-unused-let": (FUSED, (CALL, LET + CALL), (CALL, LET + "%y: float32[20, 8] = call(%f, %x)")),
    "only-kernel-calls": (FUSED, ('"fused"', '"inlined"', CALL, LET + CALL), ('"fused"', '"inlined"')),
    "yield-has-own-buffer": (
        FUSED,
        ('"fused"', '"carried"', CALL, LOOP, "yield %q", "yield %p"),
        ('"fused"', '"carried"', CALL, LOOP),
    ),
    "plan-is-possible": (
        FUSED,
        ('"fused"', '"planned"', "(%a: float32[20, 8])", "(%a: float32[20, 8]) [plan=(((0, 8), (), (), ()),)]"),
        ('"fused"', '"planned"', "(%a: float32[20, 8])", "(%a: float32[20, 8]) [plan=(((1, 8), (), (), ()),)]"),
    ),
    "tile-is-static": (ASSIGNED, ("[8, 8]", "[8 - i, 8]", "shape=(8, 8)", "shape=(8 - i, 8)"), ("20 - 8*i", "8 - i")),
    "output-is-stored": (ASSIGNED, ("return %out", "return %a"), ("%out", "%result")),
    "buffer-is-written": (
        ASSIGNED,
        (NEG, FILL + NEG, "neg(%t)", "add(%t, %b)", "fill()", "buffer()", ", value=0.0", ""),
        (NEG, FILL + NEG, "neg(%t)", "add(%t, %b)"),
    ),
    "value-has-tier": (ASSIGNED, ("in UB", "in SRAM"), ()),
    "view-has-consumer": (
        ASSIGNED,
        (NEG, f"%e: float32[8, 8] in DDR = {VIEW}\n{NEG}"),
        (NEG, f"%e: float32[8, 8] in DDR = {VIEW}\n%f: float32[64] in DDR = reshape(%e) [shape=(64,)]\n{NEG}"),
    ),
    "view-consumer-takes-ddr": (ASSIGNED, ("neg(%t)", "neg(%v)"), ("assemble(%w)", "assemble(%v)")),
    "convert-changes-tier": (
        ASSIGNED,
        (NEG, f"%e: float32[8, 8] in UB = convert(%t)\n{NEG}"),
        (NEG, f"%e: float32[8, 8] in L1 = convert(%t)\n{NEG}"),
    ),
    "convert-keeps-shape": (ASSIGNED, ("%w: float32[8, 8]", "%w: float32[4, 16]"), ()),
    "no-convert-left": (MACHINE, ('neg(%t) [pipe="V"]', "duplicate(%t)"), ("neg(%t)", "identity(%t)")),
    "move-same-memory": (
        ASSIGNED,
        (NEG, f"%e: float32[64] in L1 = reshape(%t) [shape=(64,)]\n{NEG}"),
        ("assemble(%w)", "assemble(%u)"),
    ),
    "operand-in-unit-tier": (MACHINE, ("in UB at(0)", "in L1 at(0)"), ()),
    "move-on-path": (
        MACHINE,
        ('neg(%t) [pipe="V"]', 'copy(%t) [pipe="V"]'),
        ("%u:", f'%l: {TILE.replace("UB", "L1")} at(0) = copy(%t) [pipe="MTE3"]\n%u:'),
    ),
    "instruction-on-its-pipe": (MACHINE, ('pipe="MTE3"', 'pipe="MTE2"'), ()),
    "copy-has-valid-shape": (MACHINE, ("valid=(min(8, 20 - 8*i), 8), ", ""), ("min(8, 20 - 8*i)", "4")),
    "result-has-valid-shape": (MACHINE, ("valid[20, 8]", "valid[160]"), ()),
    "valid-shape-within-tile": (
        MACHINE,
        ("min(8, 20 - 8*i)", "9 - i"),
        ("min(8, 20 - 8*i)", "8 - i", "%u:", SPARE + "%u:"),
    ),
    "work-is-shared-soundly": (MACHINE, (", spread=True", ""), (", spread=True", "", "cores=2", "cores=1")),
    "rotation-has-counter": (
        MACHINE,
        ("in UB at(256)", "in UB slots(2) at(256)"),
        ("in UB at(256)", "in UB slots(2) at(256 + 256*(c % 2))", "spread=True", 'spread=True, counter="c"'),
    ),
    "value-has-address": (MACHINE, (" at(256)", ""), ("at(256)", "at(512)")),
    "carried-in-place": (MACHINE, ("%u:", CARRY, f"%q: {TILE} at(512)", f"%q: {TILE} at(768)"), ("%u:", CARRY)),
    "within-capacity": (MACHINE, ("at(256)", "at(7968)"), ("at(256)", "at(7936)")),
    "address-aligned": (MACHINE, ("at(256)", "at(272)"), ("at(256)", "at(288)")),
    "live-tiles-apart": (MACHINE, ("at(256)", "at(224)"), ("%u:", f'%dead: {TILE} at(256) = abs(%t) [pipe="V"]\n%u:')),
    "flag-exists": (MACHINE, ("id=0", "id=8"), ("id=0", "id=7")),
}


def findings(module, after=None, **options):
    return Verifier(Context(builtin(module.target or "tiny")), **options).findings(module, after)


def test_every_rule_that_reads_the_ir_has_a_case():
    assert set(CASES) == {name for name, rule in RULES.items() if rule.check}


@pytest.mark.parametrize("name", CASES)
def test_a_rule_is_tripped(name):
    program, trip, _ = CASES[name]
    assert name in [finding.rule for finding in findings(edited(program, *trip), RULES[name].after)]


@pytest.mark.parametrize("name", CASES)
def test_a_near_miss_breaks_no_rule(name):
    program, _, near = CASES[name]
    assert findings(edited(program, *near), RULES[name].after) == []


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("operand-present", "OP_NULL_POINTER"),
        ("attribute-present", "OP_NULL_POINTER"),
        ("operand-count", "OP_INVALID_OPERAND_COUNT"),
        ("view-has-consumer", "OP_PRODUCER_CONSUMER"),
        ("view-consumer-takes-ddr", "OP_PRODUCER_CONSUMER"),
        ("convert-changes-tier", "TENSOR_INVALID_MEMORY_TYPE"),
        ("convert-keeps-shape", "TENSOR_SHAPE_MISMATCH"),
    ],
)
def test_the_move_checker_leads_with_its_own_code(name, code):
    program, trip, _ = CASES[name]
    assert findings(edited(program, *trip))[0].code == code


def test_all_findings_are_reported_with_their_ops_and_nodes():
    found = findings(edited(GRAPH, "reduce(%x)", "reduce(%p)", "%one)", "%q)"))
    assert [(each.op, each.origin) for each in found] == [("reduce#1", ["total"]), ("add#2", ["plus"])]


def test_a_finding_in_a_kernel_names_the_node_of_its_call():
    (found,) = findings(edited(MACHINE, "at(256)", "at(272)"))
    assert (found.function, found.op, found.origin) == ("k", "neg#4", ["node"])


def test_a_symbolic_extent_is_bounded_only_where_ranges_decide_it():
    def with_extent(guard):
        return edited(MACHINE, "min(8, 20 - 8*i)", "n", "func @main", f"dim n\n{guard}\nfunc @main")

    assert findings(with_extent("")) == findings(with_extent("guard n <= 20")) == []
    assert {each.rule for each in findings(with_extent("guard 9 <= n"))} == {"valid-shape-within-tile"}


def test_a_view_may_change_tier_only_until_moves_are_generated():
    assert findings(edited(ASSIGNED, "in DDR = view", "in UB = view", "convert(%v)", "abs(%v)")) == []
    left = edited(MACHINE, "copy_in(%a)", "view(%a)", ', pipe="MTE2"]', "]")
    assert [each.rule for each in findings(left)] == ["move-same-memory"]


def test_types_can_be_left_unchecked():
    module = edited(GRAPH, "%y: float32[n, 1]", "%y: int8[3]")
    assert findings(module) and not findings(module, check_types=False)


def test_a_rule_that_cannot_judge_says_so():
    module = edited(MACHINE, "trips=(3,)", "trips=(3, 3)")
    assert "rule-can-judge" in [each.rule for each in findings(module, check_types=False)]


def test_a_function_is_judged_again_when_its_callee_changes_its_signature():
    verifier, sound = Verifier(Context(builtin("tiny"))), edited(FUSED)
    assert verifier.findings(sound) == []
    other = edited(FUSED, "[20, 8]", "[21, 8]").functions["k"]
    changed = replace(sound, functions={**sound.functions, "k": other})
    assert [(each.rule, each.function) for each in verifier.findings(changed)] == [("result-type", "main")]


def test_a_kernel_that_a_pass_left_alone_is_judged_again_once_its_moves_should_be_copies():
    moved = edited(MACHINE, "copy_in(%a)", "view(%a)", ', pipe="MTE2"]', "]")
    verifier = Verifier(Context(builtin(moved.target or "tiny")))
    assert verifier.findings(replace(moved, properties=("assigned",))) == []
    assert [each.rule for each in verifier.findings(moved)] == ["move-same-memory"]
