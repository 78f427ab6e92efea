"""Which random numbers two graphs share."""

import numpy as np
import pytest

from tests.frontends.graphs import model, results

X = np.ones((4, 8), np.float32)
NOISE = """<domain: "local", opset_import: ["": 21]>
Noise <s> (v) => (w) { w = RandomNormalLike<scale: float = @s>(v) }"""
TWO = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"


def drawn(body, opset=21):
    return results(model(f"(float[4,8] x) => (float[] y) {{ {body} }}", opset, NOISE), x=X)["y"]


@pytest.mark.parametrize(
    "body",
    [
        "[one] p = RandomNormalLike(x)  [other] q = RandomNormalLike(x)  y = Sub(p, q)",
        "n = Neg(x)  a = RandomNormalLike(n)  b = RandomNormalLike(x)  y = Sub(a, b)",
        "b = RandomNormalLike(x)  a = RandomNormalLike(x)  y = Sub(a, b)",
        f"dead = RandomNormalLike(x)  {TWO}",
        f"u = RandomUniformLike(x)  {TWO.replace('(x)', '(u)')}",
        "a = RandomNormalLike<mean=0.0>(x)  b = RandomNormalLike(x)  y = Sub(a, b)",
        "a = local.Noise<s=1.0>(x)  b = local.Noise<s=1.0>(x)  y = Sub(a, b)",
        f"""c = Cast<to=9>(1)  y = If<then_branch = t () => (float[] z) {{ {TWO.replace("y =", "z =")} }},
            else_branch = e () => (float[] w) {{ w = Neg(x) }}>(c)""",
    ],
)
def test_a_sound_rewrite_keeps_the_draws(body):
    np.testing.assert_array_equal(drawn(body), drawn(TWO))


@pytest.mark.parametrize(
    "node",
    ["RandomNormalLike(x)", "RandomNormalLike<seed=1.0>(x)", "RandomUniform<shape=[9]>()", "Dropout(x, 0.5, on)"],
)
def test_two_nodes_never_draw_the_same_numbers(node):
    assert drawn(f"on = Cast<to=9>(1)  a = {node}  b = {node}  y = Sub(a, b)").any()


def test_a_newer_opset_keeps_the_draws():
    np.testing.assert_array_equal(drawn(TWO, 23), drawn(TWO))


def test_a_nodes_own_seed_counts():
    assert (drawn("y = RandomNormalLike<seed=1.0>(x)") != drawn("y = RandomNormalLike<seed=2.0>(x)")).all()
