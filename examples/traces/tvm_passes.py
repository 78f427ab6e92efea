"""Record the passes of TVM's default pipeline on an ONNX model.

python examples/traces/tvm_passes.py examples/mlp.onnx passes && tilegate trace passes
"""

import sys

from tilegate.adapters.tvm import record_onnx

if __name__ == "__main__":
    record_onnx(*sys.argv[1:])
