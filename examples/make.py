"""Write the example models beside this script, or into the folder given. The weights are random, from a fixed seed."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

OPSET, IR_VERSION = 21, 10


def mlp(rng):
    """Two dense layers."""
    nodes = [
        node("Gemm", ["x", "w1", "b1"], ["hidden"], "/fc1"),
        node("Relu", ["hidden"], ["active"], "/relu"),
        node("Gemm", ["active", "w2", "b2"], ["y"], "/fc2"),
    ]
    return model("mlp", nodes, [4, 40], [4, 10], weights(rng, w1=(40, 48), b1=(48,), w2=(48, 10), b2=(10,)))


def convnet(rng):
    """A convolution with a residual, pooling and a classifier."""
    nodes = [
        node("Conv", ["x", "w1", "b1"], ["stem"], "/stem/conv", pads=[1] * 4, strides=[2, 2]),
        node("Relu", ["stem"], ["active"], "/stem/relu"),
        node("Conv", ["active", "w2"], ["branch"], "/block/conv", pads=[1] * 4),
        node("Add", ["active", "branch"], ["block"], "/block/add"),
        node("MaxPool", ["block"], ["pooled"], "/pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("GlobalAveragePool", ["pooled"], ["mean"], "/head/mean"),
        node("Flatten", ["mean"], ["flat"], "/head/flatten"),
        node("MatMul", ["flat", "w3"], ["y"], "/head/fc"),
    ]
    parameters = weights(rng, w1=(12, 3, 3, 3), b1=(12,), w2=(12, 12, 3, 3), w3=(12, 10))
    return model("convnet", nodes, [1, 3, 33, 33], [1, 10], parameters)


def attention(rng):
    """One head of self-attention, over a sequence of any length."""
    nodes = [
        *(node("MatMul", ["x", f"w{part}"], [part], f"/attn/{part}") for part in "qkv"),
        node("Transpose", ["k"], ["kt"], "/attn/transpose", perm=[0, 2, 1]),
        node("MatMul", ["q", "kt"], ["scores"], "/attn/scores"),
        node("Softmax", ["scores"], ["shares"], "/attn/softmax"),
        node("MatMul", ["shares", "v"], ["mixed"], "/attn/mix"),
        node("Add", ["x", "mixed"], ["sum"], "/residual"),
        node("LayerNormalization", ["sum", "gain", "bias"], ["y"], "/norm"),
    ]
    parameters = weights(rng, wq=(24, 24), wk=(24, 24), wv=(24, 24), gain=(24,), bias=(24,))
    return model("attention", nodes, [1, "seq", 24], [1, "seq", 24], parameters)


def weights(rng, **shapes):
    return {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def model(name, nodes, x_shape, y_shape, parameters):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, x_shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, y_shape)
    graph = helper.make_graph(nodes, name, [x], [y], [numpy_helper.from_array(v, k) for k, v in parameters.items()])
    result = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    onnx.checker.check_model(result, full_check=True)
    return result


def write(folder):
    rng = np.random.default_rng(0)
    models = {build.__name__: build(rng) for build in (mlp, convnet, attention)}
    for name, proto in models.items():
        onnx.save(proto, folder / f"{name}.onnx")
    # The MLP also gets an input set, with outputs worked out here rather than by any runtime.
    p = {tensor.name: numpy_helper.to_array(tensor).astype(np.float64) for tensor in models["mlp"].graph.initializer}
    x = rng.normal(size=(4, 40)).astype(np.float32)
    y = np.maximum(x @ p["w1"] + p["b1"], 0) @ p["w2"] + p["b2"]
    np.savez(folder / "mlp-inputs.npz", x=x)
    np.savez(folder / "mlp-expected.npz", y=y.astype(np.float32))


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
