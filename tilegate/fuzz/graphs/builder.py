"""Adds nodes to a graph, and runs each as it is added. So a step sees real shapes, and nothing invalid gets in.

A dynamic graph is run at two sets of sizes, which is how a step knows the axes that it must not write down.
"""

import itertools
import math
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.structure import nodes_in, subgraphs
from tilegate.fuzz.graphs.limits import Limits
from tilegate.fuzz.graphs.values import Dynamic, Extent, Shape, Unfit, Value, require
from tilegate.ir.dtypes import Array, is_float, numpy_dtype

T = TypeVar("T")

LABELS = {Dynamic(2, 3): "batch", Dynamic(7, 12): "seq", Dynamic(19, 6): "width"}
MAX_ELEMENTS = 20_000
MAX_MAGNITUDE = 30_000  # about half of the largest float16
SQUARING = re.compile(r"(?!Batch).*Normalization|.*LpPool|LRN|ReduceL2")  # these square their operand


class Builder:
    """A graph so far. `pool` holds the values that a later step may read."""

    def __init__(self, draw: random.Random, limits: Limits, opsets: Mapping[str, int], is_dynamic: bool) -> None:
        self.draw, self.limits, self.opsets, self.is_dynamic = draw, limits, opsets, is_dynamic
        self.numbers = np.random.default_rng(draw.getrandbits(64))
        self.max_elements = MAX_ELEMENTS
        self.nodes: list[onnx.NodeProto] = []
        self.pool: list[Value] = []
        self.values: dict[str, Value] = {}
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self.constants: dict[str, onnx.TensorProto] = {}
        self._unseen: dict[str, onnx.NodeProto] = {}
        self._count = itertools.count()

    def chance(self, probability: float) -> bool:
        return self.draw.random() < probability

    def one_of(self, *choices: T) -> T:
        return self.draw.choice(choices)

    def maybe(self, *choices: T) -> T | None:
        """Choose a value for an attribute, or None to leave it at its default."""
        return self.one_of(*choices) if self.chance(0.6) else None

    def nearly(self, usual: T, *misses: T) -> T:
        """Choose what an optimiser's pattern expects, or now and then something close to it."""
        return usual if self.chance(0.8) else self.one_of(*misses)

    def kind(self, *kinds: str) -> str:
        """Choose among the ops that the limits and the opset allow."""
        require(allowed := [kind for kind in kinds if self.limits.allows_op(kind) and self._schema(kind)])
        return self.one_of(*allowed)

    def axis(self, x: Value) -> int:
        return self.draw.randrange(-x.rank, x.rank)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._count)}"

    def known(self, name: str, arrays: Sequence[Array]) -> Value:
        self.values[name] = value = Value(name, tuple(arrays))
        return value

    def given(self, arrays: Sequence[Array]) -> Value:
        """Add an input that has these elements."""
        value = self.known(self.name("x"), arrays)
        require(self.limits.allows_dtype(value.dtype))
        require(all(isinstance(size, int) or size in LABELS for size in value.shape))
        dims = [size if isinstance(size, int) else LABELS[size] for size in value.shape]
        self.inputs[value.name] = value.declared(dims)
        return value

    def input(self, shape: Shape, dtype: str) -> Value:
        return self.given([self.elements(_sizes(shape, case), dtype) for case in range(1 + self.is_dynamic)])

    def constant(self, elements: Any, dtype: str = "int64") -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(elements).astype(numpy_dtype(dtype))
        require(array.size <= self.max_elements)
        value = self.known(self.name("c"), [array])
        self.constants[value.name] = numpy_helper.from_array(array, value.name)
        return value

    def weight(self, shape: Shape, dtype: str, scale: float = 1.0) -> Value:
        """Add a constant, of size 1 where `shape` is dynamic. Some hold only a number that invites a rewrite."""
        sizes = [size if isinstance(size, int) else 1 for size in shape]
        elements = self.elements(sizes, dtype)
        if self.chance(0.12):
            return self.constant(np.full(sizes, self.one_of(0, 1, 1, -1, 2)), dtype)
        return self.constant(elements * scale if is_float(dtype) else elements, dtype)

    def elements(self, sizes: Sequence[int], dtype: str) -> Array:
        require(math.prod(sizes) <= self.max_elements)
        if is_float(dtype):
            return np.asarray(self.numbers.standard_normal(sizes)).astype(dtype)
        low, high = (0, 2) if dtype == "bool" else (0, 10) if dtype.startswith("u") else (-9, 10)
        return np.asarray(self.numbers.integers(low, high, sizes)).astype(dtype)

    def partner(self, x: Value, dtype: str | None = None) -> Value:
        """Find or make a value that broadcasts to the shape of `x`."""
        dtype = dtype or x.dtype
        alike = [each for each in self.pool if (each.shape, each.dtype) == (x.shape, dtype)]
        if alike and self.chance(0.2):
            return self.one_of(*alike)
        shape = [size if self.chance(0.7) else 1 for size in x.shape][self.draw.randint(0, 2 * x.rank) // 2 :]
        return self.input(shape, dtype) if self.chance(0.4) else self.weight(shape, dtype)

    def op(self, kind: str, *operands: Value | None, **named: Any) -> Value:
        return self.ops(kind, 1, *operands, **named)[0]

    def ops(self, kind: str, results: int, *operands: Value | None, **named: Any) -> list[Value]:
        """Add a node and run it. Each of `named` is an attribute or an input, whichever the opset has it as."""
        return self.add(self._node(kind, results, operands, named))

    def unseen(self, kind: str, *operands: Value | None, **named: Any) -> Value:
        """Add a node whose result numpy cannot hold. It is run along with its readers."""
        self.nodes.append(node := self._node(kind, 1, operands, named))
        self._unseen[node.output[0]] = node
        return self.known(node.output[0], ())

    def add(self, node: onnx.NodeProto) -> list[Value]:
        require(self.limits.allows_op(node.op_type))
        results = [self.known(name, arrays) for name, arrays in self._run(node).items()]
        require(all(self._is_usable(each) for each in results))
        if SQUARING.fullmatch(node.op_type):
            require(all(_largest(each) ** 2 < MAX_MAGNITUDE for each in (self.values[node.input[0]], results[0])))
        self.nodes.append(node)
        self.pool += results
        return results

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        """Collect nodes in a list of their own. They see the outer values, and their own are hidden afterwards."""
        outer = self.nodes, self.pool
        self.nodes, self.pool = [], list(self.pool)
        try:
            yield self.nodes
        finally:
            self.nodes, self.pool = outer

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keep what the block adds, unless it raises `Unfit`."""
        nodes, pool = list(self.nodes), list(self.pool)
        try:
            yield
        except Unfit:
            self.nodes[:], self.pool = nodes, pool

    def model_of(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)

    def _schema(self, kind: str) -> onnx.defs.OpSchema | None:
        if not onnx.defs.has(kind, self.opsets[""]):
            return None
        schema = onnx.defs.get_schema(kind, self.opsets[""])
        return None if schema.deprecated else schema

    def _node(
        self, kind: str, results: int, operands: Sequence[Value | None], named: Mapping[str, Any]
    ) -> onnx.NodeProto:
        if not self.limits.allows_op(kind) or (schema := self._schema(kind)) is None:
            raise Unfit
        formals, attributes = [each.name for each in schema.inputs], {}
        inputs = {position: each.name for position, each in enumerate(operands) if each}
        for key, given in named.items():  # one that only a later opset has is left out
            if given is not None and key in formals:
                inputs[formals.index(key)] = (given if isinstance(given, Value) else self.constant(given)).name
            elif given is not None and key in schema.attributes:
                attributes[key] = given.array.tolist() if isinstance(given, Value) else given
        reads = [inputs.get(position, "") for position in range(max(inputs, default=-1) + 1)]
        require([] not in attributes.values())
        name = self.name(f"{kind}_")
        return helper.make_node(kind, reads, [self.name("t") for _ in range(results)], name, **attributes)

    def _run(self, node: onnx.NodeProto) -> dict[str, list[Array]]:
        nodes = self._with_unseen(node)
        reads = dict.fromkeys(name for each in nodes for name in reads_of(each) if name not in self._unseen)
        fed = [self.values[name] for name in reads if name not in self.constants]
        held = [self.constants[name] for name in reads if name in self.constants]
        names = [name for name in node.output if name]
        outputs = [onnx.ValueInfoProto(name=name) for name in names]
        model = self.model_of(helper.make_graph(nodes, "node", [each.declared() for each in fed], outputs, held))
        cases = (0, -1) if self.is_dynamic else (0,)
        try:
            session = start_session(model.SerializeToString())
            runs = [session.run(None, {each.name: each.arrays[case] for each in fed}) for case in cases]
        except Exception:  # ONNX Runtime's exceptions share no base
            raise Unfit from None
        return {name: [run[position] for run in runs] for position, name in enumerate(names)}

    def _with_unseen(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        makers = [self._unseen[name] for name in reads_of(node) if name in self._unseen]
        earlier = {each.name: each for maker in makers for each in self._with_unseen(maker)}
        return [*earlier.values(), node]

    def _is_usable(self, value: Value) -> bool:
        if not all(isinstance(array, np.ndarray) and array.dtype.kind in "fiub" for array in value.arrays):
            return False
        fits = all(0 < array.size <= self.max_elements and array.ndim == value.rank <= 6 for array in value.arrays)
        if not fits or not self.limits.allows_dtype(value.dtype):
            return False
        return _largest(value) < (MAX_MAGNITUDE if is_float(value.dtype) else 2**24)


def _largest(value: Value) -> float:
    """Return the largest magnitude in a value, or NaN if it holds one."""
    return float(np.max([np.abs(array.astype(np.float64)).max(initial=0) for array in value.arrays]))


def reads_of(node: onnx.NodeProto) -> list[str]:
    """List the names that a node reads from the graph that it stands in, through its subgraphs too."""
    reads = [name for name in node.input if name]
    for _, graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for each in nodes_in(graph) for name in each.output)
        inner = [*(name for each in graph.node for name in reads_of(each)), *(each.name for each in graph.output)]
        reads += [name for name in inner if name not in own]
    return reads


def _sizes(shape: Sequence[Extent], case: int) -> list[int]:
    return [size if isinstance(size, int) else size[case] for size in shape]
