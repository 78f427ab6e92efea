"""The graphs that the compiler's benchmarks run on."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FULL_SIZE = ("minilm", "minilm-int8", "resnet50", "vit-base", "bert-base", "gpt2")
DECODERS = ("smollm2", "smollm2-q4")
SEQUENCE = 128


def dims_of(path, batch=1):
    """A size for each dynamic dimension: the batch on an input's first axis, and the sequence elsewhere."""
    shapes = (each.type.tensor_type.shape.dim for each in onnx.load(path).graph.input)
    return {d.dim_param: SEQUENCE if axis else batch for shape in shapes for axis, d in enumerate(shape) if d.dim_param}


def matmul(size):
    return _model(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": [size] * 2, "w": [size] * 2}, TensorProto.FLOAT16
    )


def layers(count, width=384):
    """Feed-forward blocks, each with weights of its own, a residual and a norm."""
    rng, nodes, weights, x = np.random.default_rng(0), [], {"gain": np.ones(width)}, "x"
    for k in range(count):
        weights |= {
            f"up{k}": rng.normal(0, 0.05, (width, 4 * width)),
            f"down{k}": rng.normal(0, 0.02, (4 * width, width)),
        }
        nodes += [
            helper.make_node("MatMul", [x, f"up{k}"], [f"wide{k}"]),
            helper.make_node("Relu", [f"wide{k}"], [f"active{k}"]),
            helper.make_node("MatMul", [f"active{k}", f"down{k}"], [f"narrow{k}"]),
            helper.make_node("Add", [x, f"narrow{k}"], [f"sum{k}"]),
            helper.make_node("LayerNormalization", [f"sum{k}", "gain"], [x := f"out{k}"]),
        ]
    return _model(nodes, {"x": [SEQUENCE, width]}, weights=weights)


def chain(count):
    """Each node reads the one before it."""
    kinds = [("Add", ["step"]), ("Tanh", []), ("Mul", ["scale"]), ("Sin", [])]
    names = ["x", *(f"t{k}" for k in range(count))]
    nodes = [helper.make_node(kinds[k % 4][0], [names[k], *kinds[k % 4][1]], [names[k + 1]]) for k in range(count)]
    return _model(
        nodes, {"x": [4, 16]}, weights={"step": np.linspace(0.1, 0.9, 16), "scale": np.linspace(0.5, 0.9, 16)}
    )


def _model(nodes, inputs, dtype=TensorProto.FLOAT, weights=None):
    """Its output has the shape of its first input."""
    ports = [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()]
    output = helper.make_tensor_value_info(nodes[-1].output[0], dtype, inputs["x"])
    held = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "benchmark", ports, [output], held)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
