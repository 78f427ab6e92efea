"""Normalisations."""

from collections.abc import Iterable, Sequence

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node
from tilegate.frontends.onnx.ops.maths import in_float32, mean, nonzero, power, require_one_of, widened
from tilegate.frontends.onnx.ops.windows import Windows
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import dtype_of


def _moments(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the mean, the deviations and the variance. It takes two passes, as the mean of squares cancels."""
    axes = list(axes)
    average = mean(x, axes)
    deviations = x - average
    return average, deviations, mean(deviations * deviations, axes)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    scaled = x * scale.cast(x.dtype)
    return scaled if bias is None else scaled + bias.cast(x.dtype)


@op("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    average, deviations, variance = _moments(widened(x), range(x.axis(axis), x.rank))
    inverse, stash = 1 / (variance + epsilon).apply("sqrt"), dtype_of(stash_type)
    return _affine(deviations * inverse, scale, bias).cast(x.dtype), average.cast(stash), inverse.cast(stash)


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    inverse = 1 / (mean(wide * wide, range(x.axis(axis), x.rank)) + epsilon).apply("sqrt")
    return _affine(wide * inverse, scale, None).cast(scale.dtype), inverse.cast(dtype_of(stash_type))


@op("InstanceNormalization")
@in_float32
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _, deviations, variance = _moments(x, range(2, x.rank))
    return _affine(deviations / (variance + epsilon).apply("sqrt"), scale.along(1, x.rank), bias.along(1, x.rank))


@op("GroupNormalization")
@in_float32
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    grouped = x.unflatten(1, [num_groups, x.shape[1] // num_groups])
    _, deviations, variance = _moments(grouped, range(2, grouped.rank))
    # They have a value for each group in opset 18, and for each channel since.
    scale, bias = (
        each.reshape([num_groups, each.shape[0] // num_groups]).along(1, grouped.rank) for each in (scale, bias)
    )
    return _affine(deviations / (variance + epsilon).apply("sqrt"), scale, bias).reshape(x.shape)


@op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    node: Node,
) -> tuple[Tensor, ...]:
    def per_channel(values: Tensor) -> Tensor:
        return values.cast(wide.dtype).along(min(1, x.rank - 1), x.rank)

    def updated(old: Tensor, new: Tensor) -> Tensor:
        return (per_channel(old) * momentum + new * (1 - momentum)).cast(old.dtype).reshape(old.shape)

    wide = widened(x)
    statistics: tuple[Tensor, ...] = ()
    if training_mode or (node.opset < 14 and node.wants(1)):
        average, deviations, variance = _moments(wide, [0, *range(2, x.rank)] if spatial else [0])
        statistics = updated(running_mean, average), updated(running_variance, variance)
        statistics += tuple(each.cast(x.dtype).reshape(running_mean.shape) for each in (average, variance))
    else:
        deviations, variance = wide - per_channel(running_mean), per_channel(running_variance)
    factor = per_channel(scale) / (variance + epsilon).apply("sqrt")
    return _affine(deviations, factor, per_channel(bias)).cast(x.dtype), *statistics


@op("MeanVarianceNormalization")
@in_float32
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, deviations, variance = _moments(x, axes or range(x.rank))
    return deviations / (variance.apply("sqrt") + epsilon)


@op("LpNormalization")
@in_float32
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require_one_of(p, "p", 1, 2)
    norm = power(power(x.apply("abs"), p).reduce("add", [axis]), 1 / p)
    return norm.eq(0).select(0, x / nonzero(norm))


@op("LRN")
@in_float32
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    windows = Windows.over(x.shape[1:], [size, *[1] * (x.rank - 2)], auto_pad="SAME_UPPER")
    squares = windows.reduce(windows.pad(x * x, 0), "add")
    return windows.unwrap(x / power(bias + alpha / size * squares, beta))
