"""Random graphs are valid, seeded, varied and within their limits."""

import random

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.onnx_runtime import run_unoptimised
from tests.support.processes import EXAMPLES
from tests.support.random_graphs import plain_graph
from tilegate.errors import Rejected
from tilegate.frontends.onnx.support import all_nodes
from tilegate.fuzz.graphs import Limits, draw_graph
from tilegate.fuzz.graphs.builder import LABELS, Builder
from tilegate.fuzz.graphs.mutation import Donor, mutate
from tilegate.fuzz.graphs.steps import STEPS
from tilegate.fuzz.graphs.values import Unfit


def kinds(graph):
    return {node.op_type for node, _ in all_nodes(graph.model)}


def require_sound(graph):
    onnx.checker.check_model(graph.model, full_check=True)
    assert all(np.isfinite(output).all() for output in run_unoptimised(graph.model, graph.inputs).values())


def test_graphs_are_valid_finite_and_varied():
    graphs = [draw_graph(seed) for seed in range(150)]
    for graph in graphs:
        require_sound(graph)
    assert len(set().union(*map(kinds, graphs))) > 100
    assert {"float16", "float32", "float64", "int32"} <= {x.dtype.name for each in graphs for x in each.inputs.values()}
    assert 15 < sum(graph.is_dynamic for graph in graphs) < 75


@pytest.mark.parametrize("step", STEPS)
def test_every_step_can_be_taken(step):
    assert any(step in draw_graph(seed, like=[step] * 2).recipe for seed in range(200))


def test_the_squares_inside_a_norm_fit_float16():
    graph = Builder(random.Random(0), Limits(), {"": 18}, is_dynamic=False)
    large = graph.constant(np.float32([[300, 400]]))
    graph.op("ReduceMax", large)
    with pytest.raises(Unfit):
        graph.op("LpNormalization", large)


def test_a_seed_gives_one_graph():
    first, again, other = (draw_graph(seed) for seed in (5, 5, 6))
    assert first.model == again.model != other.model
    np.testing.assert_equal(first.inputs, again.inputs)


def test_a_dynamic_graph_runs_at_other_sizes():
    sizes = {label: size.second for size, label in LABELS.items()}
    for graph in filter(lambda each: each.is_dynamic, map(draw_graph, range(40))):
        inputs = {}
        for each in graph.model.graph.input:
            shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in each.type.tensor_type.shape.dim]
            inputs[each.name] = np.resize(graph.inputs[each.name], shape)
        assert len(run_unoptimised(graph.model, inputs)) == len(graph.model.graph.output)


def test_limits_hold_in_any_spelling():
    graphs = [draw_graph(seed, Limits.of(["conv", "RELU", "Add"], ["Float16"])) for seed in range(15)]
    assert set().union(*map(kinds, graphs)) == {"Conv", "Relu", "Add"}
    assert {x.dtype.name for graph in graphs for x in graph.inputs.values()} == {"float16"}


def test_limits_that_name_nothing_or_leave_nothing_are_rejected():
    with pytest.raises(Rejected, match=r"no ONNX op 'MatMull'.*Did you mean MatMul"):
        Limits.of(["MatMull"])
    with pytest.raises(Rejected, match="No graph can be drawn"):
        draw_graph(0, Limits.of(["Softmax"], ["bool"]))


def test_a_mutant_is_a_valid_piece_of_its_model_and_some_are_changed():
    donor = Donor(EXAMPLES / "convnet.onnx")
    mutants, own = [mutate(donor, seed, Limits()) for seed in range(25)], kinds(donor.case)
    for mutant in mutants:
        require_sound(mutant)
    assert sum(bool(kinds(each) & own) for each in mutants) > 20
    assert any(kinds(each) - own - {"Constant"} and not each.recipe for each in mutants)


@pytest.mark.parametrize("seed", range(20))
def test_a_plain_graph_passes_and_agrees_with_onnx_runtime(seed):
    graph, target = plain_graph(seed), ("tiny", "default", "ascend-910b")[seed % 3]

    result = tilegate.check(graph.model, [graph.inputs], target=target, opt_level=int(seed % 7 > 0))

    assert (result.report.verdict, result.report.placement.host_ops) == ("passed", 0), result.report.summary
    for name, want in run_unoptimised(graph.model, graph.inputs).items():
        rms = np.sqrt(np.mean(want.astype(np.float64) ** 2))
        np.testing.assert_allclose(result.outputs[0][name], want, rtol=1e-4, atol=1e-4 * rms, strict=True)
