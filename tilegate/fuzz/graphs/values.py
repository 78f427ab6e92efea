"""A tensor of a graph that is being built, with the elements that it has on each input set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
from onnx import helper

from tilegate.ir.dtypes import Array


class Unfit(Exception):
    """What was drawn does not suit the graph, its opset or the user's limits. Something else is drawn instead."""


class Dynamic(NamedTuple):
    """A size that differs between the two input sets of a dynamic graph."""

    first: int
    second: int


Extent = int | Dynamic
Shape = Sequence[Extent]


@dataclass(frozen=True, eq=False)
class Value:
    """`arrays` is empty for a value that numpy cannot hold, such as a sequence. Its readers compute it again."""

    name: str
    arrays: tuple[Array, ...]

    @property
    def array(self) -> Array:
        return self.arrays[0]

    @property
    def dtype(self) -> str:
        return str(self.array.dtype.name)

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def shape(self) -> list[Extent]:
        pairs = zip(self.array.shape, self.arrays[-1].shape, strict=True)
        return [first if first == second else Dynamic(first, second) for first, second in pairs]

    def least(self, axis: int) -> int:
        return int(min(array.shape[axis] for array in self.arrays))

    def static(self, axis: int) -> int:
        """Return an axis's size, for a step that must write it into the graph."""
        if isinstance(size := self.shape[axis], Dynamic):
            raise Unfit
        return size

    def declared(self, dims: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.array.dtype), dims)


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def replaced(shape: Shape, axis: int, size: Extent) -> list[Extent]:
    changed = list(shape)
    changed[axis] = size
    return changed
