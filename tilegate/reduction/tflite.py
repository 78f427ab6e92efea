"""Cutting a TFLite model down."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from tilegate.adapters.tflite import TfliteSnapshot
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.frontends.tflite.model import ABSENT, OPEN, Graph, Model, Operator, TensorInfo
from tilegate.frontends.tflite.writing import serialised
from tilegate.ir.dtypes import Array
from tilegate.reduction.test_case import smaller_sizes
from tilegate.runtimes import NoAnswer
from tilegate.runtimes.simulated import Simulated
from tilegate.targets import builtin

_SHAPE_ELEMENTS = 8  # an int32 tensor up to this long may be a shape


@dataclass
class TfliteTestCase:
    model: Model
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)
    known: Arrays | None = None  # the tensors' values, if they are those of a larger graph

    @cached_property
    def graph(self) -> bytes:
        return serialised(self.model)

    @property
    def nodes(self) -> list[Collection[str]]:
        return [
            {self.model.node_name(0, position), *self.model.nodes(operator.callees)}
            for position, operator in enumerate(self.model.main.operators)
        ]

    @cached_property
    def values(self) -> Arrays:
        return self.inputs | (self.known or _values(self.graph, self.inputs))

    @cached_property
    def _fixed(self) -> set[int]:
        """The tensors that follow from weights and shapes alone. As inputs they would make another kind of graph."""
        main = self.model.main
        fixed = {ABSENT, *(index for index, info in enumerate(main.tensors) if info.data is not None)}
        for operator in main.operators:
            if operator.kind in ("SHAPE", "RANK") or (operator.inputs and fixed.issuperset(operator.inputs)):
                fixed.update(operator.outputs)
        return fixed

    def keeping(self, nodes: Collection[int]) -> Self | None:
        return self._rebuilt([each for position, each in enumerate(self.model.main.operators) if position in nodes])

    def simpler(self) -> Iterator[Self]:
        main = self.model.main
        if self.expected:
            yield replace(self, expected={}, known=self.values)
        for output in main.outputs if len(main.outputs) > 1 else ():
            yield from filter(None, [self._rebuilt(_feeding(main.operators, output), [output])])
        yield from filter(None, map(self._bypassing, main.operators))
        arrays = [*self.inputs.values(), *(info.data for info in main.tensors if info.data is not None)]
        for size in sorted({size for array in arrays if not _is_shape(array) for size in array.shape}, reverse=True):
            yield from filter(None, (self._resized(size, smaller) for smaller in smaller_sizes(size)))

    def self_contained(self) -> None:
        """Return None: an input has no default, and as a weight it would be folded away."""

    def save(self, path: Path) -> None:
        path.write_bytes(self.graph)

    def _rebuilt(self, operators: Sequence[Operator], outputs: Sequence[int] = ()) -> Self | None:
        old, tensors = self.model.main, list(self.model.main.tensors)
        made = [index for each in operators for index in each.outputs]
        reads = dict.fromkeys(index for each in operators for index in each.inputs)
        wanted = {index for each in old.operators for index in each.inputs} - reads.keys()
        outputs = outputs or [index for index in made if index in old.outputs or index in wanted]
        inner = {index for each in old.operators for index in each.outputs} - set(made)
        cut = [index for index in reads if index in inner]
        if not outputs or any(tensors[index].name not in self.values for index in cut):
            return None
        for index in cut:
            info, value = tensors[index], self.values[tensors[index].name]
            if index in self._fixed:
                tensors[index] = replace(info, shape=value.shape, signature=None, data=value)
            else:
                tensors[index] = _holding(info, value)
        fed = [*(index for index in old.inputs if index in reads), *(each for each in cut if each not in self._fixed)]
        returned = {tensors[index].name for index in outputs}
        return replace(
            self,
            model=_around(_compacted(Graph(tensors, operators, tuple(fed), tuple(outputs))), self.model),
            inputs={tensors[index].name: self.values[tensors[index].name] for index in fed},
            expected={name: value for name, value in self.expected.items() if name in returned},
            known=self.values,
        )

    def _bypassing(self, operator: Operator) -> Self | None:
        """Remove a node in mid-chain, and give its readers one of its inputs instead."""
        main = self.model.main

        def type_of(index: int) -> object:
            value = self.values.get(main.tensors[index].name) if index != ABSENT else None
            return None if value is None else (value.dtype, value.shape)

        if len(operator.outputs) != 1 or (result := operator.outputs[0]) in main.outputs or not type_of(result):
            return None
        if (source := next((index for index in operator.inputs if type_of(index) == type_of(result)), None)) is None:
            return None
        others = [
            replace(each, inputs=tuple(source if index == result else index for index in each.inputs))
            for each in main.operators
            if each is not operator
        ]
        found = self._rebuilt(others)
        return found and replace(found, expected={}, known=None)

    def _resized(self, size: int, smaller: int) -> Self | None:
        """Shrink every axis of one size together, along with the shapes that spell that size out."""

        def sizes(shape: Sequence[int]) -> tuple[int, ...]:
            return tuple(smaller if each == size else each for each in shape)

        def cut(array: Array) -> Array:
            return np.array(array[tuple(map(slice, sizes(array.shape)))])

        def shrunk(info: TensorInfo) -> TensorInfo:
            if info.data is not None and info.quantisation is None and _is_shape(info.data):
                data = info.data.copy()
                data[data == size] = smaller
                return replace(info, data=data)
            own = info.quantisation
            return replace(
                info,
                shape=sizes(info.shape),
                signature=info.signature and sizes(info.signature),
                quantisation=own and replace(own, scales=cut(own.scales), zeros=cut(own.zeros)),
                data=None if info.data is None else cut(info.data),
            )

        model = Model([replace(each, tensors=list(map(shrunk, each.tensors))) for each in self.model.graphs])
        inputs = {name: cut(value) for name, value in self.inputs.items()}
        values = _values(serialised(model), inputs)
        return replace(self, model=model, inputs=inputs, expected={}, known=values) if values else None


def _values(content: bytes, inputs: Arrays) -> Arrays:
    """Compute every node's results, with the first runtime that can give them."""
    with suppress(Rejected):
        snapshot = TfliteSnapshot(content, "The graph")
        for runtime in (*snapshot.runtimes(), Simulated(snapshot.imported, builtin("default"))):
            with suppress(NoAnswer):
                return runtime.run(inputs, list(snapshot.inner_values()))
    return {}


