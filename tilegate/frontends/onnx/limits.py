"""How large a model may grow as it is imported, and a count of its nodes that is made before anything is expanded."""

import onnx

from tilegate.errors import PastLimit
from tilegate.frontends.onnx.structure import Body, subgraphs

MAX_NODES = 1_000_000  # once functions are expanded and loops unrolled
MAX_CALL_DEPTH = 40
MAX_PIECES = 100_000  # outputs of one node, pieces of a split, or numbers in an operand that is read as a shape
MAX_SUBGRAPH_IMPORTS = 5000  # of one subgraph: once for each unrolled trip, and each form tried, of all around it

_FunctionKey = tuple[str, str, str]


def require_few_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise PastLimit(f"With its functions and loops expanded, the graph is past the limit of {MAX_NODES:,} nodes.")


def require_within_limits(model: onnx.ModelProto) -> None:
    """Refuse a model that is too large once its functions are expanded. This takes no longer than reading it."""
    _Census(model).nodes(model.graph, ())


class _Census:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.counted: dict[tuple[_FunctionKey, int], int] = {}  # by a function, and how deep it is called

    def nodes(self, body: Body, callers: tuple[_FunctionKey, ...]) -> int:
        """Count a body's nodes, with those of its subgraphs and of each call."""
        count, waiting = 0, [body]
        while waiting:
            nodes = waiting.pop().node
            require_few_nodes(count := count + len(nodes))
            for node in nodes:
                if len(node.output) > MAX_PIECES:
                    outputs = f"{len(node.output):,} outputs"
                    raise PastLimit(f"A {node.op_type} node has {outputs}, past the limit of {MAX_PIECES:,}.")
                waiting += (graph for _, graph in subgraphs(node))
                if self.functions and (key := (node.domain, node.op_type, node.overload)) in self.functions:
                    require_few_nodes(count := count + self._called(key, callers))
        return count

    def _called(self, key: _FunctionKey, callers: tuple[_FunctionKey, ...]) -> int:
        function, depth = self.functions[key], len(callers)
        if key in callers or depth == MAX_CALL_DEPTH:
            raise PastLimit(
                f"At {function.name!r}, the graph's functions recurse, or nest past the limit of {MAX_CALL_DEPTH} deep."
            )
        if (key, depth) not in self.counted:
            self.counted[key, depth] = self.nodes(function, (*callers, key))
        return self.counted[key, depth]
