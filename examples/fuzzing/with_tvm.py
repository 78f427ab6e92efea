"""TVM's ONNX importer and default pipeline, as a recorder.

tilegate fuzz --recorder examples/fuzzing/with_tvm.py --dtypes float32,int32,int64,bool -o found
"""

import re

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm.relax.frontend.onnx import from_onnx

import tilegate
from tilegate.errors import Rejected

REFUSAL = re.compile(r"(?i)support|implemented|cannot |only|must be|requires? ")


def record(model, inputs, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    try:
        module = from_onnx(model, shape_dict={name: list(array.shape) for name, array in inputs.items()})
    except Exception as problem:
        if isinstance(problem, NotImplementedError) or REFUSAL.search(str(problem)):
            raise Rejected(f"TVM does not import it: {problem}") from None
        raise
    # Running every snapshot takes seconds, so a graph whose outputs are plainly right leaves a trace with no change.
    if gives(module, [inputs[each.name] for each in model.graph.input if each.name in inputs], outputs):
        for name in ("0-input.onnx", "1-agreed.onnx"):
            onnx.save(model, folder / name)
        return None
    with tvm.transform.PassContext(instruments=[tilegate.adapters.tvm.Recorder(folder)]):
        tvm.compile(module, target="llvm")
    # The importer is no pass, so it is held to what the model gives.
    return {"expected": [{f"output{k}": array for k, array in enumerate(outputs)}]}


def gives(module, arguments, outputs):
    try:
        machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
        results = machine["main"](*map(tvm.runtime.tensor, arguments))
        for result, output in zip(results if outputs[1:] else [results], outputs, strict=True):
            array = result.numpy() if isinstance(result, tvm.runtime.Tensor) else np.array(result)
            np.testing.assert_allclose(array, output, 1e-5 * (output.dtype.kind == "f"), 1e-6, strict=True)
    except Exception:
        return False
    return True
