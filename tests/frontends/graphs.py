"""Graphs written as ONNX text, and run as graph-level IR with no pass in between."""

import re

import numpy as np
import onnx

from tilegate.frontends import read_graph
from tilegate.frontends.inputs import generate, read_inputs
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.ir.dtypes import is_float, numpy_dtype
from tilegate.options import CheckOptions
from tilegate.runtimes.host import run_on_host
from tilegate.runtimes.witnesses import onnx_witnesses
from tilegate.simulator import Interpreter
from tilegate.simulator.binding import bind

TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-10}


def text(graph, opset=21, functions=""):
    domains = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    return f"<ir_version: 10, opset_import: [{domains}]>\ng {graph}\n{functions}"


def model(graph, opset=21, functions=""):
    """A constant may stand as an operand: `Reshape(x, [0, -1])`, `Gather(x, 0)`, `Mul(x, 0.5)`."""
    header, body = re.split(r"(?<!= )\{", graph, maxsplit=1)
    constants = []

    def hoist(literal):
        values = literal[0].strip("[]")
        shape = f"[{len(values.split(','))}]" if literal[0].startswith("[") else ""
        dtype, name = "float" if "." in values else "int64", f"constant{len(constants)}"
        constants.append(f"{name} = Constant<value = {dtype}{shape} {{{values}}}>()\n")
        return name

    literals = r"\[[-\d., ]+\]|(?<![\w.])-?\d+(\.\d+)?"
    body = re.sub(r"(?<=[\w>])\([^()]*\)", lambda operands: re.sub(literals, hoist, operands[0]), body)
    return onnx.parser.parse_model(text(f"{header}{{{''.join(constants)}{body}", opset, functions))


def read(graph):
    return read_graph(graph, run_on_host)


def read_leniently(graph):
    file = ModelFile(graph.SerializeToString())
    return OnnxSource(file, file.load(), run_on_host, lenient=True)


def witnesses(source):
    return {each.name: each for each in onnx_witnesses(source.file, source.signature.outputs)}


def generated(graph, given=(), **options):
    source = read(graph)
    return generate(source.signature, CheckOptions(**options), given, lambda each: source.to_module([each]).module)


def run(module, inputs):
    outputs = Interpreter(module, host=run_on_host).run(inputs, bind(module, inputs))
    return dict(zip(module.output_names, outputs, strict=True))


def imported(graph, *input_sets):
    source = read(graph)
    return source.to_module([read_inputs(source.signature, each) for each in input_sets])


def results(graph, **inputs):
    source = read(graph)
    inputs = read_inputs(source.signature, inputs)
    return run(source.to_module([inputs]).module, inputs)


def kinds(module):
    return [op.kind for function in module.functions.values() for op in function.ops]


def assert_close(got, want):
    assert got.keys() == want.keys()
    for name, expected in want.items():
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), name
        if is_float(expected.dtype.name):
            finite = expected[np.isfinite(expected)].astype(np.float64)
            share, rms = TOLERANCE[expected.dtype.name], np.sqrt(np.mean(finite**2)) if finite.size else 0
            np.testing.assert_allclose(got[name], expected, rtol=share, atol=share * rms, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, err_msg=name)


def agrees_with_witness(graph, input_sets, witness="onnxruntime"):
    """One module serves all the sets, and gives what the witness gives. Returns the module."""
    source = read(graph)
    input_sets = [read_inputs(source.signature, each) for each in input_sets]
    module = source.to_module(input_sets).module
    with witnesses(source)[witness].load() as answer:
        for inputs in input_sets:
            assert_close(run(module, inputs), answer(inputs))
    return module


def random_inputs(graph, **dims):
    """Floats are normal, or near 0.1 if they are named as scales. Bytes take any value, and wider integers 0 to 2."""
    random, inputs = np.random.default_rng(0), {}
    for info in graph.graph.input:
        tensor = info.type.tensor_type
        shape = [dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = numpy_dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)
        if dtype.kind == "f":
            values = random.uniform(0.05, 0.15, shape) if info.name.endswith("scale") else random.normal(size=shape)
        else:
            values = random.integers(0, 2 if dtype.kind == "b" else 256 if dtype.itemsize == 1 else 3, shape)
        inputs[info.name] = np.asarray(values).astype(dtype)
    return inputs
