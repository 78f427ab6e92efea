"""A TFLite model as plain values, apart from the flatbuffer that it is stored in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilegate.ir.dtypes import Array

IDENTIFIER = b"TFL3"
ABSENT = -1  # stands for an optional operand that is left out
OPEN = -1  # stands for a size that the caller chooses
CUSTOM = "CUSTOM"


def is_tflite(head: bytes) -> bool:
    return head[4:8] == IDENTIFIER


@dataclass(frozen=True, eq=False)
class Quantisation:
    """A real value is `scale × (integer − zero)`. There is one pair for the tensor, or one for each index of `axis`."""

    scales: Array
    zeros: Array
    axis: int = 0


@dataclass(frozen=True, eq=False)
class TensorInfo:
    name: str  # unique in its graph
    dtype: str
    shape: tuple[int, ...]
    signature: tuple[int, ...] | None = None  # the shape again, with `OPEN` for each size that may change
    quantisation: Quantisation | None = None
    data: Array | None = None
    is_variable: bool = False  # it holds a recurrent layer's state


@dataclass(frozen=True, eq=False)
class Operator:
    """One node. Its operands and results are positions in its graph's list of tensors."""

    kind: str  # as the schema spells it, such as CONV_2D
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options_table: str = ""  # the schema's name for the table that holds its options
    options: Mapping[str, Any] = field(default_factory=dict)
    intermediates: tuple[int, ...] = ()
    version: int = 1
    custom_name: str = ""

    @property
    def callees(self) -> list[int]:
        """List the subgraphs that it runs."""
        return [value for name, value in self.options.items() if name.endswith("subgraph_index")]


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: Sequence[TensorInfo]
    operators: Sequence[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Model:
    graphs: Sequence[Graph]

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    def node_name(self, graph: int, position: int) -> str:
        """Name an operator by its place, since the format gives it no name."""
        prefix = f"subgraph{graph}/" if graph else ""
        return f"{prefix}{self.graphs[graph].operators[position].kind}#{position}"

    def reachable(self, start: Sequence[int] = (0,)) -> list[int]:
        """List these graphs and all that they run."""
        found = list(dict.fromkeys(start))
        for graph in found:
            callees = (callee for operator in self.graphs[graph].operators for callee in operator.callees)
            found += [callee for callee in dict.fromkeys(callees) if callee not in found]
        return found

    def nodes(self, start: Sequence[int] = (0,)) -> dict[str, Operator]:
        """Find the operators of these graphs and of all that they run, by name."""
        return {
            self.node_name(graph, position): operator
            for graph in self.reachable(start)
            for position, operator in enumerate(self.graphs[graph].operators)
        }
