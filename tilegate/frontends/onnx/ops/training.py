"""Optimiser steps. Their operands are a rate, a step count, and then one list of tensors after another."""

from collections.abc import Callable, Sequence

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import nonzero, require_one_of
from tilegate.frontends.onnx.registry import op
from tilegate.ops.primitive import require

TRAINING = "ai.onnx.preview.training"


def _each(update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], lists: int) -> tuple[Tensor, ...]:
    count, rest = divmod(len(tensors), lists)
    require(not rest, f"its tensors do not make {lists} lists of one length")
    rows = [update(*tensors[index::count]) for index in range(count)]
    return tuple(each for column in zip(*rows, strict=True) for each in column)


@op("Adagrad", domain=TRAINING)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0,
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return [x - decayed.cast(x.dtype) * gradient / (squares.apply("sqrt") + epsilon), squares]

    decayed = rate / (1 + step.cast(rate.dtype) * decay_factor)
    return _each(update, tensors, 3)


@op("Momentum", domain=TRAINING)
def momentum(
    rate: Tensor, step: Tensor, *tensors: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (step > 0).select(beta * gradient, gradient)
        return [x - rate.cast(x.dtype) * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity]

    require_one_of(mode, "mode", "standard", "nesterov")
    return _each(update, tensors, 3)


@op("Adam", domain=TRAINING)
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0,
    norm_coefficient_post: float = 0,
) -> tuple[Tensor, ...]:
    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - unbiased.cast(x.dtype) * velocity / (squares.apply("sqrt") + epsilon)
        return [(1 - norm_coefficient_post) * moved, velocity, squares]

    first, second = (1 - rate.builder.elementwise("pow", decay, step.cast(rate.dtype)) for decay in (alpha, beta))
    unbiased = (step > 0).select(rate * second.apply("sqrt") / nonzero(first), rate)
    return _each(update, tensors, 4)
