"""An ONNX model as a `Source`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx

from tilegate.errors import Rejected
from tilegate.frontends.builder import Builder, Example, NotStatic, Tensor
from tilegate.frontends.inputs import Port
from tilegate.frontends.inputs.signature import Stray
from tilegate.frontends.onnx.draws import Draws
from tilegate.frontends.onnx.files import ExternalData, ModelFile
from tilegate.frontends.onnx.host import pack
from tilegate.frontends.onnx.importer import BadNode, Importer
from tilegate.frontends.onnx.node import Item
from tilegate.frontends.onnx.signature import signature_of
from tilegate.frontends.onnx.structure import arrange, nodes_in
from tilegate.frontends.onnx.support import all_nodes, has_loops, require_known_ops, require_known_opset
from tilegate.frontends.onnx.tensors import Weights
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import UNTYPED, Module
from tilegate.ir.dtypes import Array
from tilegate.ops import IllTyped
from tilegate.simulator import Host


class OnnxSource:
    """A model that has been read and sorted.

    A `lenient` source is for what another compiler wrote. It hands ONNX Runtime any node that cannot be imported,
    ignores the attributes that ONNX Runtime ignores, and does not hold outputs to their declared types.
    """

    def __init__(
        self,
        file: ModelFile,
        model: onnx.ModelProto,
        host: Host,
        taken: Mapping[int, Array] = {},
        *,
        lenient: bool = False,
    ) -> None:
        self.file, self.host, self.lenient = file, host, lenient
        self.external = ExternalData(file, model)
        self.weights = Weights(model, self.external, taken)
        # A protobuf gives no memory back while any part of it lives, so only a fresh copy is small.
        self.model = onnx.ModelProto.FromString(model.SerializeToString())
        arrange(self.model)
        require_known_opset(self.model)
        if not lenient:
            require_known_ops(self.model)
        self.signature = signature_of(self.model.graph, lenient)
        self.nodes = sum(1 for _ in all_nodes(self.model))
        self.draws = Draws(self.model, self.weights)

    def to_module(self, input_sets: Sequence[Arrays]) -> Imported:
        entry = self.signature.entry(input_sets[0])
        alike = [each for each in input_sets if self.signature.entry(each) == entry]
        builder = Builder(*entry, [Example(each, self.signature.sizes(each)) for each in alike], self.host)
        importer = Importer(self.model, self.weights, self.draws, builder, self.lenient)
        try:
            values = importer.run()
        except BadNode as problem:
            raise Rejected(str(problem)) from problem
        except IllTyped as problem:
            raise Rejected(f"A weight cannot be read: {problem}.") from problem
        module = builder.finish([(port.name, self._output(builder, port, values)) for port in self.signature.outputs])
        _try_dropped_loops(builder, module, importer.loop_results)
        tensors, strays = self._inner(module, values), self.signature.strays(input_sets[0])
        notes = [*map(_about_stray, strays), *builder.assumptions.notes]
        unordered = _unordered_tensors(self.model.graph)
        has_branches = any(node.op_type == "If" for node in nodes_in(self.model.graph))
        spectra = [node.output[0] for node in self.model.graph.node if node.op_type in ("DFT", "STFT")]
        random, loops = self.draws.tensors, has_loops(self.model)
        return Imported(module, self.nodes, tensors, notes, random, unordered, spectra, has_branches, loops)

    def _output(self, builder: Builder, port: Port, values: Mapping[str, Item]) -> Tensor:
        value = values[port.name]
        if not isinstance(value, Tensor) or value.known is not None:
            makers = [node.name for node in self.model.graph.node if port.name in node.output]
            with builder.node(*makers or [port.name]):
                builder.name_of(value := pack(builder, value))
        if not self.lenient and not port.container and port.dtype not in (value.dtype, UNTYPED.dtype):
            raise Rejected(f"The output {port.name!r} is declared as {port.dtype}, but the graph makes {value.dtype}.")
        return value

    def _inner(self, module: Module, values: Mapping[str, Item]) -> dict[str, str]:
        held = {value.name for op in module.main.body.ops for value in op.results}
        made = ((name, values[name]) for node in self.model.graph.node for name in node.output if name)
        return {name: str(value.name) for name, value in made if isinstance(value, Tensor) and value.name in held}


def _about_stray(stray: Stray) -> str:
    return (
        f"The inputs give the label {stray.dim.label!r} more than one size, which ONNX does not allow. "
        f"{stray.label} was taken for a dimension of its own."
    )


def _try_dropped_loops(builder: Builder, module: Module, results: Sequence[Tensor]) -> None:
    """Run the loops that no output needs, to hold them to the limits. A witness runs them, and cannot be stopped."""
    kept = {op.origin[:1] for op in module.main.ops if op.kind in ("loop", "call")}
    loops = {each.op: each for each in results if each.op is not None and each.op.kind == "loop"}
    for op, result in loops.items():
        if op.origin[:1] not in kept:
            with builder.aside(), suppress(IllTyped, NotStatic):
                builder.constants.value(result)


def _unordered_tensors(graph: onnx.GraphProto) -> dict[str, int]:
    """Find the results of each `TopK` that is not sorted, with the axis along which their order is open."""
    found = {}
    for node in graph.node:
        attributes = {each.name: each.i for each in node.attribute}
        if node.op_type == "TopK" and attributes.get("sorted") == 0:
            found.update(dict.fromkeys(node.output, attributes.get("axis", -1)))
    return found
