"""Cutting an ONNX model down."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from tilegate.adapters.onnx.snapshot import OnnxSnapshot
from tilegate.errors import Rejected
from tilegate.frontends.onnx.files import ModelFile, save_model
from tilegate.frontends.onnx.structure import arrange, nodes_in, subgraphs
from tilegate.frontends.onnx.support import all_nodes
from tilegate.frontends.source import Arrays
from tilegate.reduction.test_case import smaller_sizes
from tilegate.runtimes import NoAnswer
from tilegate.runtimes.simulated import Simulated
from tilegate.targets import builtin

_SHAPE_ELEMENTS = 8  # an int64 tensor up to this long may be a shape


@dataclass
class OnnxTestCase:
    model: onnx.ModelProto
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)
    known: Arrays | None = None  # the tensors' values, if they are those of a larger graph
    stays_dynamic: bool = False  # its failure is of other sizes than the inputs', so a cut must not fix them

    @classmethod
    def read(cls, file: ModelFile, inputs: Arrays, expected: Arrays) -> Self:
        model = file.load_whole()
        arrange(model)
        return cls(model, inputs, expected, _values(file.given, inputs))

    @property
    def graph(self) -> onnx.ModelProto:
        return self.model

    @property
    def nodes(self) -> list[Collection[str]]:
        return [
            {node.name, *(each.name for _, graph in subgraphs(node) for each in nodes_in(graph))}
            for node in self.model.graph.node
        ]

    @cached_property
    def values(self) -> Arrays:
        return self.known or _values(self.model.SerializeToString(), self.inputs)

    @cached_property
    def fixed(self) -> set[str]:
        """The tensors that follow from weights and shapes alone. As inputs they would make another kind of graph."""
        fixed = {tensor.name for tensor in self.model.graph.initializer} - self.inputs.keys()
        for node in self.model.graph.node:
            if node.op_type in ("Shape", "Size") or fixed.issuperset(_reads(node)):
                fixed.update(node.output)
        return fixed

    def keeping(self, nodes: Collection[int]) -> Self | None:
        return self._rebuilt([node for index, node in enumerate(self.model.graph.node) if index in nodes], self.values)

    def simpler(self) -> Iterator[Self]:
        graph = self.model.graph
        if self.expected:
            yield replace(self, expected={}, known=self.values)
        if self.model.functions:
            with suppress(RuntimeError, ValueError, Rejected):
                arrange(inlined := onnx.inliner.inline_local_functions(self.model))
                if len(inlined.functions) < len(self.model.functions):
                    yield replace(self, model=inlined, known=None)
        for output in graph.output if len(graph.output) > 1 else ():
            yield from filter(None, [self._rebuilt(_feeding(graph.node, output.name), self.values, [output.name])])
        for node in graph.node:
            yield from filter(None, (self._inlining(node, body) for _, body in subgraphs(node)))
        yield from filter(None, map(self._bypassing, graph.node))
        arrays = [*self.inputs.values(), *map(numpy_helper.to_array, graph.initializer)]
        sizes = {
            size for array in arrays if isinstance(array, np.ndarray) and not _is_shape(array) for size in array.shape
        }
        for size in sorted(sizes, reverse=True):
            yield from filter(None, (self._resized(size, smaller) for smaller in smaller_sizes(size)))

    def self_contained(self) -> Self | None:
        if not all(isinstance(value, np.ndarray) for value in self.inputs.values()):
            return None
        model = deepcopy(self.model)
        _assign(
            model.graph.initializer, [each for each in self.model.graph.initializer if each.name not in self.inputs]
        )
        model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in self.inputs.items())
        return replace(self, model=model, inputs={}, known=None)

    def save(self, path: Path) -> None:
        save_model(deepcopy(self.model), path)

    def _rebuilt(self, nodes: Sequence[onnx.NodeProto], values: Arrays, outputs: Sequence[str] = ()) -> Self | None:
        old, made = self.model.graph, [name for node in nodes for name in node.output if name]
        reads = dict.fromkeys(name for node in nodes for name in _reads(node))
        given = {each.name for each in (*old.input, *old.initializer, *(s.values for s in old.sparse_initializer))}
        inner = {name for node in old.node for name in node.output} - set(made)
        cut, returned = [name for name in reads if name in inner], {each.name: each for each in old.output}
        wanted = {*returned, *(name for node in old.node for name in _reads(node))}
        outputs = outputs or [name for name in made if name in returned or (name in wanted and name not in reads)]
        needed = [*cut, *(name for name in outputs if name not in returned)]
        if not outputs or not all(isinstance(values.get(name), np.ndarray) for name in needed):
            return None
        fed = {name: values[name] for name in cut if name not in self.fixed}
        graph = helper.make_graph(
            nodes,
            old.name or "reduced",
            [*(each for each in old.input if each.name in reads), *(self._info(name, fed[name]) for name in fed)],
            [returned.get(name) or self._result(name, values[name]) for name in outputs],
            [each for each in old.initializer if each.name in reads],
            sparse_initializer=[each for each in old.sparse_initializer if each.values.name in reads],
        )
        graph.initializer.extend(numpy_helper.from_array(values[name], name) for name in cut if name not in fed)
        inputs = {name: value for name, value in self.inputs.items() if name in reads and name in given} | fed
        expected = {name: value for name, value in self.expected.items() if name in outputs}
        return replace(self, model=self._around(graph), inputs=inputs, expected=expected, known=values)

    def _info(self, name: str, value: object) -> onnx.ValueInfoProto:
        """Declare a tensor. If need be, an axis is taken for the dynamic dimension that has its size."""
        info = _info(name, value)
        for axis in info.type.tensor_type.shape.dim if self.stays_dynamic else ():
            if axis.dim_value > 1 and (label := self._labels.get(axis.dim_value)):
                axis.dim_param = label
        return info

    def _result(self, name: str, value: object) -> onnx.ValueInfoProto:
        """Declare an output. While an input is dynamic, the sizes that it has on these inputs need not always hold."""
        info = _info(name, value)
        for axis in info.type.tensor_type.shape.dim if self._labels else ():
            axis.Clear()
        return info

    @cached_property
    def _labels(self) -> dict[int, str]:
        given = (each for each in self.model.graph.input if isinstance(self.inputs.get(each.name), np.ndarray))
        axes = (zip(self.inputs[each.name].shape, each.type.tensor_type.shape.dim, strict=False) for each in given)
        return {size: axis.dim_param for pairs in axes for size, axis in pairs if axis.dim_param}

    def _around(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        old = self.model
        model = helper.make_model(graph, opset_imports=old.opset_import, functions=old.functions)
        model.ir_version = max(old.ir_version, 4)  # before that, every weight had to be an input too
        called = {(node.domain, node.op_type) for node, _ in all_nodes(model)}
        _assign(model.functions, [each for each in old.functions if (each.domain, each.name) in called])
        return model

    def _bypassing(self, node: onnx.NodeProto) -> Self | None:
        """Remove a node in mid-chain, and give its readers one of its inputs instead."""
        values = self.values | self.inputs
        if len(node.output) != 1 or not isinstance(result := values.get(node.output[0]), np.ndarray):
            return None
        alike = (name for name in node.input if _info("", values.get(name)) == _info("", result))
        if (source := next(alike, None)) is None or node.output[0] in (each.name for each in self.model.graph.output):
            return None
        others = [deepcopy(each) for each in self.model.graph.node if each.output != node.output]
        for each in others:
            each.input[:] = [source if name == node.output[0] else name for name in each.input]
        found = self._rebuilt(others, self.values)
        return found and replace(found, known=None)

    def _inlining(self, node: onnx.NodeProto, body: onnx.GraphProto) -> Self | None:
        """Put a branch, or one trip of a loop, in the place of its node, where its own nodes can be dropped."""
        if (inlined := _inlined(node, body)) is None:
            return None
        model = deepcopy(self.model)
        _assign(model.graph.node, [new for old in self.model.graph.node for new in (inlined if old == node else [old])])
        model.graph.initializer.extend(body.initializer)
        whole = replace(self, model=model, expected={}, known=None)
        live = _feeding(model.graph.node, *(each.name for each in model.graph.output))
        return whole._rebuilt(live, whole.values) if whole.values else None

    def _resized(self, size: int, smaller: int) -> Self | None:
        """Shrink every axis of one size together, along with the shapes that spell that size out."""

        def cut(array: object) -> object:
            if not isinstance(array, np.ndarray):
                return array
            if _is_shape(array):
                return np.where(array == size, smaller, array)
            return array[tuple(slice(smaller if each == size else None) for each in array.shape)].copy()

        model = deepcopy(self.model)
        constants = (each.t for node in model.graph.node for each in node.attribute if each.HasField("t"))
        for tensor in (*model.graph.initializer, *constants):
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(cut(numpy_helper.to_array(tensor))), tensor.name))
        for dim in (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim):
            if dim.dim_value == size:
                dim.dim_value = smaller
        for graph in (graph for node in nodes_in(model.graph) for _, graph in subgraphs(node)):
            _forget_sizes(graph, (*graph.input, *graph.output))
        _forget_sizes(model.graph, model.graph.output)
        inputs = {name: cut(value) for name, value in self.inputs.items()}
        values = _values(model.SerializeToString(), inputs)
        if not all(isinstance(values.get(info.name), np.ndarray) for info in model.graph.output):
            return None
        _assign(model.graph.output, [self._result(info.name, values[info.name]) for info in model.graph.output])
        return replace(self, model=model, inputs=inputs, expected={}, known=values)


def _values(given: Path | bytes, inputs: Arrays) -> Arrays:
    """Compute every node's results, with the first runtime that can give them."""
    with suppress(Rejected):
        snapshot = OnnxSnapshot(given)
        for runtime in (*snapshot.runtimes(), Simulated(snapshot.imported, builtin("default"))):
            with suppress(NoAnswer):
                return runtime.run(inputs, list(snapshot.inner_values()))
    return {}


