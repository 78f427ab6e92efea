"""What an op's function can ask about the node that it is importing, and about its operands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.onnx.limits import MAX_PIECES
from tilegate.frontends.onnx.registry import standard
from tilegate.ir import Size
from tilegate.ir.dtypes import is_integer
from tilegate.ir.sizes import at_most, product
from tilegate.ops.primitive import require

# A sequence made inside the graph is a list, and an optional is what it holds, or None.
Item: TypeAlias = Tensor | list[Tensor] | None
# An attribute in early opsets, and an input in later ones.
Ints: TypeAlias = Tensor | Sequence[int]


@dataclass(frozen=True)
class Node:
    builder: Builder
    proto: onnx.NodeProto
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]
    seed: int  # of the random numbers that it draws, if any
    maps: Mapping[str | None, onnx.TypeProto]  # the types of the graph's inputs that are maps

    @property
    def opset(self) -> int:
        """Get the version of the node's own domain."""
        return self.opsets.get(standard(self.proto.domain), 1)

    @property
    def outputs(self) -> int:
        return len(self.proto.output)

    def wants(self, output: int) -> bool:
        return output < self.outputs and bool(self.proto.output[output])


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it imports its nodes once more, on these arguments."""

    proto: onnx.GraphProto
    run: Callable[[Sequence[Item]], list[Any]]
    # Gives the graph with its weights in it, and the values that it reads from outside, for the host.
    detached: Callable[[], tuple[onnx.GraphProto, dict[str, Item]]]

    def __call__(self, *arguments: Item) -> list[Any]:
        wanted = len(self.proto.input)
        require(len(arguments) == wanted, f"its subgraph takes {wanted} inputs, and is given {len(arguments)}")
        return self.run(arguments)


def sizes(given: Ints | int) -> list[Size]:
    """Read an operand that is a shape, or part of one. It stays symbolic if it is shape arithmetic."""
    if not isinstance(given, Tensor):
        return [given] if isinstance(given, int) else list(given)
    require(is_integer(given.dtype), f"it needs integers where it is given {given.type}")
    _require_short(given)
    return list(given.builder.constants.sizes(given).ravel().tolist())


def size(given: Tensor | int) -> Size:
    found = sizes(given)
    require(len(found) == 1, f"it needs one integer where it is given {len(found)}")
    return found[0]


def ints(given: Ints | int) -> list[int]:
    """Read an operand that must be known outright, such as axes. The program is specialised on it if need be."""
    if isinstance(given, Tensor):
        return [given.builder.assumptions.static(each) for each in sizes(given)]
    return [given] if isinstance(given, int) else list(given)


def integer(given: Tensor | int) -> int:
    return given.builder.assumptions.static(size(given)) if isinstance(given, Tensor) else given


def floats(given: Tensor | Sequence[float]) -> list[float]:
    if isinstance(given, Tensor):
        _require_short(given)
    values = given.builder.constants.value(given) if isinstance(given, Tensor) else given
    return list(np.asarray(values, np.float64).ravel().tolist())


def _require_short(operand: Tensor) -> None:
    is_long = at_most(MAX_PIECES + 1, product(operand.shape))
    require(not is_long, f"it reads {operand.type} as a shape or a list, past the limit of {MAX_PIECES:,} numbers")


def constant_scalar(tensor: Tensor) -> Any:
    """Get the number that a tensor holds, or None unless it is one number and a constant."""
    if any(each != 1 for each in tensor.shape) or not tensor.builder.constants.is_constant(tensor):
        return None
    return tensor.builder.constants.value(tensor).item()
