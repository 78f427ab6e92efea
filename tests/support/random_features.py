"""The steps of a random graph that change its type or its control flow: casts, QDQ groups and `If`."""

import numpy as np
from onnx import helper, numpy_helper

from tests.support.random_steps import PLAIN, SAME_SHAPE, convolve, matmul


def other_precision(g, x, shape):
    """Cast float32 to float16 or the reverse, take up to three steps there, and cast back."""
    with g.scope(dtype=np.float16 if g.dtype == np.float32 else np.float32):
        latest = g.cast(x, shape)
        for _ in range(g.draw.randint(0, 3)):
            latest = g.draw.choice(PLAIN)(g, latest, g.shapes[latest]) or latest
        result = g.shapes[latest]
    return g.cast(latest, result)


def quantised_alone(g, x, shape):
    """Quantise and dequantise a value, with one scale or with one for each index of an axis."""
    axis = g.axis(shape) if g.draw.random() < 0.4 else None
    return _round_trip(g, x, axis)[0]


def quantised_matmul(g, x, shape):
    return _group(g, matmul(g, x, shape), weight_axis=-1)


def quantised_conv(g, x, shape):
    return _group(g, convolve(g, x, shape), weight_axis=0)


def quantised_add(g, x, shape):
    return _group(g, g.node("Add", [x, g.other(shape)], shape), weight_axis=None)


def _group(g, result, weight_axis):
    """Put the last node between DequantizeLinear and QuantizeLinear, as a static quantiser does."""
    if result is None:
        return None
    node = g.nodes.pop()
    axis = weight_axis if g.draw.random() < 0.5 else None
    node.input[0], left_scale = _round_trip(g, node.input[0])
    if node.input[1] in g.weights:
        node.input[1], right_scale = _stored_weight(g, node.input[1], axis)
    else:
        node.input[1], right_scale = _round_trip(g, node.input[1])
    if node.op_type == "Conv":
        node.input[2] = _stored_bias(g, node.input[2], left_scale * right_scale)
    g.nodes.append(node)
    g.read.update(node.input)
    return _round_trip(g, result)[0]


def _round_trip(g, x, axis=None):
    """Add QuantizeLinear and DequantizeLinear. Return the result and its scale."""
    values = g.values([x])[x]
    scale, zero = _calibrate(g, values, axis)
    parameters = [g.constant(scale, np.float32), g.constant(zero, zero.dtype)]
    integers = g.node("QuantizeLinear", [x, *parameters], axis=axis)
    return g.node("DequantizeLinear", [integers, *parameters], values.shape, axis=axis), scale


def _stored_weight(g, name, axis):
    """Replace a weight by bytes. Return their dequantised value and its scale."""
    values = numpy_helper.to_array(g.weights.pop(name))
    scale, zero = _calibrate(g, values, axis)
    along, limits = _other_axes(values, axis), np.iinfo(zero.dtype)
    steps = np.rint(values / np.expand_dims(scale, along)) + np.expand_dims(zero, along)
    integers = g.constant(np.clip(steps, limits.min, limits.max), zero.dtype)
    operands = [integers, g.constant(scale, np.float32), g.constant(zero, zero.dtype)]
    return g.node("DequantizeLinear", operands, axis=axis), scale


def _stored_bias(g, name, scale):
    steps = np.rint(numpy_helper.to_array(g.weights.pop(name)) / scale).clip(-(2**30), 2**30)
    operands = [g.constant(steps, np.int32), g.constant(scale, np.float32)]
    return g.node("DequantizeLinear", operands, axis=0 if scale.ndim else None)


def _calibrate(g, values, axis):
    """Choose a scale and a zero point. Some ranges are too narrow, to saturate, and some scales make exact ties."""
    dtype, along = g.draw.choice([np.int8, np.uint8]), _other_axes(values, axis)
    low, high = values.min(along, initial=0), values.max(along, initial=0.01)
    if g.draw.random() < 0.3:
        high = np.maximum(high, -low)
        low = -high
    # Eleven bits of the range are kept, so that a machine's own rounding seldom changes the graph.
    fraction, exponent = np.frexp((high - low) * g.draw.choice([1, 1, 1, 0.6]) / 255)
    scale = np.ldexp(1.0 if g.draw.random() < 0.2 else np.round(fraction * 2048) / 2048, exponent)
    zero = np.rint(255 * (-low / (high - low))) + np.iinfo(dtype).min
    return np.asarray(scale, np.float32), np.asarray(zero, dtype)


def _other_axes(values, axis):
    return tuple(k for k in range(values.ndim) if axis is None or k != axis % values.ndim)


def branch(g, x, shape, nested=False):
    """Add an `If` whose branches read `x`, and perhaps other outer values. One may hold another `If`."""
    condition = g.draw.choice([_from_an_input, _from_data, _from_a_size])(g, x, shape)
    arms = {name: _arm(g, x, shape, nested) for name in ("then_branch", "else_branch")}
    return g.node("If", [condition], shape, **arms)


def _arm(g, x, shape, nested):
    with g.subgraph() as nodes:
        latest = x
        for _ in range(g.draw.randint(0, 3)):
            latest = g.draw.choice(SAME_SHAPE)(g, latest, shape)
        if not nested and g.draw.random() < 0.15:
            latest = branch(g, latest, shape, nested=True)
        if latest == x:
            latest = g.node("Identity", [x], shape)
    return helper.make_graph(nodes, f"makes_{latest}", [], [g.described(latest)])


def _from_an_input(g, x, shape):
    return g.declare(np.array(g.draw.random() < 0.5), dims=[])


def _from_data(g, x, shape):
    extreme = g.node(g.draw.choice(["ReduceMax", "ReduceMin"]), [x], keepdims=0)
    return g.node(g.draw.choice(["Greater", "Less"]), [extreme, g.weight([], 2.0)])


def _from_a_size(g, x, shape):
    axis = g.axis(shape)
    size = g.node("Gather", [g.node("Shape", [x]), g.constant(axis)])
    limit = g.constant(shape[axis] + g.draw.randint(-1, 1))
    return g.node(g.draw.choice(["Greater", "Less", "Equal"]), [size, limit])


QUANTISED = [quantised_alone, quantised_add, quantised_matmul, quantised_conv, quantised_conv]
