"""onnxslim as a pass.

tilegate fuzz --plugin examples/fuzzing/with_onnxslim.py --pass-limit 0 -o found
"""

import onnxslim

from tilegate.plugins import Plugin

plugin = Plugin()


@plugin.onnx_pass("onnxslim")
def slim(model):
    return onnxslim.slim(model)
