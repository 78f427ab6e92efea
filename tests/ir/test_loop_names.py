"""A module's digest ignores what its loops are called, and not its target."""

import re
from dataclasses import replace

import pytest

from tests.support.chips import model
from tilegate import compile_graph
from tilegate.ir import parse_text, to_text
from tilegate.simulator.functional.semantic_hash import semantic_hash


@pytest.fixture(scope="module")
def module():
    product = model("(float[n, 300] x, float[300, 240] v) => (float[n, 240] y)", "y = MatMul(x, v)")
    return compile_graph(product, target="tiny")


def renamed(module, names):
    text = to_text(module)
    assert all(name in text for name in names)
    return parse_text(re.sub(r"\b(i|trip)_\d+\b", lambda found: names.get(found[0], found[0]), text))


@pytest.mark.parametrize("names", [{"i_0": "row"}, {"i_0": "i_1", "i_1": "i_0"}, {"trip_0": "a", "i_1": "z"}])
def test_the_names_of_loops_change_no_hash(module, names):
    other = renamed(module, names)
    assert to_text(other) != to_text(module)
    assert other.digest == module.digest
    assert list(map(semantic_hash, other.kernels)) == list(map(semantic_hash, module.kernels))


def test_a_name_that_is_still_used_under_its_old_spelling_is_not_captured(module):
    broken = parse_text(to_text(module).replace("i_0", "row", 1))
    assert broken.digest != module.digest


def test_the_target_is_part_of_the_digest(module):
    assert replace(module, target="default").digest != module.digest
