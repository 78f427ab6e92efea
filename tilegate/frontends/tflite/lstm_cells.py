"""One step of an LSTM, in each of its two kinds of arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.activations import sigmoid
from tilegate.frontends.onnx.ops.maths import clamp, mean, plus
from tilegate.frontends.tflite.fixed_point import decomposed, divide_by_power, requantize, rescale
from tilegate.frontends.tflite.fractions import SHORT, inverse_root
from tilegate.frontends.tflite.hybrid import dequantised, times_rows
from tilegate.frontends.tflite.ops.activations import activated
from tilegate.frontends.tflite.products import Product
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.ops.primitive import IllTyped

INPUT, FORGET, CELL, OUTPUT = range(4)
_OPERANDS = 23  # after the layer's input


@dataclass(frozen=True)
class Gate:
    weights: Quantised
    recurrent: Quantised
    bias: Quantised
    peephole: Quantised | None
    norm: Quantised | None


@dataclass(frozen=True)
class Layer:
    """An LSTM's operands by their roles. Without an input gate, it takes in what it forgets."""

    gates: dict[int, Gate]
    projection: Quantised | None
    projection_bias: Tensor | None
    output_state: Quantised
    cell_state: Quantised
    cell_clip: float
    projection_clip: float

    @classmethod
    def of(cls, operands: Sequence[Quantised | None], cell_clip: float, projection_clip: float) -> Self:
        given = [*operands, *[None] * (_OPERANDS - len(operands))]
        peepholes = [given[8], given[9], None, given[10]]
        gates = {
            gate: Gate(weights, _needed(given[4 + gate]), _needed(given[11 + gate]), peepholes[gate], given[19 + gate])
            for gate, weights in enumerate(given[:4])
            if weights is not None
        }
        projection, bias = given[15:17]
        states = _needed(given[17]), _needed(given[18])
        return cls(gates, projection, bias.values if bias else None, *states, cell_clip, projection_clip)


def _needed(operand: Quantised | None) -> Quantised:
    if operand is None:
        raise IllTyped("it lacks a weight, a bias or a state")
    return operand


def _clipped(x: Tensor, limit: float) -> Tensor:
    return clamp(x, -limit, limit) if limit > 0 else x