def _holding(info: TensorInfo, value: Array) -> TensorInfo:
    """Declare an inner tensor as an input that takes this value. Its open sizes stay open."""
    if info.signature is None or len(info.signature) != value.ndim:
        return replace(info, shape=value.shape, signature=None)
    sizes = zip(info.signature, value.shape, strict=True)
    return replace(info, shape=value.shape, signature=tuple(OPEN if old == OPEN else new for old, new in sizes))


def _compacted(graph: Graph) -> Graph:
    """Drop the tensors that nothing names."""
    named = (index for each in graph.operators for index in (*each.inputs, *each.outputs, *each.intermediates))
    kept = sorted({*named, *graph.inputs, *graph.outputs} - {ABSENT})
    places: Mapping[int, int] = {ABSENT: ABSENT} | {index: place for place, index in enumerate(kept)}

    def moved(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(places[index] for index in indices)

    operators = [
        replace(each, inputs=moved(each.inputs), outputs=moved(each.outputs), intermediates=moved(each.intermediates))
        for each in graph.operators
    ]
    return Graph([graph.tensors[index] for index in kept], operators, moved(graph.inputs), moved(graph.outputs))


def _around(main: Graph, old: Model) -> Model:
    """Join a new main graph to the subgraphs. One that it does not run is emptied, so the others keep their places."""
    used = Model([main, *old.graphs[1:]]).reachable()
    others = (old.graphs[number] if number in used else Graph([], [], (), ()) for number in range(1, max(used) + 1))
    return Model([main, *others])


def _feeding(operators: Sequence[Operator], output: int) -> list[Operator]:
    live, kept = {output}, []
    for operator in reversed(operators):
        if live.intersection(operator.outputs):
            kept.append(operator)
            live.update(operator.inputs)
    return kept[::-1]


def _is_shape(array: Array) -> bool:
    return bool(array.dtype == "int32" and array.size <= _SHAPE_ELEMENTS)
