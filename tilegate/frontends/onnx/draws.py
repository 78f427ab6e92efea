"""Finds the nodes that draw random numbers, and gives each a seed that a sound rewrite of the graph keeps."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import onnx
from onnx import helper

from tilegate.frontends.onnx.structure import Body, live_nodes, nodes_in, subgraphs, with_attributes
from tilegate.frontends.onnx.tensors import Weights

GENERATORS = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
RANDOM_OPS = (*GENERATORS, "Bernoulli", "Multinomial")
SEEDED_OPS = (*RANDOM_OPS, "Dropout")
TRIP = "trip"  # begins the name of each input that gives a host op the trip of a loop around it
_SEEDS = 2**24  # the attribute is a float32

# One use of a node: the outputs of each node that holds or calls it, a subgraph's name where needed, and its own.
Place: TypeAlias = tuple[str, ...]


class Draws:
    def __init__(self, model: onnx.ModelProto, weights: Weights) -> None:
        self.graph, self.weights = model.graph, weights
        self.functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in (node for body in (model.graph, *model.functions) for node in nodes_in(body)):
            if node.op_type == "Constant":
                values = [each.t for each in node.attribute if each.HasField("t")]
                self.constants.update(zip(node.output, values, strict=False))
        self.drawing_functions: set[tuple[str, str, str]] = set()
        while more := [
            key
            for key, body in self.functions.items()
            if key not in self.drawing_functions and any(map(self.draws, body.node))
        ]:
            self.drawing_functions.update(more)

    def draws(self, node: onnx.NodeProto) -> bool:
        """Tell whether a node draws random numbers, in its subgraphs and functions too."""
        if node.op_type == "Dropout":
            return any(map(self._may_be_on, filter(None, node.input[2:3])))
        called = (node.domain, node.op_type, node.overload) in self.drawing_functions
        inner = (each for _, graph in subgraphs(node) for each in graph.node)
        return node.op_type in RANDOM_OPS or called or any(map(self.draws, inner))

    @cached_property
    def tensors(self) -> list[str]:
        """List the results of the main graph's nodes that draw."""
        return [name for node in self.graph.node if self.draws(node) for name in node.output if name]

    @cached_property
    def seeds(self) -> dict[Place, int]:
        """Give each live random node a seed, from its distribution, its `seed` and its ordinal among its like.

        They are counted in the order in which the outputs need them, which renaming, sorting and inlining all keep.
        """
        seeds: dict[Place, int] = {}
        taken: set[int] = set()
        counts = Counter[str]()
        for place, node in self._drawing_nodes(self.graph, (), {}):
            if node.op_type in SEEDED_OPS:
                counts[likeness := _likeness(node)] += 1
                seed = zlib.crc32(f"{likeness} {counts[likeness]}".encode()) % _SEEDS
                while seed in taken:
                    seed = (seed + 1) % _SEEDS
                taken.add(seed)
                seeds[place] = seed
        return seeds

    def _drawing_nodes(
        self, body: Body, outer: Place, attributes: Mapping[str, onnx.AttributeProto]
    ) -> Iterator[tuple[Place, onnx.NodeProto]]:
        for written in filter(self.draws, live_nodes(body)):
            node, place = with_attributes(written, attributes), (*outer, *written.output)
            yield place, node
            for name, graph in sorted(subgraphs(node), key=lambda each: each[0]):
                yield from self._drawing_nodes(graph, (*place, name), attributes)
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                given = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
                yield from self._drawing_nodes(function, place, given)

    def _may_be_on(self, switch: str) -> bool:
        return switch not in self.constants or bool(self.weights.array(self.constants[switch]).any())


def _likeness(node: onnx.NodeProto) -> str:
    """Spell the numbers that a node begins with. Its other attributes only shape and scale them."""
    seed = next((helper.get_attribute_value(each) for each in node.attribute if each.name == "seed"), None)
    return f"{'normal' if 'Normal' in node.op_type else 'uniform'} {seed and float(seed)}"


def reseed(model: onnx.ModelProto, trips: Sequence[int]) -> None:
    """Change a host op's seed, in place, for these trips of the loops around it."""
    for seed in (each for node in model.graph.node for each in node.attribute if each.name == "seed"):
        seed.f = zlib.crc32(f"{seed.f} {list(trips)}".encode()) % _SEEDS