@dataclass(frozen=True)
class FloatCell:
    """Its weights may have 8 bits."""

    layer: Layer
    activation: str
    asymmetric: bool

    def driven(self, x: Quantised) -> list[Tensor]:
        """Compute what the input gives each gate, for all times at once."""
        return [
            plus(times_rows(x.values, gate.weights, self.asymmetric), None if gate.norm else gate.bias.values)
            for gate in self.layer.gates.values()
        ]

    def step(self, inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        layer, (output, cell) = self.layer, states
        driven = dict(zip(layer.gates, inputs, strict=True))

        def gate(which: int, cell: Tensor) -> Tensor:
            return self._gate(layer.gates[which], driven[which], output, cell)

        kept = sigmoid(gate(FORGET, cell))
        taken = sigmoid(gate(INPUT, cell)) if INPUT in driven else 1 - kept
        cell = _clipped(kept * cell + taken * activated(gate(CELL, cell), self.activation), layer.cell_clip)
        hidden = sigmoid(gate(OUTPUT, cell)) * activated(cell, self.activation)
        if layer.projection is None:
            return [hidden, cell]
        projected = plus(times_rows(hidden, layer.projection, self.asymmetric), layer.projection_bias)
        return [_clipped(projected, layer.projection_clip), cell]

    def _gate(self, gate: Gate, driven: Tensor, output: Tensor, cell: Tensor) -> Tensor:
        if gate.recurrent.values.rank == 1:  # a diagonal matrix
            total = driven + output * gate.recurrent.values
        else:
            total = driven + times_rows(output, gate.recurrent, self.asymmetric)
        if gate.peephole is not None:
            total += dequantised(gate.peephole) * cell
        if gate.norm is None:
            return total
        centred = total - mean(total, [-1])
        return centred / (mean(centred * centred, [-1]) + 1e-8).apply("sqrt") * gate.norm.values + gate.bias.values


@dataclass(frozen=True)
class IntegerCell:
    """Inputs and outputs have 8 bits. Gates have 16, in Q3 before their activation, and so has the cell."""

    layer: Layer
    intermediates: Sequence[Grid]  # each gate's before it is normalised, and then the hidden state's
    out: Grid

    @property
    def _cell_power(self) -> int:
        return round(float(np.log2(self.layer.cell_state.scale32)))

    def _gate_scale(self, which: int) -> np.float32:
        return self.intermediates[which].scale32 if self.layer.gates[which].norm else np.float32(2**-12)

    def _through(self, x: Quantised, weights: Quantised, bias: Tensor | None, scale: np.float32) -> Tensor:
        total = Product(x.values, weights.values.transpose([1, 0])).centred(x.zero, 0, bias)
        return rescale(total, weights.scale32 * x.scale32 / scale)

    def driven(self, x: Quantised) -> list[Tensor]:
        """Compute what the input gives each gate, for all times at once."""
        parts = []
        for which, gate in self.layer.gates.items():
            bias = None if gate.norm else gate.bias.values
            parts.append(_short(self._through(x, gate.weights, bias, self._gate_scale(which))).cast("int16"))
        return parts

    def step(self, inputs: list[Tensor], states: list[Tensor]) -> list[Tensor]:
        layer, output, cell = self.layer, self.layer.output_state.holding(states[0]), states[1].cast("int32")
        driven = dict(zip(layer.gates, inputs, strict=True))

        def gate(which: int, cell: Tensor) -> Tensor:
            return self._gate(which, driven[which].cast("int32"), output, cell)

        kept = SHORT.logistic(gate(FORGET, cell), 3)
        taken = SHORT.logistic(gate(INPUT, cell), 3) if INPUT in driven else SHORT.one - kept
        added = requantize(taken, SHORT.tanh(gate(CELL, cell), 3), 30 + self._cell_power, "away")
        cell = _short(requantize(kept, cell, 15, "away") + added.cast("int16").cast("int32"))
        cell = _clipped(cell, min(int(layer.cell_clip / layer.cell_state.scale32), SHORT.one))
        hidden = SHORT.logistic(gate(OUTPUT, cell), 3) * SHORT.tanh(cell, 15 + self._cell_power)
        return [self._output(hidden), cell.cast("int16")]

    def _gate(self, which: int, driven: Tensor, output: Quantised, cell: Tensor) -> Tensor:
        gate, scale = self.layer.gates[which], self._gate_scale(which)
        total = _short(driven + self._through(output, gate.recurrent, None, scale))
        if gate.peephole is not None:
            real = gate.peephole.scale32 * 2.0**self._cell_power / scale
            total = _short(total + rescale(gate.peephole.values.cast("int32") * cell, real))
        return total if gate.norm is None else _normalised(total, gate.norm, gate.bias.values)

    def _output(self, hidden: Tensor) -> Tensor:
        """Bring a product of two Q0 values to 8 bits, and project it."""
        layer, grid = self.layer, self.intermediates[-1]
        real = np.float32(2**-30) / grid.scale32
        if layer.projection is None:
            return rescale(hidden, real, grid)
        grid = Grid("int8", grid.scales, -grid.zeros)  # LiteRT negates this zero point before a projection
        narrow, state = Quantised(grid.saturate(rescale(hidden, real) + grid.zero), grid), layer.output_state
        total = self._through(narrow, layer.projection, layer.projection_bias, state.scale32) + state.zero
        return _clipped(state.grid.saturate(total), min(int(layer.projection_clip / self.out.scale32), 127))


def _short(x: Tensor) -> Tensor:
    return clamp(x, -SHORT.one - 1, SHORT.one)


def _normalised(x: Tensor, weights: Quantised, bias: Tensor) -> Tensor:
    """Normalise each row of a gate, with 10 more bits in its mean and in the result."""
    count, wide = x.builder.assumptions.static(x.shape[-1]), x.cast("int64")
    centre = wide.reduce("add", [-1]) * 1024 / count
    variance = (((wide * wide).reduce("add", [-1]) * (2**20 // count) - centre * centre) / 2**20).cast("int32")
    root, shift = inverse_root((variance < 1).select(max(1, int(10000 * weights.scale32)), variance))
    unit = requantize(x * 1024 - centre.cast("int32"), root, shift + 31, "twice")
    scaled = divide_by_power(unit * weights.values.cast("int32") + bias, 10)
    multiplier, exponent = decomposed(weights.scale32)
    return _short(requantize(scaled, multiplier, 31 - 12 - exponent, "twice"))
