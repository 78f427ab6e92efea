"""Simple recurrent layers, and the loop over time that LSTMs share with them."""

from collections.abc import Callable, Sequence

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import plus
from tilegate.frontends.tflite.fixed_point import rescale
from tilegate.frontends.tflite.hybrid import dequantised, times_rows
from tilegate.frontends.tflite.ops.activations import activated
from tilegate.frontends.tflite.products import Product
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded
from tilegate.frontends.tflite.registry import quantised
from tilegate.ir import Size
from tilegate.ops.primitive import require

FLOAT_OR_HYBRID = ("float32", "int8", "uint8")

Step = Callable[[list[Tensor], list[Tensor]], list[Tensor]]  # from one time's inputs and the states, to the next states


def over_time(step: Step, inputs: Sequence[Tensor], states: Sequence[Tensor], axis: int, backward: bool) -> Tensor:
    """Run a step for each time along `axis`, and stack the first state. Inputs of two axes are a single time."""
    builder, sample = inputs[0].builder, inputs[0]
    batch = sample.shape[0] if sample.rank == 2 else sample.shape[1 - axis]
    states = [state.reshape([batch, state.shape[-1]]) for state in states]
    if sample.rank == 2:
        return step(list(inputs), states)[0]
    length = sample.shape[axis]

    def trip(number: Size, carried: list[Tensor]) -> list[Tensor]:
        time = length - 1 - number if backward else number
        following = step([x.at(axis, time) for x in inputs], carried)
        return [*following, following[0]]

    stacked = builder.loop(states, trip, length)[-1]
    return (stacked.flip(0) if backward else stacked).move(0, axis)


def both_ways(forward: Tensor, backward: Tensor, merge: bool) -> list[Tensor]:
    return [forward.builder.concat([forward, backward], -1)] if merge else [forward, backward]


def _rnn(
    x: Quantised, layer: Sequence[Quantised], activation: str, time_major: bool, asymmetric: bool, backward: bool
) -> Tensor:
    require(x.dtype == "float32", f"its input is {x.dtype}")
    weights, recurrent, bias, state = layer

    def step(inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        return [activated(inputs[0] + times_rows(states[0], recurrent, asymmetric), activation)]

    driven = times_rows(x.values, weights, asymmetric) + bias.values
    return over_time(step, [driven], [state.values], 0 if time_major else 1, backward)


@quantised("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", dtypes=FLOAT_OR_HYBRID)
def rnn(
    x: Quantised, *layer: Quantised, activation: str, time_major: bool = False, asymmetric_quantize_inputs: bool = False
) -> Tensor:
    return _rnn(x, layer, activation, time_major, asymmetric_quantize_inputs, backward=False)


@quantised("BIDIRECTIONAL_SEQUENCE_RNN", dtypes=FLOAT_OR_HYBRID)
def bidirectional_rnn(
    x: Quantised,
    *layers: Quantised,
    activation: str,
    time_major: bool = False,
    merge_outputs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> list[Tensor]:
    require(len(layers) == 8, "tilegate does not support its auxiliary input")
    forward = _rnn(x, layers[:4], activation, time_major, asymmetric_quantize_inputs, backward=False)
    backward = _rnn(x, layers[4:], activation, time_major, asymmetric_quantize_inputs, backward=True)
    return both_ways(forward, backward, merge_outputs)


@quantised("SVDF", dtypes=FLOAT_OR_HYBRID)
def svdf(
    x: Quantised,
    feature_weights: Quantised,
    time_weights: Quantised,
    bias: Quantised | None,
    state: Quantised,
    *,
    out: Grid,
    activation: str,
    rank: int,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    """Add one feature to each filter's memory, weigh the memories, and sum each unit's `rank` filters."""

    def weighed(features: Tensor, weights: Tensor) -> Tensor:
        filters, length = weights.shape
        past = state.values.reshape([features.shape[0], filters, length]).slice(2, 1, length - 1)
        memories = features.builder.concat([past, features.unsqueeze(2)], 2).cast(weights.dtype)
        terms = memories.unflatten(1, [filters // rank, rank]) * folded(weights.unflatten(0, [filters // rank, rank]))
        return plus(terms.reduce("add", [2, 3], keep=False), bias.values if bias else None)

    if x.dtype == "float32":
        features = times_rows(x.values, feature_weights, asymmetric_quantize_inputs)
        return activated(weighed(features, dequantised(time_weights)), activation)
    # On integers, LiteRT applies no activation.
    total = Product(x.values, feature_weights.values.transpose([1, 0])).centred(x.zero, 0)
    features = rescale(total, x.scale * feature_weights.scale / state.scale, state.grid)
    return rescale(weighed(features, time_weights.centred()), state.scale * time_weights.scale / out.scale, out)
