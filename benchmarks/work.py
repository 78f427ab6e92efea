"""One measurement for `speed.py`: `python work.py FUNCTION MODEL DIMS`. Each imports only what it measures."""

import json
import sys
import time


def seconds(action, repeats=1):
    def once():
        start = time.process_time()
        action()
        return time.process_time() - start

    return min(once() for _ in range(repeats))


def dims(path, _):
    from models import dims_of

    return json.dumps(dims_of(path))


def tvm(path, dims):
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx
    from tvm.relax.ir.instrument import WellFormedInstrument

    model = onnx.load(path)
    shapes = {
        port.name: [dims.get(dim.dim_param, dim.dim_value) for dim in port.type.tensor_type.shape.dim]
        for port in model.graph.input
    }
    with tvm.transform.PassContext(instruments=[WellFormedInstrument()]):
        module = relax.transform.DecomposeOpsForInference()(from_onnx(model, shape_dict=shapes))
        tvm.compile(module, target="llvm")


def check(path, dims):
    from tilegate import check

    def passes():
        report = check(path, dims=dims).report
        assert report.verdict == "passed", report.summary

    return seconds(passes)


def reweigh(path, given):
    """Write a model with each float weight a hundredth larger."""
    import onnx

    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.FLOAT and tensor.dims:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * 1.01, tensor.name))
    onnx.save(model, given["into"])


def run(path, dims):
    """The seconds of a simulated run, of its sanitizers, and of ONNX Runtime."""
    from tilegate import compile_graph
    from tilegate.checks.sanitizers import sanitize
    from tilegate.pipeline import Context
    from tilegate.simulator import Interpreter, bind
    from tilegate.simulator.stream.unrolling import launches_of
    from tilegate.targets import builtin

    inputs, session = _inputs(path, dims), _session(path)
    sizes = bind(module := compile_graph(path, inputs=inputs), inputs)
    return [
        seconds(lambda: Interpreter(module).run(inputs, sizes), repeats=2),
        seconds(lambda: sanitize(module, launches_of(module, sizes), Context(builtin("default"))), repeats=2),
        seconds(lambda: session.run(None, inputs), repeats=3),
    ]


def _inputs(path, dims):
    from tilegate.frontends import read_graph
    from tilegate.frontends.inputs import generate
    from tilegate.options import CheckOptions
    from tilegate.runtimes.host import run_on_host

    source = read_graph(path, run_on_host)
    return generate(source.signature, CheckOptions(dims=dims), [], lambda each: source.to_module([each]).module)[0]


def _session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3])))
