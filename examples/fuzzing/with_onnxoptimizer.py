"""onnxoptimizer's default passes, as one pass.

tilegate fuzz --plugin examples/fuzzing/with_onnxoptimizer.py --pass-limit 0 -o found
"""

import onnxoptimizer

from tilegate.plugins import Plugin

plugin = Plugin()


@plugin.onnx_pass("onnxoptimizer")
def optimise(model):
    return onnxoptimizer.optimize(model)
