"""Writes attention with an online softmax, so that each tile of scores is made once and never leaves the core.

Each tile of keys is weighed against the greatest score so far, and what has been summed is scaled down when that rises.
"""

from tilegate.ir import Op
from tilegate.ir.dtypes import limits
from tilegate.passes.attention import Softmax
from tilegate.passes.tile.emitter import Block, Cursor, Emitter, shape_of


class AttentionEmitter(Emitter):
    def _matmul(self, op: Op, cursors: list[Cursor], block: Block) -> str:
        softmax = self.nest.softmax
        if softmax is None or self.nest.attention is None or op is not self.nest.attention.mix:
            return super()._matmul(op, cursors, block)
        rows = cursors[: len(self.space) - 1]
        keys, tile = self.space[-1], self.whole[-1].tile

        def step(inside: Block, at: list[Cursor], *carried: str) -> tuple[str, ...]:
            return self._step(softmax, inside, cursors, at[0], carried)

        if keys == tile:
            _, total, mixed = step(block, [self.whole[-1]])
        else:
            # The peak starts finite, or a first tile that is all masked would give inf − inf.
            dtype, row = op.result.type.dtype, shape_of([*self._along(softmax.logits, [*rows, self.unit])])
            starts = [
                self._emit(block, softmax.peak, "fill", dtype=dtype, value=limits(dtype)[0], **row),
                self._emit(block, softmax.total, "fill", dtype=dtype, value=0.0, **row),
                self._start(op, "add", cursors, block),
            ]
            _, total, mixed = self._loop(block, [self.whole[-1]], {0: (keys, tile)}, op.origin, step, *starts)
        result = self._emit(block, softmax.quotient, "div", mixed, total)
        if not softmax.zeroes_nan:
            return result
        zero = self._emit(block, softmax.quotient, "fill", dtype=op.result.type.dtype, value=0.0, shape=())
        has_weights = self._emit(block, softmax.quotient, "lt", zero, total)
        return self._emit(block, softmax.quotient, "select", has_weights, result, zero)

    def _step(
        self, softmax: Softmax, block: Block, cursors: list[Cursor], keys: Cursor, carried: tuple[str, ...]
    ) -> tuple[str, str, str]:
        """Take in one tile of keys. Return each row's peak, the sum of its weights, and its weighted sum of values."""
        assert self.nest.attention is not None
        mix, split = self.nest.attention.mix, len(self.space) - 1
        logits = self._produce(softmax.logits, [*cursors[:split], keys])
        values = self._produce(mix.operands[1], [*cursors[: mix.attrs["batch"]], keys, *cursors[split:]])
        peak = self._emit(block, softmax.peak, "reduce", logits, **softmax.peak.attrs)
        exp = softmax.exponential
        if carried:
            peak = self._emit(block, softmax.peak, "max", carried[0], peak)
            fading = self._emit(block, exp, "exp", self._emit(block, exp, "sub", carried[0], peak))
        weights = self._emit(block, exp, "exp", self._emit(block, exp, "sub", logits, peak))
        mixed = self._emit(block, mix, "matmul", weights, values, **mix.attrs)
        total = self._emit(block, softmax.total, "reduce", weights, **softmax.total.attrs)
        if not carried:
            return peak, total, mixed
        total = self._emit(
            block, softmax.total, "add", self._emit(block, softmax.total, "mul", carried[1], fading), total
        )
        mixed = self._emit(block, mix, "add", self._emit(block, mix, "mul", carried[2], fading), mixed)
        return peak, total, mixed
