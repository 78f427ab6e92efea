"""Specialises a graph to one input set's sizes. An NPU's compiler takes only static shapes and constant weights."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tilegate.frontends.onnx.structure import live_nodes, outer_reads, subgraphs
from tilegate.frontends.source import Arrays

_OF_SHAPES = ("Shape", "Size")
# A provider knows a quantised op by the dequantisers before it, those of its weights among them.
_NEVER_FOLDED = ("DequantizeLinear", "SequenceConstruct", "SequenceEmpty", "SplitToSequence", "Optional")


def with_sizes_bound(model: onnx.ModelProto, inputs: Arrays) -> onnx.ModelProto:
    """Copy a model, with the shapes of these inputs. An input that is not among them becomes its default."""
    model = deepcopy(model)
    graph = model.graph
    model.ir_version = max(model.ir_version, 4)  # before that, every weight had to be an input too
    _keep(graph.input, lambda each: each.name in inputs)
    _keep(graph.initializer, lambda each: each.name not in inputs)
    for info in graph.input:
        if info.type.HasField("tensor_type"):
            tensor = info.type.tensor_type
            tensor.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.elem_type, inputs[info.name].shape).tensor_type)
    for info in graph.output:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    del graph.value_info[:]
    return model


def fold_constants(model: onnx.ModelProto, evaluate: Callable[[onnx.ModelProto], Arrays]) -> None:
    """Make a weight of each tensor that follows from weights and shapes alone. `evaluate` runs a sorted model."""
    graph = model.graph
    fixed = _fixed_tensors(graph)
    read = {name for node in graph.node if fixed.isdisjoint(node.output) for name in _reads(node)}
    read.update(output.name for output in graph.output)
    computed = (name for node in graph.node if node.op_type != "Constant" for name in node.output)
    if wanted := [name for name in computed if name in fixed and name in read]:
        values = evaluate(_giving(model, wanted))
        _keep(graph.node, lambda node: values.keys().isdisjoint(node.output))
        graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in values.items())
    _prune(graph)


def _fixed_tensors(graph: onnx.GraphProto) -> set[str]:
    fixed = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        is_foldable = not node.domain and node.op_type not in _NEVER_FOLDED and not any(subgraphs(node))
        if is_foldable and (node.op_type in _OF_SHAPES or fixed.issuperset(_reads(node))):
            fixed.update(filter(None, node.output))
    return fixed


def _giving(model: onnx.ModelProto, tensors: Iterable[str]) -> onnx.ModelProto:
    """Copy as much of a model as computes these tensors."""
    part = deepcopy(model)
    del part.graph.output[:]
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    _prune(part.graph)
    return part


def _prune(graph: onnx.GraphProto) -> None:
    live = {name for node in live_nodes(graph) for name in (*_reads(node), *node.output) if name}
    live.update(output.name for output in graph.output)
    _keep(graph.node, lambda node: not live.isdisjoint(node.output))
    _keep(graph.initializer, lambda tensor: tensor.name in live)


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *(name for _, graph in subgraphs(node) for name in outer_reads(graph))]


def _keep(repeated: Any, is_kept: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(repeated))):
        if not is_kept(repeated[index]):
            del repeated[index]