def _reads(node: onnx.NodeProto) -> list[str]:
    """List the names that a node and its subgraphs read. Those that a subgraph defines match nothing outside."""
    graphs = [graph for _, graph in subgraphs(node)]
    inner = (name for graph in graphs for each in graph.node for name in _reads(each))
    return [name for name in (*node.input, *inner, *(each.name for graph in graphs for each in graph.output)) if name]


def _inlined(node: onnx.NodeProto, body: onnx.GraphProto) -> list[onnx.NodeProto] | None:
    """List the nodes that run a subgraph once. None unless it is a branch, or a loop that only carries values."""

    def copies(sources: Iterable[str], results: Iterable[str]) -> list[onnx.NodeProto]:
        return [helper.make_node("Identity", [a], [b]) for a, b in zip(sources, results, strict=False) if b]

    takes, gives = [each.name for each in body.input], [each.name for each in body.output]
    if node.op_type == "If":
        return [*body.node, *copies(gives, node.output)]
    if node.op_type != "Loop" or len(gives) != len(takes) - 1:
        return None
    first_trip = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        for name, value in zip(takes, (np.array(0, np.int64), np.array(True)), strict=False)
    ]
    return [*first_trip, *copies(node.input[2:], takes[2:]), *body.node, *copies(gives[1:], node.output)]


def _feeding(nodes: Sequence[onnx.NodeProto], *outputs: str) -> list[onnx.NodeProto]:
    live, kept = set(outputs), []
    for node in reversed(nodes):
        if live.intersection(node.output):
            kept.append(node)
            live.update(_reads(node))
    return kept[::-1]


def _forget_sizes(graph: onnx.GraphProto, declared: Iterable[onnx.ValueInfoProto]) -> None:
    del graph.value_info[:]
    for axis in (axis for info in declared for axis in info.type.tensor_type.shape.dim):
        axis.Clear()


def _is_shape(array: np.ndarray) -> bool:
    return array.dtype == np.int64 and array.ndim <= 1 and array.size <= _SHAPE_ELEMENTS


def _info(name: str, value: object) -> onnx.ValueInfoProto:
    if not isinstance(value, np.ndarray):
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _assign(repeated: Any, items: Iterable[object]) -> None:
    kept = list(items)
    del repeated[:]
    repeated.extend(kept)
