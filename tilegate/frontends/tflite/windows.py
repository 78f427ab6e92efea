"""The geometry that convolutions and pools share, for tensors whose channels come last."""

from collections.abc import Sequence

import tflite

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.ir import Size

_PADDINGS = {tflite.Padding.SAME: "SAME_UPPER", tflite.Padding.VALID: "VALID"}


def windows_over(
    extents: Sequence[Size], kernel: Sequence[int], padding: int, strides: Sequence[int], dilations: Sequence[int] = ()
) -> Windows:
    return Windows.over(tuple(extents), kernel, strides, dilations, auto_pad=_PADDINGS[padding])


def patches(padded: Tensor, windows: Windows) -> Tensor:
    """Turn `[batch, *extents, channels]` into `[batch, *positions, *kernel, channels]`, all in one strided copy."""
    return windows.slide(padded.move(-1, 1)).move(1, -1)
