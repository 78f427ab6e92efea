"""The catalogue of rewrites is what it says it is, by ONNX Runtime's account."""

import numpy as np
import onnx
import pytest

from tests.support.onnx_runtime import run_unoptimised
from tests.support.rewrite_pairs import all_nodes
from tests.support.rewrites import SOUND, UNSOUND


def each_of(rewrites):
    return pytest.mark.parametrize("rewrite", rewrites, ids=lambda rewrite: rewrite.name)


def answers(rewrite, inputs):
    return [run_unoptimised(model, inputs)["y"] for model in (rewrite.before(), rewrite.after())]


def differ_beyond_rounding(before, after):
    if before.shape != after.shape or before.dtype.kind != "f":
        return not np.array_equal(before, after)
    return not np.allclose(after, before, rtol=1e-5, atol=1e-6)


def test_no_two_rewrites_share_a_name():
    assert len({rewrite.name for rewrite in UNSOUND + SOUND}) == len(UNSOUND + SOUND)


@each_of(UNSOUND + SOUND)
def test_both_graphs_are_valid_and_have_one_interface(rewrite):
    before, after = rewrite.before(), rewrite.after()

    onnx.checker.check_model(before, full_check=True)
    onnx.checker.check_model(after, full_check=True)
    assert (before.graph.input, before.graph.output) == (after.graph.input, after.graph.output)
    assert before.graph.node != after.graph.node


@each_of(UNSOUND)
def test_an_unsound_rewrite_changes_a_finite_answer_on_its_trigger(rewrite):
    before, after = answers(rewrite, rewrite.trigger())

    assert np.isfinite(before).all()
    assert differ_beyond_rounding(before, after)


@each_of(UNSOUND)
def test_the_node_at_fault_is_in_both_graphs(rewrite):
    for model in (rewrite.before(), rewrite.after()):
        assert rewrite.node in {node.name for node in all_nodes(model.graph)}


@each_of(SOUND)
def test_a_sound_rewrite_keeps_the_answer_on_a_random_input(rewrite):
    before, after = map(np.float64, answers(rewrite, rewrite.sample()))

    assert np.isfinite(before).all()
    np.testing.assert_allclose(after, before, rtol=0, atol=rewrite.tolerance * np.abs(before).max(), strict=True)
