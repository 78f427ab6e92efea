"""An ONNX model as a `Source`."""

from collections.abc import Mapping, Sequence

import onnx

from tilegate.errors import Rejected
from tilegate.frontends.builder import Builder, Example, Tensor
from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ExternalData, ModelFile
from tilegate.frontends.onnx.host import pack
from tilegate.frontends.onnx.importer import BadNode, Importer
from tilegate.frontends.onnx.node import Item
from tilegate.frontends.onnx.ops.random import random_tensors
from tilegate.frontends.onnx.signature import signature_of
from tilegate.frontends.onnx.structure import arrange
from tilegate.frontends.onnx.support import all_nodes, require_supported
from tilegate.frontends.onnx.tensors import Weights
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import UNTYPED, Module
from tilegate.ir.dtypes import Array
from tilegate.ops import IllTyped
from tilegate.simulator import Host


class OnnxSource:
    def __init__(self, file: ModelFile, model: onnx.ModelProto, host: Host, taken: Mapping[int, Array] = {}) -> None:
        self.file, self.host = file, host
        self.weights = Weights(model, ExternalData(file, model), taken)
        # A protobuf gives no memory back while any part of it lives, so only a fresh copy is small.
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        arrange(self.model)
        require_supported(self.model)
        self.signature = signature_of(self.model.graph)
        self.nodes = sum(1 for _ in all_nodes(self.model))
        self.random = random_tensors(self.model, self.weights)

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        entry = self.signature.entry(input_sets[0])
        alike = [each for each in input_sets if self.signature.entry(each) == entry]
        builder = Builder(*entry, [Example(each, self.signature.sizes(each)) for each in alike], self.host)
        try:
            values = Importer(self.model, self.weights, builder).run()
        except BadNode as problem:
            raise Rejected(str(problem)) from problem
        except (IllTyped, ValueError, IndexError) as problem:
            raise Rejected(f"A sparse weight cannot be read: {problem}.") from problem
        module = builder.finish([(port.name, self._output(builder, port, values)) for port in self.signature.outputs])
        tensors, notes = self._inner(module, values), builder.assumptions.notes
        return Imported(module, self.nodes, tensors, notes, self.random, _unordered_tensors(self.model.graph))

    def _output(self, builder: Builder, port: Port, values: Mapping[str, Item]) -> Tensor:
        value = values[port.name]
        if not isinstance(value, Tensor) or value.known is not None:
            makers = [node.name for node in self.model.graph.node if port.name in node.output]
            with builder.node(*makers or [port.name]):
                builder.name_of(value := pack(builder, value))
        if not port.container and port.dtype not in (value.dtype, UNTYPED.dtype):
            raise Rejected(f"The output {port.name!r} is declared as {port.dtype}, but the graph makes {value.dtype}.")
        return value

    def _inner(self, module: Module, values: Mapping[str, Item]) -> dict[str, str]:
        held = {value.name for op in module.main.body.ops for value in op.results}
        made = ((name, values[name]) for node in self.model.graph.node for name in node.output if name)
        return {name: str(value.name) for name, value in made if isinstance(value, Tensor) and value.name in held}


def _unordered_tensors(graph: onnx.GraphProto) -> dict[str, int]:
    """Find the results of each `TopK` that is not sorted, with the axis along which their order is open."""
    found = {}
    for node in graph.node:
        attributes = {each.name: each.i for each in node.attribute}
        if node.op_type == "TopK" and attributes.get("sorted") == 0:
            found.update(dict.fromkeys(node.output, attributes.get("axis", -1)))
    return found
