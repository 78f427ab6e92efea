"""Random graphs agree with ONNX Runtime, with no false alarm. RANDOM_GRAPHS=2000 takes the long run."""

import os

import numpy as np
import onnx
import pytest

import tilegate
from tests.support.onnx_runtime import run_unoptimised
from tests.support.random_graphs import RandomGraph

TARGETS = ("tiny", "default", "tiny", "default", "ascend-910b")
SEEDS = range(int(os.environ.get("RANDOM_GRAPHS", 60)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plain_random_graph_passes_and_agrees_with_onnx_runtime(seed):
    graph = RandomGraph(seed, plain=True)

    result = tilegate.check(graph.model, [graph.inputs], target=TARGETS[seed % 5], opt_level=int(seed % 7 > 0))

    assert result.report.verdict == "passed", result.report.summary
    assert result.report.placement.host_ops == 0
    for name, want in run_unoptimised(graph.model, graph.inputs).items():
        rms = np.sqrt(np.mean(want.astype(np.float64) ** 2))
        np.testing.assert_allclose(result.outputs[0][name], want, rtol=1e-4, atol=1e-4 * rms, strict=True)


@pytest.mark.parametrize("seed", range(128, 136))
def test_a_random_graph_that_is_planned_for_all_its_sizes_raises_no_alarm(seed):
    graph = RandomGraph(seed)

    report = tilegate.check(graph.model, [graph.inputs], target=TARGETS[seed % 5], tune_for_inputs=False).report

    assert (report.verdict, report.proofs.unknown) == ("passed", 0), report.summary


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_is_valid_and_has_a_finite_answer(seed):
    graph = RandomGraph(seed)

    onnx.checker.check_model(onnx.shape_inference.infer_shapes(graph.model, check_type=True, strict_mode=True))
    assert all(np.isfinite(output).all() for output in run_unoptimised(graph.model, graph.inputs).values())


def test_random_graphs_include_float16_qdq_groups_and_branches():
    graphs = [RandomGraph(seed) for seed in range(40)]

    assert {"Cast", "QuantizeLinear", "If"} <= {node.op_type for graph in graphs for node in graph.model.graph.node}
    assert {"float16", "float32"} == {graph.inputs["x0"].dtype.name for graph in graphs}
