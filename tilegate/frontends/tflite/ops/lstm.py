"""LSTM layers: in floats, with 8-bit weights, and wholly in integers."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.lstm_cells import FloatCell, IntegerCell, Layer
from tilegate.frontends.tflite.ops.recurrent import FLOAT_OR_HYBRID, both_ways, over_time
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.frontends.tflite.registry import Node, quantised
from tilegate.ops.primitive import require

Operands = Sequence[Quantised | None]
_WEIGHTS = 17  # how many operands one direction has, before its two states


def _run(x: Quantised, cell: FloatCell | IntegerCell, options: Mapping[str, Any], backward: bool = False) -> Tensor:
    states = [cell.layer.output_state.values, cell.layer.cell_state.values]
    return over_time(cell.step, cell.driven(x), states, 0 if options.get("time_major") else 1, backward)


def _float_cell(layer: Layer, activation: str, options: Mapping[str, Any]) -> FloatCell:
    return FloatCell(layer, activation, options["asymmetric_quantize_inputs"])


@quantised("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", dtypes=FLOAT_OR_HYBRID)
def lstm(
    x: Quantised, *operands: Quantised | None, out: Grid, node: Node, activation: str, options: Mapping[str, Any]
) -> Tensor:
    require(not options.get("kernel_type"), "tilegate does not support its basic kernel")
    layer = Layer.of(operands, options["cell_clip"], options["proj_clip"])
    if x.dtype == "float32":
        return _run(x, _float_cell(layer, activation, options), options)
    is_usual = x.dtype == "int8" and len(node.intermediates) == 5
    require(is_usual, "tilegate supports it on integers only with int8 inputs, and gates of 16 bits")
    return _run(x, IntegerCell(layer, node.intermediates, out), options)


@quantised("BIDIRECTIONAL_SEQUENCE_LSTM", dtypes=FLOAT_OR_HYBRID)
def bidirectional_lstm(
    x: Quantised, *operands: Quantised | None, activation: str, options: Mapping[str, Any]
) -> list[Tensor]:
    require(x.dtype == "float32", f"its input is {x.dtype}")
    states = operands[2 * _WEIGHTS :]
    require(len(states) == 4, "tilegate does not support its auxiliary input")

    def direction(own: Operands, backward: bool) -> Tensor:
        layer = Layer.of(own, options["cell_clip"], options["proj_clip"])
        return _run(x, _float_cell(layer, activation, options), options, backward)

    forward = direction([*operands[:_WEIGHTS], *states[:2]], backward=False)
    backward = direction([*operands[_WEIGHTS : 2 * _WEIGHTS], *states[2:]], backward=True)
    return both_ways(forward, backward, options["merge_outputs"])
