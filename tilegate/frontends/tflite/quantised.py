"""A quantised tensor under construction: its integers, and the grid of real values that they stand for."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tilegate.frontends.builder import Depends, Tensor
from tilegate.frontends.tflite.model import TensorInfo
from tilegate.ir.dtypes import Array, is_integer, limits
from tilegate.ops.primitive import require

# The real values that each fused activation lets through.
ACTIVATION_RANGES = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0, np.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def nearest(x: Any) -> Any:
    """Round as C does, with ties away from zero. The type stays."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def folded(x: Tensor) -> Tensor:
    """Work a tensor out now if it depends on no input, so that the program holds only the result."""
    if x.depends != Depends.NOTHING or x.known is not None:
        return x
    return x.builder.constant(np.array(x.builder.constants.value(x), order="C"))


@dataclass(frozen=True, eq=False)
class Grid:
    """How a tensor is quantised. One that is not has a scale of 0."""

    dtype: str
    scales: Array
    zeros: Array
    axis: int = 0
    activation: str = "NONE"  # fused into the op that makes the tensor

    @classmethod
    def of(cls, info: TensorInfo) -> Self:
        if info.quantisation is None or not is_integer(info.dtype):
            return cls(info.dtype, np.zeros(1, np.float32), np.zeros(1, np.int64))
        return cls(info.dtype, info.quantisation.scales, info.quantisation.zeros, info.quantisation.axis)

    @property
    def is_quantised(self) -> bool:
        """Tell whether it holds quantised activations or weights. A bias, which is wider, does not count."""
        return self.dtype in ("int8", "uint8", "int16") and bool(self.scales.any())

    @property
    def scale(self) -> float:
        return float(self.scale32)

    @property
    def scale32(self) -> np.float32:
        """Get the scale for the few kernels that compute with it in float32, so that we round as they do."""
        require(self.scales.size == 1, "it takes one scale for a tensor that has one for each channel")
        return np.float32(self.scales[0])

    @property
    def zero(self) -> int:
        require(bool(np.all(self.zeros == self.zeros[0])), "its channels have different zero points")
        return int(self.zeros[0])

    @property
    def bounds(self) -> tuple[int, int]:
        """Get the least and greatest integer that the type and the activation allow."""
        steps = nearest(np.array(ACTIVATION_RANGES[self.activation], np.float32) / self.scale32) + self.zero
        low, high = np.clip(steps.astype(np.float64), *limits(self.dtype))
        return int(low), int(high)

    def after(self, activation: str) -> Self:
        return replace(self, activation=activation)

    def saturate(self, x: Tensor) -> Tensor:
        """Hold integers within the bounds, and give them this type."""
        (low, high), (least, most) = self.bounds, limits(x.dtype)
        x = x.max(low) if low > least else x
        x = x.min(high) if high < most else x
        return x.cast(self.dtype)


@dataclass(frozen=True, eq=False)
class Quantised:
    """An operand of an op's quantised form. Those that are plain, such as axes, come in the same wrapping."""

    values: Tensor
    grid: Grid

    @property
    def dtype(self) -> str:
        return self.values.dtype

    @property
    def scale(self) -> float:
        return self.grid.scale

    @property
    def scale32(self) -> np.float32:
        return self.grid.scale32

    @property
    def zero(self) -> int:
        return self.grid.zero

    def centred(self) -> Tensor:
        """Count steps from the zero point, in int32."""
        wide = self.values.cast("int32")
        return wide - self.zero if self.zero else wide

    def holding(self, values: Tensor) -> Self:
        return replace(self, values=values)
