"""ONNX Runtime's optimiser as a pass, at the last level whose result suits any processor.

tilegate fuzz --plugin examples/fuzzing/with_onnxruntime.py --pass-limit 0 -o found
"""

import tempfile

import onnx
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions

from tilegate.plugins import Plugin

plugin = Plugin()


@plugin.onnx_pass("onnxruntime")
def optimise(model):
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        options = SessionOptions()
        options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = file.name
        InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(file.name)
