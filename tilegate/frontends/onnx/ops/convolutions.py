"""Convolutions, as matmuls on windows of their input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import ints, sizes
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Size
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require


class Convolution:
    """Weights `[1, (groups), out, *kernel, in]` times patches `[batch, (groups), *kernel, in, *positions]`."""

    def __init__(self, x: Tensor, w: Tensor, windows: Windows, groups: int, fill: Tensor | float = 0) -> None:
        require(x.rank == w.rank and groups > 0, "its input, weights and groups do not fit together")
        channels = x.builder.assumptions.same(x.shape[1], w.shape[1] * groups)
        self.groups = [groups] if groups > 1 else []
        self.batch, self.contract, self.rank = 1 + len(self.groups), windows.rank + 1, windows.rank
        self.weights = w.unflatten(0, [1, *self.groups, w.shape[0] // groups]).move(self.batch + 1, -1)
        grouped = x.unflatten(1, [*self.groups, channels // groups])
        patches = windows.slide(windows.pad(grouped, fill))
        kernel = range(grouped.rank, patches.rank)
        self.patches = patches.transpose([*range(self.batch), *kernel, *range(self.batch, grouped.rank)])

    def product(self) -> Tensor:
        return self.weights.matmul(self.patches, self.batch, self.contract)

    def per_channel(self, values: Tensor) -> Tensor:
        """Shape one value, or one for each output channel, to broadcast against the product."""
        if product(values.shape) == 1:
            return values.reshape(())
        return values.reshape([*self.weights.shape[: self.batch + 1], *[1] * self.rank])

    def finish(self, result: Tensor) -> Tensor:
        return result.flatten(1, self.batch + 1)

    def with_bias(self, bias: Tensor | None) -> Tensor:
        result = self.product()
        result = result if bias is None else result + self.per_channel(bias).cast(result.dtype)
        return self.finish(result.cast(self.patches.dtype))


@op("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any) -> Tensor:
    return Convolution(x, w, Windows.of_weights(x, w, **geometry), group).with_bias(bias)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    """Convolve the input, spread out by its strides, with the kernel turned round."""
    windows = Windows.of_weights(x, w, **geometry)
    extents, strides, spans = x.shape[2:], windows.strides, windows.spans
    extra: Sequence[Size] = output_padding or [0] * windows.rank
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Sequence[Size] = output_shape[-windows.rank :] or [
            extent * stride for extent, stride in zip(extents, strides, strict=True)
        ]
        axes = zip(extents, strides, spans, extra, wanted, strict=True)
        totals = [stride * (extent - 1) + span + more - size for extent, stride, span, more, size in axes]
        cut = [x.builder.assumptions.maximum(total, 0) for total in totals]
        windows = windows.padded_by(cut, more_at_end=auto_pad == "SAME_UPPER")
        extra = [more + part - total for more, part, total in zip(extra, cut, totals, strict=True)]
    low = [span - 1 - cut for span, cut in zip(spans, windows.low, strict=True)]
    ends = zip(spans, windows.high, extra, strides, strict=True)
    high = [span - cut + more - stride for span, cut, more, stride in ends]
    for axis in range(2, w.rank):
        w = w.flip(axis)
    w = w.unflatten(0, [group, w.shape[0] // group]).move(2, 1).flatten(0, 2)
    dense = replace(windows, strides=[1] * windows.rank, low=low, high=high)
    return Convolution(_spread(x, strides), w, dense, group).with_bias(bias)


def _spread(x: Tensor, strides: Sequence[int]) -> Tensor:
    """Put `stride - 1` zeros after each spatial element."""
    if set(strides) == {1}:
        return x
    spaced = x.reshape([*x.shape[:2], *(each for extent in x.shape[2:] for each in (extent, 1))])
    padded = spaced.pad([0] * spaced.rank, [0, 0, *(each for stride in strides for each in (0, stride - 1))])
    return padded.reshape(
        [*x.shape[:2], *(extent * stride for extent, stride in zip(x.shape[2:], strides, strict=True))]
    )


@op("Col2Im")
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    """Add each element to the place that a window would have read it from."""
    builder, extents = columns.builder, tuple(sizes(image_shape))
    windows = Windows.over(extents, ints(block_shape), **geometry)
    padded: list[Size] = [sum(axis) for axis in zip(windows.low, extents, windows.high, strict=True)]
    places = windows.taps(builder.iota([product(padded)]).reshape(padded)).flatten()
    batch, channels = columns.shape[0], columns.shape[1] // product(windows.kernel)
    canvas = builder.full([batch, channels, product(padded)], 0, columns.dtype)
    image = canvas.scatter(places.ranked(3), columns.reshape([batch, channels, *places.shape]), 2, "add")
    image = image.unflatten(2, padded)
    for axis, extent in enumerate(extents):
        image = image.slice(2 + axis, windows.low[axis], extent)
    return image
