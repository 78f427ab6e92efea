"""The LSTM that ONNX Runtime's dynamic quantiser writes."""

from dataclasses import dataclass
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import Node
from tilegate.frontends.onnx.ops.maths import positions
from tilegate.frontends.onnx.ops.microsoft_quantised import dynamic_quantize_matmul
from tilegate.frontends.onnx.ops.recurrent import Weights, lstm_layer
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ir import Shape, Size


@dataclass(frozen=True)
class _Quantised(Weights):
    """Weights in bytes, whose last two axes are the other way round. Their operand is quantised by its own range."""

    scale: Tensor  # for each direction: one, or one for each column
    zero: Tensor
    lengths: Tensor | None

    @property
    def shape(self) -> Shape:
        directions, depth, width = self.values.shape
        return directions, width, depth

    def times(self, x: Tensor, direction: int, first: Size, count: Size, time: Size | None = None) -> Tensor:
        def columns(each: Tensor) -> Tensor:
            own = each.at(0, direction)
            return own.slice(-1, first, count) if own.rank else own

        return dynamic_quantize_matmul(self._in_use(x, time), *map(columns, (self.values, self.scale, self.zero)))

    def _in_use(self, x: Tensor, time: Size | None) -> Tensor:
        """Put 0 for what ONNX Runtime leaves out of the range: times past the longest row, and rows that have ended."""
        if self.lengths is None:
            return x
        if time is None:
            return (positions(x, 0, self.lengths.dtype) < self.lengths.reduce("max", [0])).select(x, 0)
        return (self.lengths.unsqueeze(1) >= time).select(x, 0)


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    node: Node,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    inward = _Quantised(w, w_scale, w_zero, lengths)
    # ONNX Runtime reads the hidden state back from its first output. With none, a row that has ended keeps its state.
    recurrent = _Quantised(r, r_scale, r_zero, lengths if node.wants(0) else None)
    return lstm_layer(x, inward, recurrent, bias, lengths, h, c, peepholes, **attributes)
