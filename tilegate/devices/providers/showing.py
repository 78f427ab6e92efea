"""Makes a graph's inner tensors outputs, where that leaves a provider the same ops to run."""

from collections import defaultdict
from collections.abc import Collection

import onnx

_CLAMPS = ("Relu", "Clip")


def show(graph: onnx.GraphProto, tensors: Collection[str]) -> None:
    """Add those of the tensors to a graph's outputs that it makes, and that a provider would keep."""
    hidden = _inside_quantised_ops(graph) | {output.name for output in graph.output}
    made = (name for node in graph.node for name in node.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name in tensors and name not in hidden)


def _inside_quantised_ops(graph: onnx.GraphProto) -> set[str]:
    """Find the floats between dequantisers, an op, perhaps a clamp, and a quantiser.

    A provider runs such a group as one op on integers. Asked for one of its floats, it would run another op.
    """
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def is_quantised_next(name: str) -> bool:
        return any(node.op_type == "QuantizeLinear" and node.input[0] == name for node in readers[name])

    def is_clamped_and_quantised(name: str) -> bool:
        return any(node.op_type in _CLAMPS and is_quantised_next(node.output[0]) for node in readers[name])

    return {
        name
        for node in graph.node
        for name in node.output
        if node.op_type == "DequantizeLinear" or is_quantised_next(name) or is_clamped_and_quantised(name)
    }
