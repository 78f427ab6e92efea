"""Builds small TFLite models, and holds their import to LiteRT's reference kernels."""

from dataclasses import replace

import numpy as np
import pytest

from tilegate.frontends import read_graph
from tilegate.frontends.tflite.model import ABSENT, Graph, Model, Operator, Quantisation, TensorInfo
from tilegate.frontends.tflite.writing import serialised
from tilegate.runtimes import litert_process
from tilegate.runtimes.host import run_on_host
from tilegate.simulator import Interpreter, bind

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
QUANTISED = ("int8", "uint8", "int16")


def need_litert():
    pytest.importorskip("ai_edge_litert", reason="Install LiteRT: `pip install ai-edge-litert`.")


def grid(scales, zeros=0, axis=0):
    scales = np.atleast_1d(scales).astype(np.float32)
    return Quantisation(scales, np.broadcast_to(np.int64(zeros), scales.shape), axis)


class Net:
    """One graph under construction, with random values for its inputs and weights. A tensor is its position."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.tensors, self.operators, self.values, self.subgraphs = [], [], {}, []

    def draw(self, dtype, shape):
        if dtype == "bool":
            return self.random.random(shape) < 0.5
        if "float" in dtype:
            return self.random.standard_normal(shape).astype(dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in QUANTISED else (-999, 999)
        return self.random.integers(low, high, shape, dtype, endpoint=True)

    def grid(self, dtype, reach=4.0):
        """Draw a scale with which the type spans about `reach` on each side, and a zero point. None for plain types."""
        if dtype not in QUANTISED:
            return None
        scale = reach * self.random.uniform(0.5, 2) / (32768 if dtype == "int16" else 128)
        return grid(scale, 0 if dtype == "int16" else self.draw(dtype, ()))

    def tensor(self, dtype, shape=(), quantisation=None, **fields):
        fields.setdefault("name", f"t{len(self.tensors)}")
        self.tensors.append(TensorInfo(dtype=dtype, shape=tuple(shape), quantisation=quantisation, **fields))
        return len(self.tensors) - 1

    def given(self, value, quantisation=None, **fields):
        """Add an input with this value."""
        value = np.asarray(value)
        index = self.tensor(value.dtype.name, value.shape, quantisation, **fields)
        self.values[index] = value
        return index

    def input(self, dtype, shape, quantisation=None, **fields):
        return self.given(self.draw(dtype, shape), quantisation or self.grid(dtype), **fields)

    def constant(self, value, quantisation=None):
        """Add a weight. Python's integers become int32."""
        value = value if isinstance(value, np.ndarray | np.generic) else np.array(value, np.int32)
        return self.tensor(value.dtype.name, value.shape, quantisation, data=np.asarray(value))

    def weights(self, dtype, shape, axis=None, reach=0.3):
        """Add random weights. Those of int8 are symmetric, and have a scale for each index of `axis`."""
        if dtype != "int8":
            values = self.draw(dtype, shape)
            return self.constant(values * reach if "float" in dtype else values, self.grid(dtype, reach))
        scales = self.random.uniform(0.2, 2, 1 if axis is None else shape[axis]) * reach / 127
        return self.constant(self.draw(dtype, shape).clip(-127), grid(scales, 0, axis or 0))

    def bias(self, x, weights, count, dtype=None):
        """Add a bias on the scale of a layer's products."""
        if self.tensors[x].dtype == "float32":
            return self.weights("float32", [count])
        dtype = dtype or ("int64" if self.tensors[x].dtype == "int16" else "int32")
        scales = self.tensors[x].quantisation.scales * self.tensors[weights].quantisation.scales
        return self.constant(self.draw(dtype, [count]), grid(scales))

    def like(self, index, **changes):
        """Add a tensor with another's type and grid."""
        info = self.tensors[index]
        return self.tensor(**{"dtype": info.dtype, "quantisation": info.quantisation, **changes})

    def result(self, dtype, reach=4.0):
        return self.tensor(dtype, (), self.grid(dtype, reach))

    def op(self, kind, inputs, output=None, table="", intermediates=(), version=1, **options):
        """Add an operator, and return its output. That is like its first input, unless one or a list is given."""
        output = self.like(inputs[0]) if output is None else output
        inputs = tuple(ABSENT if index is None else index for index in inputs)
        outputs = tuple(output) if isinstance(output, list) else (output,)
        table = table and f"{table}Options"
        self.operators.append(Operator(kind, inputs, outputs, table, options, intermediates, version))
        return output

    def subgraph(self, net, outputs):
        self.subgraphs.append(net.graph(outputs))
        return len(self.subgraphs)

    def graph(self, outputs=None):
        """Finish the graph. By default it returns every result that nothing reads."""
        if outputs is None:
            read = {index for operator in self.operators for index in operator.inputs}
            outputs = [index for operator in self.operators for index in operator.outputs if index not in read]
        return Graph(self.tensors, self.operators, tuple(self.values), tuple(outputs))

    def content(self, outputs=None):
        return serialised(Model([self.graph(outputs), *self.subgraphs]))

    @property
    def inputs(self):
        return {self.tensors[index].name: value for index, value in self.values.items()}

    def change(self, index, **changes):
        self.tensors[index] = replace(self.tensors[index], **changes)


