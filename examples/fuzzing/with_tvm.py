"""TVM's ONNX importer and default pipeline, as a recorder.

tilegate fuzz --recorder examples/fuzzing/with_tvm.py --dtypes float32,int32,int64,bool -o found
"""

import onnxruntime
import tvm
from tvm.relax.frontend.onnx import from_onnx

import tilegate
from tilegate.errors import Rejected


def record(model, inputs, folder):
    try:
        module = from_onnx(model, shape_dict={name: list(array.shape) for name, array in inputs.items()})
    except Exception as problem:
        raise Rejected(f"TVM does not import it: {problem}") from None
    with tvm.transform.PassContext(instruments=[tilegate.adapters.tvm.Recorder(folder)]):
        tvm.compile(module, target="llvm")
    # The importer is no pass, so it is held to what the model gives.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    return {"expected": [{f"output{k}": array for k, array in enumerate(outputs)}]}
