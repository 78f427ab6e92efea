"""Activation functions."""

import math

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node
from tilegate.frontends.onnx.ops.maths import arg_extreme, clamp, expm1, in_float32, log1p, positions, require_one_of
from tilegate.frontends.onnx.registry import op
from tilegate.ir.dtypes import is_float


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return x.max(0)


@op("LeakyRelu")
@in_float32
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return (x < 0).select(x * alpha, x)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).select(x * slope, x)


@op("ThresholdedRelu")
@in_float32
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x > alpha).select(x, 0)


@op("Shrink")
@in_float32
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """Shift integers as floats, and then truncate, as runtimes do. The spec's own function truncates the bias first."""
    wide = x if is_float(x.dtype) else x.cast("float64")
    return (wide < -lambd).select(wide + bias, (wide > lambd).select(wide - bias, 0)).cast(x.dtype)


@op("Elu")
@in_float32
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x < 0).select(alpha * expm1(x.min(0)), x)


@op("Selu")
@in_float32
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("Celu")
@in_float32
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.max(0) + alpha * expm1(x.min(0) / alpha)


@op("Sigmoid")
@in_float32
def sigmoid(x: Tensor) -> Tensor:
    small = (-x.apply("abs")).apply("exp")  # exp(-x) itself would overflow
    return (x < 0).select(small, 1) / (1 + small)


@op("HardSigmoid")
@in_float32
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(x * alpha + beta, 0, 1)


@op("HardSwish")
@in_float32
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=float(np.float32(1 / 6)))  # its definition holds this in an attribute


@op("Swish")
@in_float32
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x if alpha == 1 else x * alpha)


@op("Softplus")
@in_float32
def softplus(x: Tensor) -> Tensor:
    return x.max(0) + log1p((-x.apply("abs")).apply("exp"))


@op("Softsign")
@in_float32
def softsign(x: Tensor) -> Tensor:
    return x / (1 + x.apply("abs"))


@op("Mish")
@in_float32
def mish(x: Tensor) -> Tensor:
    return x * softplus(x).apply("tanh")


@op("Gelu")
@in_float32
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_one_of(approximate, "approximate", "none", "tanh")
    if approximate == "tanh":
        two_over_pi, cubic = float(np.float32(2 / math.pi)), float(np.float32(0.044715))  # as its definition has them
        return 0.5 * x * (1 + (math.sqrt(two_over_pi) * (x + cubic * (x * x * x))).apply("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf"))


def _softmax_axes(x: Tensor, axis: int | None, node: Node) -> list[int]:
    """Find the axes to normalise over. Before opset 13, all those from `axis` on count as one."""
    if node.opset < 13:
        return list(range(x.axis(min(1, x.rank - 1) if axis is None else axis), x.rank))
    return [x.axis(-1 if axis is None else axis)]


@in_float32
def softmax_over(x: Tensor, axes: list[int]) -> Tensor:
    weights = (x - x.reduce("max", axes)).apply("exp")
    return weights / weights.reduce("add", axes)


@op("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    return softmax_over(x, _softmax_axes(x, axis, node))


@op("LogSoftmax")
@in_float32
def log_softmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    axes = _softmax_axes(x, axis, node)
    shifted = x - x.reduce("max", axes)
    return shifted - shifted.apply("exp").reduce("add", axes).apply("log")


@op("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    axes = _softmax_axes(x, axis, node)
    rows = x.flatten(axes[0], axes[-1] + 1)
    return positions(rows, axes[0]).eq(arg_extreme(rows, "max", axes[0])).cast(x.dtype).reshape(x.shape)