def imported(net):
    return read_graph(net.content(), run_on_host).to_module([net.inputs]).module


def run(module, net):
    return Interpreter(module).run(net.inputs, bind(module, net.inputs))


def litert_outputs(net):
    need_litert()
    return litert_process.evaluate(net.content(), net.values, net.graph().outputs, keep_inner=False)


def assert_matches_litert(net, module=None):
    """Require LiteRT's integers exactly, and its floats to within rounding. Return the module."""
    module = module or imported(net)
    for got, want in zip(run(module, net), litert_outputs(net), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
    return module


def float_types(module):
    types = (value.type.dtype for op in module.main.ops for value in op.results)
    return {dtype for dtype in types if "float" in dtype}


def assert_exact(net):
    """Require LiteRT's results and, of a model with no floats in it, a program with none."""
    module = assert_matches_litert(net)
    if not any("float" in info.dtype for info in net.tensors):
        assert not float_types(module)
    return module


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def classifier(seed=0, dtype="int8"):
    """Build a small network of convolutions, with a residual sum, a pool, a dense layer and a softmax."""
    net = Net(seed)
    window = {"padding": SAME, "stride_w": 1, "stride_h": 1}
    x = net.input(dtype, [1, 6, 6, 3], name="image", signature=(-1, 6, 6, 3))
    w = net.weights(dtype, [4, 3, 3, 3], axis=0)
    first = net.op("CONV_2D", [x, w, net.bias(x, w, 4)], net.result(dtype), "Conv2D", **window)
    w = net.weights(dtype, [1, 3, 3, 4], axis=3)
    operands = [first, w, net.bias(first, w, 4)]
    second = net.op("DEPTHWISE_CONV_2D", operands, net.result(dtype), "DepthwiseConv2D", depth_multiplier=1, **window)
    summed = net.op("ADD", [first, second], net.result(dtype), "Add", fused_activation_function=RELU)
    pool = {"padding": VALID, "stride_w": 3, "stride_h": 3, "filter_width": 3, "filter_height": 3}
    pooled = net.op("AVERAGE_POOL_2D", [summed], None, "Pool2D", **pool)
    w = net.weights(dtype, [5, 16])
    logits = net.op("FULLY_CONNECTED", [pooled, w, net.bias(pooled, w, 5)], net.result(dtype), "FullyConnected")
    shares = None if dtype == "float32" else grid(1 / 256, np.iinfo(dtype).min)
    net.op("SOFTMAX", [logits], net.tensor(dtype, [1, 5], shares, name="scores"), "Softmax", beta=1.0)
    for index, name in ((first, "stem"), (second, "depthwise"), (logits, "logits")):
        net.change(index, name=name)
    return net
