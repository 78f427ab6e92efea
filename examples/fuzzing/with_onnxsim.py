"""onnxsim as a pass.

tilegate fuzz --plugin examples/fuzzing/with_onnxsim.py --pass-limit 0 -o found
"""

import onnxsim

from tilegate.plugins import Plugin

plugin = Plugin()


@plugin.onnx_pass("onnxsim")
def simplify(model):
    return onnxsim.simplify(model)[0]
