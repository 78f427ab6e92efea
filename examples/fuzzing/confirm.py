"""Show each defect under defects/ with nothing but its tool and a runtime.

python examples/fuzzing/confirm.py [TOOL ...]

What a graph should give is what ONNX Runtime gives with its optimiser off. ONNX's reference evaluator must agree, if
it can run the graph. The exit status is 1 if a graph no longer shows a defect, or if those two disagree.
"""

import sys
from functools import partial
from importlib import import_module, metadata, util
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

DEFECTS = Path(__file__).with_name("defects")
DYNAMIC_SIZE = 3
LEVELS = onnxruntime.GraphOptimizationLevel


def run(model, inputs, level=LEVELS.ORT_DISABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 4
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=False)
    return session.run(None, inputs)


def run_simplified(model, inputs):
    return run(import_module("onnxsim").simplify(model)[0], inputs)


def run_rewritten(module, function, model, inputs):
    return run(getattr(import_module(module), function)(model), inputs)


def run_on_tvm(model, inputs):
    tvm, importer = import_module("tvm"), import_module("tvm.relax.frontend.onnx")
    module = importer.from_onnx(model, shape_dict={name: list(array.shape) for name, array in inputs.items()})
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
    results = machine["main"](*map(tvm.runtime.tensor, inputs.values()))
    results = results if model.graph.output[1:] else [results]
    return [each.numpy() if isinstance(each, tvm.runtime.Tensor) else np.array(each) for each in results]


TOOLS = {
    "onnxoptimizer": partial(run_rewritten, "onnxoptimizer", "optimize"),
    "onnxruntime": partial(run, level=LEVELS.ORT_ENABLE_ALL),
    "onnxscript": partial(run_rewritten, "onnxscript.optimizer", "optimize"),
    "onnxsim": run_simplified,
    "onnxslim": partial(run_rewritten, "onnxslim", "slim"),
    "tvm": run_on_tvm,
}


def inputs_for(model):
    draw, inputs = np.random.default_rng(0), {}
    for each in model.graph.input:
        shape = [dim.dim_value or DYNAMIC_SIZE for dim in each.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
        inputs[each.name] = np.asarray(draw.uniform(0 if dtype.kind == "u" else -4, 4, shape)).astype(dtype)
    return inputs


def difference(outputs, right):
    """Say how the outputs differ by more than rounding could, or return None."""
    if len(outputs) != len(right):
        return f"gives {len(outputs)} outputs for {len(right)}"
    for got, wanted in zip(map(np.asarray, outputs), right, strict=True):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"gives {got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        slack = 1000 * np.finfo(wanted.dtype).eps if wanted.dtype.kind == "f" else 0
        if (wrong := ~np.isclose(got, wanted, slack, slack, equal_nan=True)).any():
            return f"gives {got[wrong][0]:.7g} for {wanted[wrong][0]:.7g}; {wrong.sum()} of {wrong.size} values differ"
    return None


def confirm(path):
    """Return `silent`, `loud`, `gone` or `unsure`, and what was seen."""
    model = onnx.parser.parse_model(path.read_text())
    onnx.checker.check_model(model, full_check=True)
    right = run(model, inputs := inputs_for(model))
    try:
        second_opinion, note = ReferenceEvaluator(model).run(None, inputs), ""
    except Exception:
        second_opinion, note = right, " (the reference evaluator cannot run it)"
    if doubt := difference(second_opinion, right):
        return "unsure", f"the reference evaluator {doubt}"
    try:
        wrong = difference(TOOLS[path.parent.name](model, inputs), right)
    except ImportError:
        raise
    except Exception as problem:
        return "loud", f"{type(problem).__name__}: {' '.join(str(problem).split())[:240]}{note}"
    return ("silent", wrong + note) if wrong else ("gone", "the outputs are right")


def main(tools):
    if unknown := set(tools) - TOOLS.keys():
        sys.exit(f"There is no tool {min(unknown)}. Choose from: {', '.join(TOOLS)}.")
    outcomes = set()
    for tool in tools or TOOLS:
        if util.find_spec(tool) is None:
            print(f"{tool} is not installed")
            continue
        print(tool, metadata.version("apache-tvm" if tool == "tvm" else tool))
        for path in sorted((DEFECTS / tool).glob("*.onnxtxt")):
            outcome, seen = confirm(path)
            outcomes.add(outcome)
            print(f"  {outcome:6} {path.stem}: {seen}")
    return int(not outcomes <= {"silent", "loud"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
