"""Random graphs agree with ONNX Runtime, with no false alarm. RANDOM_GRAPHS=2000 takes the long run."""

import os

import numpy as np
import onnxruntime
import pytest

import tilegate
from tests.support.random_graphs import RandomGraph

TARGETS = ("tiny", "default", "tiny", "default", "ascend-910b")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 60))))
def test_a_random_graph_passes_and_agrees_with_onnx_runtime(seed):
    graph = RandomGraph(seed)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level, settings.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(graph.model.SerializeToString(), settings)

    result = tilegate.check(graph.model, [graph.inputs], target=TARGETS[seed % 5], opt_level=int(seed % 7 > 0))

    assert result.report.verdict == "passed", result.report.summary
    assert result.report.placement.host_ops == 0
    for output, want in zip(session.get_outputs(), session.run(None, graph.inputs), strict=True):
        rms = np.sqrt(np.mean(want.astype(np.float64) ** 2))
        np.testing.assert_allclose(result.outputs[0][output.name], want, rtol=1e-4, atol=1e-4 * rms, strict=True)
