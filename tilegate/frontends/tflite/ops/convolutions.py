"""Convolutions, as matmuls on windows of their input. Channels stay last in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import sizes
from tilegate.frontends.onnx.ops.maths import pad_with
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.tflite.fixed_point import rescale
from tilegate.frontends.tflite.hybrid import Samples, real_total, signed
from tilegate.frontends.tflite.products import Product
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.frontends.tflite.windows import patches, windows_over
from tilegate.ir import Size
from tilegate.ops.primitive import require


@dataclass(frozen=True)
class Convolution:
    """One layer's geometry. Its weights are `[channels, *kernel, input channels of a group]`."""

    windows: Windows
    spacing: Sequence[int] = ()  # how far apart a transposed convolution first sets the elements of its input

    def product(self, x: Tensor, w: Tensor, fill: Tensor | float = 0) -> Product:
        """Lay out the operands. `fill` stands for zero, and is a number or one for each sample."""
        require(x.rank == w.rank == self.windows.rank + 2, "its input and weights do not have the op's rank")
        depth = x.builder.assumptions.static(w.shape[-1])
        groups = x.builder.assumptions.static(x.shape[-1]) // depth
        if isinstance(fill, Tensor):
            is_inside = self._padded(x.builder.full([1, *x.shape[1:-1], 1], True, "bool"), False)
            x = is_inside.select(self._padded(x, 0), fill)
        else:
            x = self._padded(x, fill)
        contract = self.windows.rank + 1
        if groups <= 1:
            return Product(patches(x, self.windows), w.move(0, -1), 0, contract)
        inputs = patches(x, self.windows).unflatten(-1, [groups, depth]).move(-2, 0)
        return Product(inputs, w.unflatten(0, [groups, w.shape[0] // groups]).move(1, -1), 1, contract)

    def _padded(self, x: Tensor, fill: float) -> Tensor:
        if any(step > 1 for step in self.spacing):
            batch, height, width, channels = x.shape
            down, across = self.spacing
            spaced = x.reshape([batch, height, 1, width, 1, channels])
            spaced = spaced.pad([0] * 6, [0, 0, down - 1, 0, across - 1, 0], fill)
            x = spaced.reshape([batch, height * down, width * across, channels])
        return pad_with(x, [0, *self.windows.low, 0], [0, *self.windows.high, 0], fill)

    def of_floats(self, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
        product = self.product(x, w)
        return _channels_last(product.plus(bias), product)

    def of_integers(self, x: Quantised, w: Quantised, bias: Quantised | None, out: Grid, wide_sums: bool) -> Tensor:
        product = self.product(x.values, w.values, x.zero)
        # LiteRT takes the zero point of int8 weights to be 0, whatever the file says.
        total = product.centred(x.zero, w.zero if w.dtype == "uint8" else 0, bias.values if bias else None)
        real = product.per_channel(x.scale * w.grid.scales.astype(np.float64) / out.scale)
        return _channels_last(rescale(total if wide_sums else total.cast("int32"), real, out), product)

    def hybrid(self, x: Tensor, w: Quantised, bias: Quantised | None, asymmetric: bool) -> Tensor:
        samples = Samples.of(x, range(1, x.rank), asymmetric)
        product = self.product(samples.values, signed(w), 0 if samples.zero is None else samples.zero.cast("int8"))
        total = real_total(product, samples.scale, samples.zero, w)
        return _channels_last(total if bias is None else total + product.per_channel(bias.values), product)


def _channels_last(result: Tensor, product: Product) -> Tensor:
    return result.move(0, -2).flatten(result.rank - 2) if product.batch else result


def _kernel(w: Tensor) -> list[int]:
    return [w.builder.assumptions.static(size) for size in w.shape[1:-1]]


def _sliding(x: Tensor, w: Tensor, padding: int, strides: Sequence[int], dilations: Sequence[int]) -> Convolution:
    return Convolution(windows_over(x.shape[1:-1], _kernel(w), padding, strides, dilations))


def _planar(x: Tensor, w: Tensor, options: dict[str, Any]) -> Convolution:
    strides = options["stride_h"], options["stride_w"]
    return _sliding(x, w, options["padding"], strides, (options["dilation_h_factor"], options["dilation_w_factor"]))


def _has_wide_sums(x: Quantised, bias: Quantised | None, options: dict[str, Any]) -> bool:
    """Tell whether a 16-bit layer sums in int64. The bias's type decides, or without one an option."""
    is_narrow = bias.dtype == "int32" if bias else options.get("quantized_bias_type") == tflite.TensorType.INT32
    return x.dtype == "int16" and not is_narrow


@op("CONV_2D")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, options: dict[str, Any]) -> Tensor:
    return _planar(x, w, options).of_floats(x, w, bias)


@quantised("CONV_2D")
def conv_quantised(
    x: Quantised, w: Quantised, bias: Quantised | None = None, *, out: Grid, options: dict[str, Any]
) -> Tensor:
    layer = _planar(x.values, w.values, options)
    if x.dtype == "float32":
        is_grouped = x.values.shape[-1] != w.values.shape[-1]
        return layer.hybrid(x.values, w, bias, asymmetric=is_grouped or len(set(w.grid.scales)) > 1)
    return layer.of_integers(x, w, bias, out, _has_wide_sums(x, bias, options))


@op("DEPTHWISE_CONV_2D")
def depthwise(x: Tensor, w: Tensor, bias: Tensor | None = None, *, options: dict[str, Any]) -> Tensor:
    return conv(x, w.transpose([3, 1, 2, 0]), bias, options=options)


@quantised("DEPTHWISE_CONV_2D")
def depthwise_quantised(
    x: Quantised, w: Quantised, bias: Quantised | None = None, *, out: Grid, options: dict[str, Any]
) -> Tensor:
    w = w.holding(w.values.transpose([3, 1, 2, 0]))
    layer = _planar(x.values, w.values, options)
    if x.dtype == "float32":
        return layer.hybrid(x.values, w, bias, asymmetric=True)
    return layer.of_integers(x, w, bias, out, wide_sums=x.dtype == "int16")


@op("CONV_3D")
def conv_3d(x: Tensor, w: Tensor, bias: Tensor | None = None, *, options: dict[str, Any]) -> Tensor:
    w = w.move(-1, 0)
    strides = [options[f"stride_{axis}"] for axis in "dhw"]
    dilations = [options[f"dilation_{axis}_factor"] for axis in "dhw"]
    return _sliding(x, w, options["padding"], strides, dilations).of_floats(x, w, bias)


def _transposed(shape: Tensor, x: Tensor, w: Tensor, options: dict[str, Any]) -> Convolution:
    """Find the plain convolution, of the spaced-out input by the flipped kernel, that has a result of this shape."""
    batch, *extents, channels = sizes(shape)
    x.builder.assumptions.same(batch, x.shape[0])
    x.builder.assumptions.same(channels, w.shape[0])
    strides = options["stride_h"], options["stride_w"]
    forward = windows_over(extents, _kernel(w), options["padding"], strides)
    low: list[Size] = [size - 1 - cut for size, cut in zip(forward.kernel, forward.low, strict=True)]
    axes = zip(extents, forward.low, x.shape[1:3], strides, strict=True)
    high = [extent + cut - given * stride for extent, cut, given, stride in axes]
    return Convolution(replace(forward, strides=[1, 1], low=low, high=high), strides)


@op("TRANSPOSE_CONV")
def transpose_conv(
    shape: Tensor, w: Tensor, x: Tensor, bias: Tensor | None = None, *, options: dict[str, Any]
) -> Tensor:
    return _transposed(shape, x, w, options).of_floats(x, w.flip(1).flip(2), bias)


@quantised("TRANSPOSE_CONV")
def transpose_conv_quantised(
    shape: Quantised, w: Quantised, x: Quantised, bias: Quantised | None = None, *, out: Grid, options: dict[str, Any]
) -> Tensor:
    layer, w = _transposed(shape.values, x.values, w.values, options), w.holding(w.values.flip(1).flip(2))
    if x.dtype == "float32":
        return layer.hybrid(x.values, w, bias, asymmetric=True)
    return layer.of_integers(x, w, bias, out, _has_wide_sums(x, bias, options))
