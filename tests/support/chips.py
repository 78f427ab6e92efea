"""Small models that ask for what only some chips have: integer arithmetic, half precision, and shared memory."""

from functools import cache

import numpy as np
import onnx.parser
from onnx import numpy_helper


def model(signature, body, **weights):
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {signature} {{\n{body}\n}}')
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return parsed


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def whole(dtype, *shape, seed=0):
    """Integers from the whole range of their type."""
    ends = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(ends.min, ends.max, shape, dtype, endpoint=True)


def grid(name, scale, zero, dtype="int8"):
    """The weights `NAME_s` and `NAME_z`, for a quantise or a dequantise."""
    return {f"{name}_s": np.float32(scale), f"{name}_z": np.array(zero, dtype)}


def between_grids(shape, result, body, dtype="int8", scale=0.05, **weights):
    """A model that dequantises `x` to `a`, makes `b` of it, and quantises that to `y`."""
    text = f"a = DequantizeLinear(x, x_s, x_z)\n{body}\ny = QuantizeLinear(b, y_s, y_z)"
    zero = {"int8": -7, "uint8": 119, "int16": 0}[dtype]
    grids = grid("x", 0.03, zero + 4 * bool(zero), dtype) | grid("y", scale, zero, dtype)
    return model(f"({dtype}{list(shape)} x) => ({dtype}{list(result)} y)", text, **grids, **weights)


@cache
def quantised_block():
    """A padded convolution with weights by channel, and a sigmoid."""
    body = """w = DequantizeLinear<axis=0>(wq, w_s, w_z)
        c = Conv<pads=[1, 1, 1, 1]>(a, w)
        q = QuantizeLinear(c, c_s, c_z)
        d = DequantizeLinear(q, c_s, c_z)
        b = Sigmoid(d)"""
    weights = {"wq": whole("int8", 4, 3, 3, 3)} | grid("w", [0.002, 0.001, 0.003, 0.002], [0] * 4) | grid("c", 0.05, 9)
    return between_grids((1, 3, 6, 5), (1, 4, 6, 5), body, scale=0.008, **weights)


@cache
def float_block():
    """A matmul, a softmax, and a sum that reads the product again."""
    body = """p = MatMul(x, w)
        s = Softmax(p)
        t = Mul(s, half)
        u = MatMul(t, v)
        r = Relu(u)
        q = MatMul(r, v)
        y = Add(q, p)"""
    weights = {"w": normal(24, 16) / 4, "v": normal(16, 16, seed=1), "half": np.float32(0.5)}
    return model("(float[12, 24] x) => (float[12, 16] y)", body, **weights)


@cache
def residual_block():
    """A product that is read twice, so that its activation is a kernel of its own."""
    body = "p = MatMul(x, w)\nq = MatMul(p, w)\nr = Tanh(p)\ny = MatMul(r, q)"
    return model("(float[16, 16] x) => (float[16, 16] y)", body, w=normal(16, 16) / 4)


@cache
def bottleneck():
    """Three convolutions, between which the tensors are eight times as large as at either end."""
    body = "a = Conv(x, widen)\nb = Conv<pads=[1, 1, 1, 1], group=16>(a, mix)\ny = Conv(b, narrow)"
    weights = {"widen": normal(16, 2, 1, 1), "mix": normal(16, 1, 3, 3) / 3, "narrow": normal(2, 16, 1, 1) / 4}
    return model("(float[1, 2, 16, 8] x) => (float[1, 2, 16, 8] y)", body, **weights)
