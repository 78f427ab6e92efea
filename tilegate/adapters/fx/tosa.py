"""What the common TOSA ops compute on floats, in torch's ops. ExecuTorch's Arm passes lower a graph to these.

Most have no kernel there, and the rest run outside torch, where no trace can follow. Images are NHWC.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilegate.adapters.fx.tracing import tensors_in

Sizes = Sequence[int]


def meaning(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any] | None:
    """Return the function for an op such as `tosa.ADD.default`, if there is one that takes these arguments."""
    function = _MEANINGS.get(op.removeprefix("tosa.").removesuffix(".default")) if op.startswith("tosa.") else None
    if function is None or any(each.dtype != torch.float32 for each in tensors_in(args)):
        return None
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return None
    return function


def _padded(image: Tensor, pad: Sizes, value: float = 0.0) -> Tensor:
    """Return an image as NCHW, with its padding."""
    top, bottom, left, right = pad
    return functional.pad(image.permute(0, 3, 1, 2), (left, right, top, bottom), value=value)


def _convolved(
    image: Tensor, oihw: Tensor, bias: Tensor, stride: Sizes, pad: Sizes, dilation: Sizes, groups: int
) -> Any:
    return functional.conv2d(_padded(image, pad), oihw, None, stride, 0, dilation, groups).permute(0, 2, 3, 1) + bias


def _conv2d(image: Tensor, ohwi: Tensor, bias: Tensor, stride: Sizes, pad: Sizes, dilation: Sizes) -> Tensor:
    return _convolved(image, ohwi.permute(0, 3, 1, 2), bias, stride, pad, dilation, groups=1)


def _depthwise_conv2d(image: Tensor, hwcm: Tensor, bias: Tensor, stride: Sizes, pad: Sizes, dilation: Sizes) -> Tensor:
    oihw = hwcm.flatten(2).permute(2, 0, 1).unsqueeze(1)
    return _convolved(image, oihw, bias, stride, pad, dilation, groups=hwcm.shape[2])


def _max_pool2d(image: Tensor, kernel: Sizes, stride: Sizes, pad: Sizes) -> Tensor:
    return functional.max_pool2d(_padded(image, pad, -torch.inf), kernel, stride).permute(0, 2, 3, 1)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "CONV2D": _conv2d,
    "DEPTHWISE_CONV2D": _depthwise_conv2d,
    "MAX_POOL2D": _max_pool2d,
    "MATMUL": lambda a, b: torch.bmm(a, b),
    "ADD": lambda a, b: a + b,
    "SUB": lambda a, b: a - b,
    "MUL": lambda a, b: a * b,
    "CLAMP": lambda x, low, high: x.clamp(low, high),
    "SIGMOID": lambda x: x.sigmoid(),
    "TANH": lambda x: x.tanh(),
    "CONST_SHAPE": lambda sizes: list(sizes),
    "RESHAPE": lambda x, sizes: x.reshape(sizes).clone(),
    "TRANSPOSE": lambda x, axes: x.permute(axes).contiguous(),
    "CONCAT": lambda parts, *, axis: torch.cat(parts, axis),
}
