"""The catalogue of rewrites, each given only an ordinary input set."""

import pytest

from tests.support.pairs import PASS, traced
from tests.support.rewrite_pairs import Rewrite, all_nodes
from tests.support.rewrites import SOUND, UNSOUND


@pytest.mark.parametrize("rewrite", UNSOUND, ids=lambda rewrite: rewrite.name)
def test_an_unsound_rewrite_is_blamed(rewrite, tmp_path):
    report = traced(tmp_path, rewrite)
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", PASS, "values-unchanged")
    assert report.blame.origin[0] in {
        node.name for m in (rewrite.before(), rewrite.after()) for node in all_nodes(m.graph)
    }


@pytest.mark.parametrize("rewrite", SOUND, ids=lambda rewrite: rewrite.name)
def test_a_sound_rewrite_is_compared_and_passes(rewrite, tmp_path):
    report = traced(tmp_path, rewrite)
    assert (report.verdict, report.passes[-1].numerics.status) == ("passed", "passed"), report.summary


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = RandomNormalLike(x)", "y = RandomNormal<shape = [4, 8]>()"),
        ("y = RandomNormalLike<scale = 2.0>(x)", "unit = RandomNormalLike(x) y = Mul(unit, 2.0)"),
        ("y = Bernoulli(x)", "drawn = RandomUniformLike(x) hit = Less(drawn, x) y = Cast<to = 1>(hit)"),
    ],
)
def test_a_draw_may_be_spelled_in_another_way(before, after, tmp_path):
    diff = f"(float[4, 8] x) => (float[4, 8] y) {{\n- {before}\n+ {after}\n}}"
    report = traced(tmp_path, Rewrite("", "", diff))
    assert (report.verdict, report.passes[-1].numerics.status) == ("passed", "passed"), report.summary
