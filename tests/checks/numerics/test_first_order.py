"""The noise that needs no samples is a part of what samples measure, and never more."""

import numpy as np
import pytest

import tilegate
from tests.support.chips import model, normal
from tilegate.checks.numerics.dataflow import Evaluation, backward_slice
from tilegate.checks.numerics.first_order import deviations
from tilegate.checks.numerics.noise import MARGIN, Noise
from tilegate.checks.numerics.perturbation import Perturbation
from tilegate.checks.numerics.runner import StepRunner
from tilegate.targets import builtin


def share_of_the_sampled_bound(ending):
    """For each element that has any noise, the widest bound without samples ÷ the bound from 60 of them."""
    graph = model("(float[32, 256] x) => (float[32, 32] y)", f"m = MatMul(x, w)\n{ending}", w=normal(256, 32) / 16)
    runner = StepRunner(tilegate.compile_graph(graph, until="normalize"), builtin("default"))
    flow = Evaluation(runner, {"x": normal(32, 256, seed=1)}).run()
    between = backward_slice([last := flow.outputs["y"]], lambda term: False)
    noise = Noise(between, [last], Perturbation(flow))
    noise.rounds = 20
    *_, widest = 0.0, *deviations(noise.slice, last, noise.perturbation)
    bound = noise.bound(last)
    assert np.all(np.where(bound == 0, widest, 0) == 0)
    return np.broadcast_to(MARGIN * widest, bound.shape)[bound > 0] / bound[bound > 0]


@pytest.mark.parametrize("ending", ["y = Relu(m)", "y = Gelu(m)", "s = Mul(m, m) y = Add(s, m)", "y = Sigmoid(m)"])
def test_after_elementwise_ops_it_is_nearly_all_of_the_noise(ending):
    shares = share_of_the_sampled_bound(ending)
    assert np.median(shares) > 0.6 and np.quantile(shares, 0.99) < 1.15


@pytest.mark.parametrize(
    "ending",
    [
        "y = Softmax(m)",
        "t = Transpose(m) y = Add(m, t)",
        "s = Tanh(m) y = Sub(s, m)",
        "r = Round(m) y = Add(r, m)",
        "n = Neg(m) z = Add(m, n) y = Exp(z)",
    ],
)
def test_it_stays_within_the_noise_where_errors_mix_or_cancel(ending):
    assert np.quantile(share_of_the_sampled_bound(ending), 0.99) < 1.15
