"""Traces of PyPTO's dumps."""

import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.programs import errors
from tests.support.pypto_dumps import L0C, L1, UB, write_dumps

NAMES = ["Before_010_GenerateMoveOp_f", "After_010_GenerateMoveOp_f", "After_020_InferDynShape_f"]


def trace(folder, *arguments, **changes):
    write_dumps(folder, *arguments, **changes)
    return tilegate.trace(folder).report


STAGES = dict(zip(NAMES, range(3), strict=True))


def test_sound_dumps_pass_in_the_order_of_their_passes(tmp_path):
    report = trace(tmp_path, STAGES)
    assert (report.verdict, report.target.name) == ("passed", "ascend-910b"), report.summary
    assert [each.name for each in report.passes] == NAMES
    assert [each.numerics.status for each in report.passes[1:]] == ["passed", "passed"]


@pytest.mark.parametrize(
    ("stage", "part", "index", "changes", "rule", "op"),
    [
        (0, "operations", 0, {"ioperands": [None]}, "operand-present", "VIEW#100"),
        (0, "operations", 1, {"ioperands": [2, 2]}, "operand-count", "CONVERT#101"),
        (0, "operations", 0, {"attr": None}, "attribute-present", "VIEW#100"),
        (0, "operations", 1, {"ioperands": [1]}, "view-has-consumer", "VIEW#100"),
        (0, "operations", 2, {"ioperands": [2]}, "view-consumer-takes-ddr", "VIEW#100"),
        (0, "tensors", 4, {"mem_type": {"asis": UB}}, "convert-changes-tier", "CONVERT#103"),
        (0, "tensors", 2, {"shape": [4, 32]}, "convert-keeps-shape", "CONVERT#101"),
        (1, "operations", 2, {"ioperands": [77]}, "value-defined", "EXP#102"),
        (1, "operations", 2, {"ioperands": [4]}, "no-cycle", "EXP#102"),
        (1, "operations", 2, {"ooperands": [4, 3]}, "single-assignment", "EXP#102"),
        (1, "operations", 1, {"opcode": "CONVERT"}, "no-convert-left", "CONVERT#101"),
        (1, "operations", 1, {"opcode": "VIEW"}, "move-same-memory", "VIEW#101"),
        (1, "tensors", 2, {"mem_type": {"asis": L0C}}, "move-on-path", "COPY_IN#101"),
        (1, "tensors", 2, {"mem_type": {"asis": L1}}, "operand-in-unit-tier", "EXP#102"),
        (1, "tensors", 3, {"mem_range": [196_352, 196_864]}, "within-capacity", "EXP#102"),
        (2, "operations", 1, {"attr": [0, UB, 2, *[0] * 13]}, "copy-has-valid-shape", "COPY_IN#101"),
        (2, "tensors", 3, {"dynvalidshape": []}, "result-has-valid-shape", "EXP#102"),
        (2, "tensors", 3, {"dynvalidshape": [[0, 9], [0, 16]]}, "valid-shape-within-tile", "EXP#102"),
    ],
)
def test_a_broken_dump_trips_its_rule_with_pyptos_own_ids(tmp_path, stage, part, index, changes, rule, op):
    report = trace(tmp_path, STAGES, NAMES[stage], part, index, **changes)
    assert blamed(report) == (NAMES[stage] if stage else "input", rule)
    assert (report.blame.op, report.blame.origin) == (op, [f"softmax.py:{int(op[-3:]) - 90}"])


def test_an_extent_that_cannot_be_read_is_no_fault(tmp_path):
    valid = [[2, 99, 2, [1, "n"], [0, 8]], [1, "m"]]
    assert trace(tmp_path, STAGES, NAMES[2], "tensors", 3, dynvalidshape=valid).verdict == "passed"


def test_values_are_compared_where_every_op_has_a_meaning(tmp_path):
    early = {"Before_002_Fold_f": 0, "After_002_Fold_f": 0}
    assert trace(tmp_path, early).passes[1].numerics.status == "passed"
    report = trace(tmp_path, early, "After_002_Fold_f", "operations", 2, opcode="SQRT")
    assert (blamed(report), report.blame.op) == (("After_002_Fold_f", "values-unchanged"), "SQRT#102")
    assert [each.mismatch.tensor for each in errors(report)] == ["tensor 4 of f", "output 0 of f"]
