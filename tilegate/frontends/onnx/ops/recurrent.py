"""Recurrent layers: one matmul for all the inputs, then a loop over time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.indexing import reverse_sequence
from tilegate.frontends.onnx.ops.linear import transposed
from tilegate.frontends.onnx.ops.maths import clamp, require_one_of, widened
from tilegate.frontends.onnx.registry import OPS, op
from tilegate.ir import Shape, Size
from tilegate.ops.primitive import require

Activation = Callable[[Tensor], Tensor]

# Those that are not ops, with their parameters as the ops name theirs.
_EXTRA: dict[str, Callable[..., Tensor]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: alpha * x + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: alpha * (beta * x).apply("tanh"),
}
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}


@dataclass(frozen=True)
class Weights:
    """A layer's weights for its input, or for its hidden state."""

    values: Tensor  # [directions, gates × hidden, depth]

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def times(self, x: Tensor, direction: int, first: Size, count: Size, time: Size | None = None) -> Tensor:
        """Multiply by some of one direction's columns. `x` is of one time, or else of all."""
        columns = transposed(self.values.at(0, direction)).slice(1, first, count)
        return x.cast(columns.dtype).matmul(columns)


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction of its layer."""

    index: int
    hidden: Size
    r: Weights
    r_bias: Tensor | None  # only if it was not added to the inputs already
    activations: Sequence[Activation]
    clip: float | None
    time: Size = 0

    def recur(self, h: Tensor, first: int, gates: int) -> Tensor:
        result = self.r.times(h, self.index, first * self.hidden, gates * self.hidden, self.time)
        return (
            result if self.r_bias is None else result + self.r_bias.slice(0, first * self.hidden, gates * self.hidden)
        )

    def gate(self, x: Tensor, index: int) -> Tensor:
        return x.slice(1, index * self.hidden, self.hidden)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else clamp(x, -self.clip, self.clip))


Cell = Callable[[_Direction, Tensor, Sequence[Tensor]], list[Tensor]]  # (…, projected input, states) -> states


@op("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(layer: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [layer.activate(0, projected + layer.recur(states[0], 0, 1))]

    return _layer(cell, ["Tanh"], x, Weights(w), Weights(r), bias, lengths, [h], **attributes)


@op("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(layer: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        [old] = states
        recurred = layer.recur(old, 0, 3 if linear_before_reset else 2)
        update, reset = (layer.activate(0, layer.gate(projected, k) + layer.gate(recurred, k)) for k in (0, 1))
        memory = reset * layer.gate(recurred, 2) if linear_before_reset else layer.recur(reset * old, 2, 1)
        return [(1 - update) * layer.activate(1, layer.gate(projected, 2) + memory) + update * old]

    return _layer(
        cell,
        ["Sigmoid", "Tanh"],
        x,
        Weights(w),
        Weights(r),
        bias,
        lengths,
        [h],
        bool(linear_before_reset),
        **attributes,
    )


@op("LSTM")
def lstm(x: Tensor, w: Tensor, r: Tensor, *others: Tensor | None, **attributes: Any) -> tuple[Tensor, ...]:
    return lstm_layer(x, Weights(w), Weights(r), *others, **attributes)


def lstm_layer(
    x: Tensor,
    w: Weights,
    r: Weights,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(layer: _Direction, projected: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        def opening(gate: int, memory: Tensor) -> Tensor:
            total = layer.gate(gates, gate)
            if peepholes is not None:
                total = total + widened(layer.gate(peepholes.slice(0, layer.index, 1), gate)) * memory
            return layer.activate(0, total)

        gates, memory = layer.recur(states[0], 0, 4) + projected, states[1]  # input, output, forget, cell
        admit = opening(0, memory)
        keep = 1 - admit if input_forget else opening(2, memory)
        memory = keep * memory + admit * layer.activate(1, layer.gate(gates, 3))
        return [opening(1, memory) * layer.activations[2](memory), memory]

    return _layer(cell, ["Sigmoid", "Tanh", "Tanh"], x, w, r, bias, lengths, [h, c], **attributes)


def _layer(
    cell: Cell,
    usual: list[str],
    x: Tensor,
    w: Weights,
    r: Weights,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    biases_apart: bool = False,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    require_one_of(direction, "direction", "forward", "reverse", "bidirectional")
    require(x.rank == w.values.rank == r.values.rank == 3, "its input and weights must have rank 3")
    builder, hidden, width = x.builder, r.shape[2], w.shape[1]
    require(hidden_size in (None, hidden), f"its hidden_size is {hidden_size}, but its weights have {hidden}")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    functions = list(_activations(activations or usual * 2, activation_alpha, activation_beta))
    x, runs = x.move(layout, 0), []
    for index, backward in enumerate(backwards):
        projected, r_bias = w.times(x, index, 0, width), None
        if bias is not None:
            w_bias, r_bias = (widened(bias.at(0, index).slice(0, start, width)) for start in (0, width))
            projected, r_bias = (projected + w_bias, r_bias) if biases_apart else (projected + (w_bias + r_bias), None)
        layer = _Direction(index, hidden, r, r_bias, functions[index * len(usual) :], clip)
        zeros = builder.full([x.shape[1], hidden], 0, projected.dtype)
        states = [zeros if each is None else widened(each.at(layout, index)).broadcast(zeros.shape) for each in initial]
        runs.append(_over_time(cell, layer, projected, states, lengths, backward))
    columns = ([each.cast(x.dtype).unsqueeze(-3) for each in column] for column in zip(*runs, strict=True))
    return tuple(joined.move(-2, 0) if layout else joined for joined in (builder.concat(each, -3) for each in columns))


def _over_time(
    cell: Cell,
    layer: _Direction,
    projected: Tensor,
    states: list[Tensor],
    lengths: Tensor | None,
    backward: bool,
) -> list[Tensor]:
    """Run a cell, and return the hidden state at each time, then the last states.

    Past a row's length the states stand still, and the output is 0. A row of no length ends with states of 0.
    """

    def in_order(x: Tensor) -> Tensor:
        return x if not backward else x.flip(0) if lengths is None else reverse_sequence(x, lengths)

    def body(time: Size, old: list[Tensor]) -> list[Tensor]:
        new = cell(replace(layer, time=time), inputs.at(0, time), old)
        if lengths is None:
            return [*new, new[0]]
        running = lengths.unsqueeze(1) > time
        return [*map(running.select, new, old), running.select(new[0], 0)]

    inputs = in_order(projected)
    *last, outputs = projected.builder.loop(states, body, projected.shape[0])
    if lengths is not None:
        last = [(lengths.unsqueeze(1) > 0).select(each, 0) for each in last]
    return [in_order(outputs), *last]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Make the layer's activation functions. Each takes the next alpha and beta if it has a use for them."""
    given, spellings = {"alpha": list(alphas), "beta": list(betas)}, {name.lower(): name for name in _PARAMETERS}
    for name in names:
        require(name.lower() in spellings, f"{name!r} is not an activation")
        name = spellings[name.lower()]
        parameters = {key: given[key].pop(0) for key in _PARAMETERS[name] if given[key]}
        yield partial(_EXTRA.get(name) or OPS["", name].function, **parameters)
