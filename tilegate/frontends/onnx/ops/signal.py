"""Fourier transforms, as matmuls with tables of sines and cosines. A complex number is a last axis of 2."""

import math

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.onnx.node import Node, integer, size
from tilegate.frontends.onnx.ops.maths import in_float32, positions
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import Size
from tilegate.ops.primitive import require


def _basis(builder: Builder, inputs: Size, parts: Size, outputs: Size, length: Size, sign: int) -> Tensor:
    """Make the matrix that multiplies by exp(sign × 2πi × input × output / length).

    Its axes are `[input, its part, output, its part]`.
    """
    require(parts in (1, 2), "the last axis of its signal must be 1, for real numbers, or 2, for complex ones")
    j, part_in, k, part_out = (builder.iota([n]).along(axis, 4) for axis, n in enumerate((inputs, parts, outputs, 2)))
    # The phase in quarter steps, exact in integers however long the signal. A sine is a cosine a quarter turn on.
    quarters = (4 * sign * (j * k) + (part_in - part_out) * length).apply("rem", 4 * length)
    cosine = (quarters.cast("float64") * (math.pi / 2) / length).apply("cos")
    return quarters.apply("abs").apply("rem", 2 * length).eq(length).select(0, cosine)


@op("DFT")
@in_float32
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Tensor:
    along = x.axis((-2 if node.opset >= 20 else 1) if axis is None else integer(axis))
    require(along < x.rank - 1, "its last axis holds the parts of a number, and cannot be transformed")
    to_real, given = bool(inverse and onesided), x.shape[along]
    length = size(dft_length) if dft_length is not None else 2 * (given - 1) if to_real else given
    half = length // 2 + 1
    used = x.builder.assumptions.minimum(given, half if to_real else length)  # the rest is cut off, or zeros
    basis = _basis(
        x.builder, used, x.shape[-1], half if onesided and not inverse else length, length, 1 if inverse else -1
    )
    if to_real:  # all but the first and the middle frequency stand for their conjugates too
        unpaired = positions(basis, 0).eq(0) | (2 * positions(basis, 0)).eq(length)
        basis = unpaired.select(basis, 2 * basis).slice(3, 0, 1)
    result = x.slice(along, 0, used).move(along, -2).matmul(basis.cast(x.dtype), contract=2)
    return (result / length if inverse else result).move(-2, along)


@op("STFT")
@in_float32
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    given = size(frame_length) if frame_length is not None else (signal.shape[1] if window is None else window.shape[0])
    length = signal.builder.assumptions.static(given)
    frames = signal.move(1, 2).window([length], [integer(frame_step)], [1]).move(1, 3)
    basis = _basis(signal.builder, length, signal.shape[2], length // 2 + 1 if onesided else length, length, -1)
    basis = basis.cast(signal.dtype)
    return frames.matmul(basis if window is None else basis * window.along(0, 4), contract=2)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lower: Tensor, upper: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """Make triangles whose corners are evenly spaced in mels, each moved down to a whole frequency bin."""

    def corner(offset: int) -> Tensor:
        pitch = low + (builder.iota([count]) + offset).cast("float64") * ((high - low) / (count + 2))
        return (700 * (pitch.apply("exp") - 1) * (length + 1) / sample_rate.cast("float64")).apply("floor")

    builder, count, length = bands.builder, size(bands), size(dft_length)
    low, high = ((1 + edge.cast("float64") / 700).apply("log") for edge in (lower, upper))
    left, centre, right = map(corner, range(3))
    bins = builder.iota([length // 2 + 1, 1]).cast("float64")
    rising, falling = (bins - left) / (centre - left).max(1), (right - bins) / (right - centre).max(1)
    slopes = (bins < centre).select(rising, falling)
    return bins.eq(centre).select(1, slopes.max(0)).cast(dtype_of(output_datatype))
