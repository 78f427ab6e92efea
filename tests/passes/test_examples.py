"""Each pass does what its files in `examples/` show. `tests/support/pass_examples.py` says how to add a case."""

from dataclasses import replace

import numpy as np
import pytest

import tilegate
from tests.support.pass_examples import EXAMPLES, FOLDER, IMPORT, PASSES
from tilegate.ir import to_text

DYNAMIC_SIZE = 21  # several tiles of 8 rows, and a tail
IR_EXAMPLES = [example for example in EXAMPLES if example.pass_name != IMPORT]


def test_every_pass_has_an_example_that_it_changes():
    assert {example.pass_name for example in EXAMPLES if not example.is_no_op} == {IMPORT, *PASSES}


def test_every_file_belongs_to_a_pair():
    paired = {path for example in EXAMPLES for path in (example.before_file, example.after_file)}
    assert set(FOLDER.glob("*/*")) == paired


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_the_pass_turns_before_into_after(example):
    assert example.run_pass() == example.after_file.read_text(encoding="utf-8"), "if intended: make pass-examples"


@pytest.mark.parametrize("example", IR_EXAMPLES, ids=str)
def test_the_functions_change_unless_the_case_is_named_unchanged(example):
    before = example.before()
    with_new_functions = replace(before, functions=example.after().functions)
    assert (to_text(with_new_functions) == to_text(before)) == example.is_no_op


def checked_outputs(graph, example):
    dims = {dim.label: DYNAMIC_SIZE for dim in example.after().dims}
    result = tilegate.check(graph, target=example.target, opt_level=example.opt_level, dims=dims)
    assert result.report.verdict == "passed", result.report.summary
    return [value for outputs in result.outputs for value in outputs.values()]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_before_and_after_meet_the_rules_and_give_the_same_values(example):
    before = checked_outputs(example.before(), example)
    after = checked_outputs(example.after(), example)
    assert before
    for want, got in zip(before, after, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
