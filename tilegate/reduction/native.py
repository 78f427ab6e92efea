"""Cutting a module down, at any level. Its nodes are the ops of its entry function."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from tilegate import ir
from tilegate.checks.registry import node_names
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Module, Region, Value
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.rewrite import prune, with_body
from tilegate.ir.sizes import names_in
from tilegate.ops.typing import plain
from tilegate.reduction.test_case import smaller_sizes
from tilegate.runtimes.simulated import Simulated
from tilegate.targets import Target


@dataclass
class ModuleTestCase:
    """A module with one input set. It may be ill formed, if that is its failure, and then it needs no values."""

    graph: Module
    target: Target
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)

    @property
    def nodes(self) -> list[Collection[str]]:
        main = self.graph.functions.get(self.graph.entry)
        return [node_names(op.origin) for op in main.body.ops] if main else []

    @cached_property
    def values(self) -> Arrays:
        with suppress(Exception):  # the interpreter is only meant for sound modules
            return Simulated(lambda _: Imported(self.graph), self.target).run(self.inputs, list(self.graph.main.types))
        return self.inputs

    def keeping(self, nodes: Collection[int]) -> Self | None:
        body, types = self.graph.main.body, self.graph.main.types
        read = {name for index, op in enumerate(body.ops) if index in nodes for name in op.reads}
        # A constant or a function's alias is no input, so it stays with its readers.
        ops = [
            op
            for index, op in enumerate(body.ops)
            if index in nodes or (not op.operands and op.results and op.result.name in read)
        ]
        made = [value.name for op in ops for value in op.results if value.type.dtype != "function"]
        yields = tuple(name for name in made if name in body.yields or name not in read)
        free = [name for name in Region((), tuple(ops)).captures if name in types]
        if len(ops) == len(body.ops) or not yields or any(types[name].dtype not in DTYPES for name in free):
            return None
        return self._with(Region(tuple(Value(name, plain(types[name])) for name in free), tuple(ops), yields))

    def simpler(self) -> Iterator[Self]:
        if self.expected:
            yield replace(self, expected={})
        if not self.nodes:
            return
        body = self.graph.main.body
        for name in body.yields if len(body.yields) > 1 else ():
            yield self._with(prune(replace(body, yields=(name,))))
        axes = {
            (param.name, axis): str(size)
            for param in body.params
            for axis, size in enumerate(param.type.shape)
            if names_in(size) and isinstance(self.inputs.get(param.name), np.ndarray)
        }
        for dim, size in {dim: self.inputs[name].shape[axis] for (name, axis), dim in axes.items()}.items():
            for smaller in smaller_sizes(size):
                inputs = dict(self.inputs)
                for name, axis in (place for place in axes if axes[place] == dim):
                    inputs[name] = inputs[name].take(range(smaller), axis)
                yield replace(self, inputs=inputs, expected={})

    def self_contained(self) -> None:
        """Return None, since a module's inputs cannot have default values."""

    def save(self, path: Path) -> None:
        ir.save(self.graph, path)

    def _with(self, body: Region) -> Self:
        old = self.graph
        names = dict(zip(old.main.body.yields, old.output_names, strict=False))
        functions = {**old.functions, old.entry: with_body(old.main, body)}
        live, pending = set(), [old.entry]
        while pending:
            if (name := pending.pop()) in functions and name not in live:
                live.add(name)
                pending += [*functions[name].callees, *(each for op in functions[name].ops for each in op.operands)]
        module = replace(
            old,
            functions={name: function for name, function in functions.items() if name in live},
            outputs=tuple(names.get(name, name) for name in body.yields),
            pinned={name: digest for name, digest in old.pinned.items() if name in functions[old.entry].types},
        )
        inputs = {param.name: self.values[param.name] for param in body.params if param.name in self.values}
        expected = {name: value for name, value in self.expected.items() if name in module.outputs}
        return replace(self, graph=module, inputs=inputs, expected=expected)
