"""What every layer with weights shares: one matmul, and the elementwise ops that finish it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.tflite.quantised import folded
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require


@dataclass(frozen=True)
class Product:
    """Inputs `[groups…, rows…, depth…]` times weights `[groups…, depth…, columns]`."""

    inputs: Tensor
    weights: Tensor
    batch: int = 0  # how many axes of groups there are
    contract: int = 1  # and how many of depth

    def per_channel(self, values: Any) -> Any:
        """Shape a tensor or an array with one value, or one for each channel, to broadcast against the result."""
        if product(values.shape) == 1:
            return values.reshape(())
        rows, columns = self.inputs.rank - self.batch - self.contract, self.weights.shape[-1]
        if product(values.shape) == columns:
            return values.reshape([columns])
        return values.reshape([*self.weights.shape[: self.batch], *[1] * rows, columns])

    def total(self) -> Tensor:
        inputs, weights = self.inputs, self.weights
        if weights.dtype == "int16":  # the primitive would sum these in 16 bits
            inputs, weights = inputs.cast("int64"), weights.cast("int64")
        return inputs.matmul(folded(weights), self.batch, self.contract)

    def plus(self, bias: Tensor | None) -> Tensor:
        return self.total() if bias is None else self.total() + folded(self.per_channel(bias))

    def weight_sums(self, dtype: str) -> Tensor:
        depth = range(self.batch, self.batch + self.contract)
        return folded(self.per_channel(self.weights.cast(dtype).reduce("add", depth)))

    def centred(self, input_zero: int, weight_zero: int, bias: Tensor | None = None) -> Tensor:
        """Sum `(input − its zero) × (weight − its zero)`, and the bias, with no operand widened."""
        if weight_zero and folded(self.weights).known is not None:
            return self._without_weight_zero(weight_zero).centred(input_zero, 0, bias)
        total = self.total()
        offset = None if bias is None else self.per_channel(bias).cast(total.dtype)
        if input_zero:
            depth = product(self.weights.shape[self.batch : -1])
            correction = (self.weight_sums(total.dtype) - depth * weight_zero) * -input_zero
            offset = correction if offset is None else offset + correction
        if weight_zero:
            depth_axes = range(-self.contract, 0)
            total -= self.inputs.cast(total.dtype).reduce("add", depth_axes, keep=False).unsqueeze(-1) * weight_zero
        return total if offset is None else total + folded(offset)

    def _without_weight_zero(self, zero: int) -> "Product":
        """Write each `weight − zero` as a sum of int8 values, along a new axis of depth.

        That usually doubles the products, but needs no sums of the inputs, which would be a kernel and an int32
        tensor of their own.
        """
        require(self.weights.dtype != "int16", "its 16-bit weights have a zero point")
        builder = self.inputs.builder
        rest, parts = builder.constants.value(self.weights).astype(np.int32) - zero, list[Array]()
        require(int(np.abs(rest).max(initial=0)) < 256, "its weights' zero point is outside their type")
        while rest.any() or not parts:
            parts.append(rest.clip(-128, 127).astype(np.int8))
            rest = rest - parts[-1]
        if len(parts) == 1:
            return replace(self, weights=builder.constant(parts[0]))
        split, shape = self.inputs.rank - self.contract, self.inputs.shape
        inputs = self.inputs.unsqueeze(split).broadcast([*shape[:split], len(parts), *shape[split:]])
        return Product(inputs, builder.constant(np.stack(parts, self.batch)), self.batch, self.contract + 1)

    def largest(self, bias: Tensor | None) -> int:
        """Bound the magnitude of `centred`."""
        if self.inputs.dtype != "int16":
            return 2**31
        static = self.inputs.builder.assumptions.static
        depth = math.prod(map(static, self.weights.shape[self.batch : -1]))
        known = None if bias is None else folded(bias).known
        offset = 0 if bias is None else 2**40 if known is None else int(np.abs(known.astype(np.int64)).max())
        return depth * 2**16 * 2**8 + offset
