"""onnxscript's optimiser as a pass.

tilegate fuzz --plugin examples/fuzzing/with_onnxscript.py --pass-limit 0 -o found
"""

from onnxscript import optimizer

from tilegate.plugins import Plugin

plugin = Plugin()


@plugin.onnx_pass("onnxscript")
def optimise(model):
    return optimizer.optimize(model)
