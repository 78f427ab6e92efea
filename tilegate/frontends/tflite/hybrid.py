"""Layers with float activations and 8-bit weights. Each quantises its input as it runs, a sample at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import clamp, nonzero
from tilegate.frontends.tflite.products import Product
from tilegate.frontends.tflite.quantised import Quantised


def round_away(x: Tensor) -> Tensor:
    """Round a float within the range of int32, with ties away from zero. Adding a whole half could round up early."""
    nearly_half = float(np.nextafter(np.array(0.5, x.dtype), np.array(0, x.dtype)))
    return (x + (x < 0).select(x.builder.full((), -nearly_half, x.dtype), nearly_half)).cast("int32")


def signed(weights: Quantised) -> Tensor:
    """Get a hybrid layer's weights. Early converters stored the same bits as uint8."""
    return weights.values.bitcast("int8")


@dataclass(frozen=True)
class Samples:
    """Floats as int8, with a scale and perhaps a zero point for each sample."""

    values: Tensor
    scale: Tensor
    zero: Tensor | None

    @classmethod
    def of(cls, x: Tensor, axes: Iterable[int], asymmetric: bool) -> "Samples":
        axes = list(axes)
        if not asymmetric:
            reach = nonzero(x.apply("abs").reduce("max", axes))
            return cls(clamp(round_away(x * (127 / reach)), -127, 127).cast("int8"), reach / 127, None)
        low, high = x.reduce("min", axes).min(0), x.reduce("max", axes).max(0)
        # LiteRT finds these two in double precision, and a last bit of the scale can move a value by a step.
        low, high = low.cast("float64"), high.cast("float64")
        step = nonzero((high - low) / 255)
        below, above = -low / step, high / step
        zero = clamp(round_away((128 + below < 127 + above).select(below - 128, 127 - above)), -128, 127)
        scale = step.cast("float32")
        values = clamp(round_away(zero.cast("float32") + x * (1 / scale)), -128, 127)
        return cls(values.cast("int8"), scale, zero)


def real_total(product: Product, scale: Tensor, zero: Tensor | None, weights: Quantised) -> Tensor:
    """Multiply, and return to floats. The samples' scale and zero point must broadcast against the result."""
    total = product.total()
    if zero is not None:
        total -= zero * product.weight_sums("int32")
    return total.cast("float32") * (scale * total.builder.constant(product.per_channel(weights.grid.scales)))


def times_rows(x: Tensor, weights: Quantised, asymmetric: bool) -> Tensor:
    """Multiply floats `[…, depth]` by weights `[columns, depth]`, which may be floats too."""
    if weights.dtype == x.dtype:
        return Product(x, weights.values.transpose([1, 0])).total()
    samples = Samples.of(x, [-1], asymmetric)
    return real_total(Product(samples.values, signed(weights).transpose([1, 0])), samples.scale, samples.zero, weights)


def dequantised(weights: Quantised) -> Tensor:
    """Get a hybrid layer's small weights, which it uses as floats."""
    return weights.values if weights.dtype == "float32" else signed(weights).cast("float32") * weights.scale
