"""The catalogue of rewrites, each given only an ordinary input set."""

import pytest

from tests.support.pairs import PASS, traced
from tests.support.rewrite_pairs import Rewrite, all_nodes
from tests.support.rewrites import SOUND, UNSOUND

# These change a shape or a loop's trips, and no op's values. The first node that computes with that is named.
FIRST_READERS = {
    "squeeze-loses-its-axes": "/top",
    "height-for-width": "/count",
    "loop-always-runs-once": "/next",
    "loop-trips-frozen": "/next",
}


@pytest.mark.parametrize("rewrite", UNSOUND, ids=lambda rewrite: rewrite.name)
def test_an_unsound_rewrite_is_blamed(rewrite, tmp_path):
    report = traced(tmp_path, rewrite)
    assert (report.verdict, report.blame.pass_, report.blame.rule) == ("failed", PASS, "values-unchanged")
    kept = list(all_nodes(rewrite.after().graph))
    touched = {node.name for node in all_nodes(rewrite.before().graph) if node not in kept}
    assert report.blame.origin[0] in {FIRST_READERS.get(rewrite.name, rewrite.node), *touched}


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
