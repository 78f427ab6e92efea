"""Resource variables, in which a streaming model keeps its state. They are followed through one run, from the start."""

from collections.abc import Callable

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.tflite.model import Graph, Operator
from tilegate.ops.primitive import require

VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")

Key = tuple[bytes, bytes]  # a variable's container and name


class Variables:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.handles: dict[tuple[Graph, int], Key] = {}
        self.values: dict[Key, Tensor] = {}

    def apply(self, operator: Operator, graph: Graph, value_of: Callable[[int], Tensor]) -> dict[int, Tensor]:
        """Carry out one of `VARIABLE_OPS`, and return the values that it gives its graph."""
        if operator.kind == "VAR_HANDLE":
            options = operator.options
            self.handles[graph, operator.outputs[0]] = options["container"] or b"", options["shared_name"] or b""
            return {}
        require(len(self.builder.scopes) == 1, "tilegate does not support variables inside a loop or a branch")
        key = self.handles[graph, operator.inputs[0]]
        if operator.kind == "ASSIGN_VARIABLE":
            self.values[key] = value_of(operator.inputs[1])
            return {}
        require(key in self.values, "it reads a variable that nothing has assigned")
        return {operator.outputs[0]: self.values[key]}
