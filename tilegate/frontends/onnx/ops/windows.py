"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import pad_with, require_one_of
from tilegate.ir import Shape, Size
from tilegate.ir.sizes import maximum
from tilegate.ops.primitive import require


@dataclass(frozen=True)
class Windows:
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    low: Sequence[Size]
    high: Sequence[Size]

    @classmethod
    def over(
        cls,
        extents: Shape,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> Self:
        """Make the window that a node's attributes describe, for an input with these spatial sizes."""
        require_one_of(auto_pad or "NOTSET", "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        rank = len(extents)
        strides, dilations = strides or [1] * rank, dilations or [1] * rank
        pads = pads if pads and auto_pad != "VALID" else [0] * (2 * rank)
        fitting = len(kernel_shape) == len(strides) == len(dilations) == rank > 0 and len(pads) == 2 * rank
        require(fitting, f"its kernel, strides, dilations and pads do not all fit {rank} spatial axes")
        require(min(*kernel_shape, *strides, *dilations) > 0, "its kernel, strides and dilations must be positive")
        windows = cls(kernel_shape, strides, dilations, pads[:rank], pads[rank:])
        if not auto_pad.startswith("SAME"):
            return windows
        axes = zip(extents, strides, windows.spans, strict=True)
        totals = [maximum(span - 1 - (extent - 1) % stride, 0) for extent, stride, span in axes]
        return windows.padded_by(totals, more_at_end=auto_pad == "SAME_UPPER")

    @classmethod
    def of_weights(cls, x: Tensor, w: Tensor, kernel_shape: Sequence[int] = (), **attributes: Any) -> Self:
        kernel = [x.builder.assumptions.static(size) for size in w.shape[2:]]
        require(
            list(kernel_shape) in ([], kernel), f"its kernel_shape is {kernel_shape}, but its weights have {kernel}"
        )
        return cls.over(x.shape[2:], kernel, **attributes)

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def padded_by(self, totals: Sequence[Size], more_at_end: bool) -> Self:
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return replace(self, low=less, high=more) if more_at_end else replace(self, low=more, high=less)

    def rounded_up(self) -> Self:
        """Make room for one more window, as `ceil_mode` asks, unless it would start past the input."""
        axes = zip(self.high, self.strides, self.spans, strict=True)
        high = [
            max(end, min(end + stride - 1, span - 1)) if isinstance(end, int) else end for end, stride, span in axes
        ]
        return replace(self, high=high)

    def pad(self, x: Tensor, fill: Tensor | float) -> Tensor:
        others = [0] * (x.rank - self.rank)
        return pad_with(x, [*others, *self.low], [*others, *self.high], fill)

    def slide(self, padded: Tensor) -> Tensor:
        """Turn `[..., *extents]` into `[..., *positions, *kernel]`."""
        return padded.window(self.kernel, self.strides, self.dilations)

    def taps(self, padded: Tensor) -> Tensor:
        """Turn `[..., *extents]` into `[*kernel, ..., *positions]`, so that reducing leaves long rows."""
        windows = self.slide(padded)
        return windows.transpose([*range(padded.rank, windows.rank), *range(padded.rank)])

    def reduce(self, padded: Tensor, combine: str) -> Tensor:
        """Reduce each window. The kernel's axes are kept in front, with size 1."""
        return self.taps(padded).reduce(combine, range(self.rank))

    def unwrap(self, reduced: Tensor) -> Tensor:
        return reduced.reshape(reduced.shape[self.rank :])
