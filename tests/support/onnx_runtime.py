"""ONNX Runtime as a plain second opinion: no optimiser, one thread, no log."""

import onnxruntime


def run_unoptimised(model, inputs):
    """Run an `onnx.ModelProto`, and return its outputs by name."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level, settings.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))
