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


def check(path, dims, **arguments):
    from tilegate import check

    def passes():
        report = check(path, dims=dims, **arguments).report
        assert report.verdict == "passed", report.summary

    return seconds(passes)


def checked(path, dims):
    """Given expected outputs, a check has no need of its witness."""
    inputs, session = _inputs(path, dims), _session(path)
    expected = dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))
    return check(path, {}, inputs=inputs, expected=expected)


def compile(path, dims):
    from tilegate import compile_graph

    inputs = _inputs(path, dims)
    return seconds(lambda: compile_graph(path, inputs=inputs))


def unchecked(path, dims):
    from tilegate import compile_graph

    inputs = _inputs(path, dims)
    return seconds(lambda: _simulate(compile_graph(path, inputs=inputs), inputs))


def simulate(path, dims):
    module, inputs = _compiled(path, dims)
    return seconds(lambda: _simulate(module, inputs), repeats=2)


def sanitize(path, dims):
    from tilegate.checks.sanitizers import sanitize
    from tilegate.pipeline import Context
    from tilegate.simulator import bind
    from tilegate.simulator.stream.unrolling import launches_of
    from tilegate.targets import builtin

    module, inputs = _compiled(path, dims)
    launches = launches_of(module, bind(module, inputs))
    return seconds(lambda: sanitize(module, launches, Context(builtin("default"))), repeats=2)


def ort(path, dims):
    inputs, session = _inputs(path, dims), _session(path)
    return seconds(lambda: session.run(None, inputs), repeats=5)


def reference(path, dims):
    from onnx.reference import ReferenceEvaluator

    inputs, evaluator = _inputs(path, dims), ReferenceEvaluator(path)
    return seconds(lambda: evaluator.run(None, inputs), repeats=2)


def _inputs(path, dims):
    from tilegate.frontends import read_graph
    from tilegate.frontends.inputs import generate
    from tilegate.options import CheckOptions
    from tilegate.runtimes.host import run_on_host

    source = read_graph(path, run_on_host)
    return generate(source.signature, CheckOptions(dims=dims), [], lambda each: source.to_module([each]).module)[0]


def _compiled(path, dims):
    from tilegate import compile_graph

    inputs = _inputs(path, dims)
    return compile_graph(path, inputs=inputs), inputs


def _simulate(module, inputs):
    from tilegate.simulator import Interpreter, bind

    Interpreter(module).run(inputs, bind(module, inputs))


def _session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.argv[2], json.loads(sys.argv[3])))
