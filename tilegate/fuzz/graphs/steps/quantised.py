"""Steps that quantise, as a static or a dynamic quantiser leaves them."""

import numpy as np

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.elementwise import onnx_type
from tilegate.fuzz.graphs.steps.linear import COLUMNS
from tilegate.fuzz.graphs.steps.registry import MATRICES, TENSORS, step
from tilegate.fuzz.graphs.steps.windows import filters_for, window
from tilegate.fuzz.graphs.values import Value, require
from tilegate.ir.dtypes import Array

SINGLE = ["float32"]


def _grid(g: Builder, values: Array, axis: int | None = None) -> tuple[Value, Value]:
    """Choose a scale and a zero point. Some ranges are too narrow, to saturate, and some scales make exact ties."""
    require(dtypes := [each for each in ("int8", "uint8") if g.limits.allows_dtype(each)])
    dtype, along = g.one_of(*dtypes), tuple(k for k in range(values.ndim) if axis is None or k != axis % values.ndim)
    low, high = values.min(along, initial=0), values.max(along, initial=0.01)
    if g.chance(0.3):
        high = np.maximum(high, -low)
        low = -high
    # Eleven bits of the range are kept, so that a machine's own rounding seldom changes the graph.
    fraction, exponent = np.frexp((high - low) * g.nearly(1, 0.6) / 255)
    scale = np.ldexp(g.nearly(np.round(fraction * 2048) / 2048, 1.0), exponent)
    zero = np.rint(255 * (-low / (high - low))) + np.iinfo(dtype).min
    return g.constant(scale, "float32"), g.constant(zero, dtype)


def _round_trip(g: Builder, x: Value, axis: int | None = None) -> tuple[Value, Value]:
    """Quantise and dequantise. Return the result and its scale."""
    scale, zero = _grid(g, x.array, axis)
    integers = g.op("QuantizeLinear", x, scale, zero, axis=axis)
    return g.op("DequantizeLinear", integers, scale, zero, axis=axis), scale


def _stored(g: Builder, shape: list[int], axis: int | None = None) -> tuple[Value, Value, Value]:
    """Draw weights as bytes, with their scale and zero point."""
    values = g.elements(shape, "float32") * 0.4
    scale, zero = _grid(g, values, axis)
    spread = [-1 if k == axis else 1 for k in range(len(shape))]
    steps = np.rint(values / scale.array.reshape(spread)) + zero.array.reshape(spread)
    limits = np.iinfo(zero.dtype)
    return g.constant(np.clip(steps, limits.min, limits.max), zero.dtype), scale, zero


def _channels(g: Builder, axis: int) -> int | None:
    return g.maybe(axis) if g.opsets[""] >= 13 else None


def _requantised(g: Builder, x: Value) -> Value:
    return _round_trip(g, g.op("Relu", x) if g.chance(0.3) else x)[0]


@step(2.5, SINGLE, TENSORS, keeps_type=True)
def round_trip(g: Builder, x: Value) -> Value:
    axis = _channels(g, g.axis(x)) if g.chance(0.4) else None
    require(axis is None or x.static(axis) > 1)
    once = _round_trip(g, x, axis)[0]
    return _round_trip(g, once)[0] if g.chance(0.2) else once


@step(1.5, SINGLE, MATRICES)
def quantised_matmul(g: Builder, x: Value) -> Value:
    axis = _channels(g, 1)
    weights = g.op("DequantizeLinear", *_stored(g, [x.static(-1), g.one_of(*COLUMNS[1:])], axis), axis=axis)
    return _requantised(g, g.op("MatMul", _round_trip(g, x)[0], weights))


@step(1.5, SINGLE, (3, 4))
def quantised_conv(g: Builder, x: Value) -> Value:
    attributes, axis = window(g, x), _channels(g, 0)
    shape, groups = filters_for(g, x, attributes["kernel_shape"])
    (image, image_scale), stored = _round_trip(g, x), _stored(g, shape, axis)
    scale = image_scale.array * stored[1].array
    steps = g.constant(np.rint(g.elements(shape[:1], "float32") / scale).clip(-(2**23), 2**23), "int32")
    bias = g.op("DequantizeLinear", steps, g.constant(scale, "float32"), axis=axis) if g.chance(0.7) else None
    weights = g.op("DequantizeLinear", *stored, axis=axis)
    return _requantised(g, g.op("Conv", image, weights, bias, group=groups, **attributes))


@step(2, SINGLE, TENSORS)
def quantised_op(g: Builder, x: Value) -> Value:
    kind = g.kind(
        "Add", "Mul", "Concat", "Sigmoid", "Tanh", "Softmax", "LeakyRelu", "Transpose", "MaxPool", "AveragePool"
    )
    operands = [_round_trip(g, x)[0]]
    if kind in ("Add", "Mul", "Concat"):
        operands.append(_round_trip(g, g.input(x.shape, x.dtype))[0])
    require(x.rank > 2 or not kind.endswith("Pool"))
    attributes = window(g, x, dilates=False) if kind.endswith("Pool") else {"axis": -1}
    return _requantised(g, g.op(kind, *operands, **attributes))


@step(0.6, SINGLE, MATRICES)
def dynamically_quantised(g: Builder, x: Value) -> Value:
    integers, scale, zero = g.ops("DynamicQuantizeLinear", 3, x)
    weights, weight_scale, weight_zero = _stored(g, [x.static(-1), g.one_of(*COLUMNS)])
    sums = g.op("Cast", g.op("MatMulInteger", integers, weights, zero, weight_zero), to=onnx_type("float32"))
    return g.op("Mul", sums, g.op("Mul", scale, weight_scale))


@step(1, ("int8", "uint8"), (3, 4))
def integer_product(g: Builder, x: Value) -> Value:
    kind = g.kind("QLinearMatMul", "QLinearConv", "ConvInteger", "MatMulInteger")
    shape, attributes = [x.shape[-1], g.one_of(*COLUMNS)], {}
    if "Conv" in kind:
        attributes = window(g, x)
        shape[:], attributes["group"] = filters_for(g, x, attributes["kernel_shape"])
    weights, zeros = g.weight(shape, x.dtype), [g.constant(g.one_of(0, 3), x.dtype) for _ in range(3)]
    if kind.endswith("Integer"):
        return g.op(kind, x, weights, *zeros[:2], **attributes)
    scales = [g.constant(scale, "float32") for scale in (0.11, 0.07, g.one_of(0.013, 0.05))]
    return g.op(kind, x, scales[0], zeros[0], weights, scales[1], zeros[1], scales[2], zeros[2], **attributes)
