"""Cuts a few connected nodes out of a user's model, changes some, and grows the graph on from there."""

import random
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilegate.adapters.onnx.snapshot import OnnxSnapshot
from tilegate.errors import Rejected
from tilegate.frontends.inputs.generation import generate
from tilegate.frontends.reading import onnx_file, settled
from tilegate.fuzz.graphs.builder import Builder, reads_of
from tilegate.fuzz.graphs.growing import ATTEMPTS, Graph, finish, grow
from tilegate.fuzz.graphs.limits import Limits
from tilegate.fuzz.graphs.values import Unfit, Value
from tilegate.ir.dtypes import Array, is_float
from tilegate.options import CheckOptions
from tilegate.reduction.onnx import OnnxTestCase

MAX_ELEMENTS = 2**22
SIBLINGS = (
    ("Add", "Sub", "Mul", "Max", "Min"),
    ("Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "Identity"),
    ("Softmax", "LogSoftmax"),
    ("ReduceMean", "ReduceMax", "ReduceL2"),
    ("GlobalAveragePool", "GlobalMaxPool"),
    ("MaxPool", "AveragePool"),
)


class Donor:
    """A model to cut from, with the values of one run."""

    def __init__(self, path: Path) -> None:
        if (file := onnx_file(settled(path))) is None:
            raise Rejected(f"{path.name} is not an ONNX model, and only those can be cut and mutated.")
        snapshot = OnnxSnapshot(path)
        inputs = generate(snapshot.signature, CheckOptions(), [], snapshot.module_for)[0]
        self.name, self.case = path.name, OnnxTestCase.read(file, inputs, {})
        imports = self.case.model.opset_import
        self.opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in imports}

    @cached_property
    def arrays(self) -> dict[str, Array]:
        held = {each.name: numpy_helper.to_array(each) for each in self.case.model.graph.initializer}
        known = held | self.case.values | self.case.inputs
        return {name: array for name, array in known.items() if isinstance(array, np.ndarray)}

    def cut(self, draw: random.Random) -> list[onnx.NodeProto]:
        """Choose a node, and some that read from those chosen so far."""
        nodes = [node for node in self.case.model.graph.node if not self.case.fixed.issuperset(node.output)]
        if not nodes:
            raise Rejected(f"{self.name} computes nothing from its inputs, so there is nothing to cut.")
        start, most = draw.randrange(len(nodes)), draw.randint(1, 10)
        chosen, made = [nodes[start]], set(nodes[start].output)
        for node in nodes[start + 1 :]:
            if len(chosen) < most and made.intersection(reads_of(node)):
                chosen.append(node)
                made.update(node.output)
        return chosen


def mutate(donor: Donor, seed: int | str, limits: Limits) -> Graph:
    """Draw a graph from a model. Raises `Rejected` if the limits leave nothing of it."""
    draw = random.Random(seed)
    for _ in range(ATTEMPTS):
        g = Builder(draw, limits, donor.opsets, is_dynamic=False)
        g.max_elements = MAX_ELEMENTS
        copies: dict[str, Value] = {}
        for node in donor.cut(draw):
            for changes in (True, False) if g.chance(0.3) else (False,):
                with g.attempt():
                    _copy(g, donor, node, copies, changes)
                    break
        try:
            if g.nodes:
                return finish(g, grow(g, [None] * g.one_of(0, 0, 1, 2)))
        except Unfit:
            continue
    raise Rejected(f"No graph can be cut from {donor.name} within these ops and types.")


def _copy(g: Builder, donor: Donor, node: onnx.NodeProto, copies: dict[str, Value], changes: bool) -> None:
    """Add a node of the donor's under new names. What it reads from outside the cut becomes an input or a constant."""
    if any(each.HasField("g") for each in node.attribute):
        raise Unfit
    for name in filter(None, node.input):
        if name not in copies:
            if (array := donor.arrays.get(name)) is None:
                raise Unfit
            is_fixed = name in donor.case.fixed
            copies[name] = g.constant(array, array.dtype.name) if is_fixed else g.given([array])
    reads = [name and copies[name].name for name in node.input]
    results = [name and g.name("t") for name in node.output]
    copy = helper.make_node(node.op_type, reads, results, g.name(f"{node.op_type}_"), domain=node.domain or None)
    copy.attribute.extend(node.attribute)
    if changes:
        g.one_of(_another_op, _another_attribute, _another_constant, _swapped_operands)(g, copy)
    copies.update(zip(filter(None, node.output), g.add(copy), strict=True))


def _another_op(g: Builder, node: onnx.NodeProto) -> None:
    node.op_type = g.kind(*next((family for family in SIBLINGS if node.op_type in family), ()))


def _another_attribute(g: Builder, node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.type == attribute.FLOAT:
            attribute.f *= g.one_of(0.5, 2, 100)
        elif attribute.name == "axis":
            attribute.i = g.one_of(-2, -1, 0, 1)
        elif attribute.name == "perm":
            attribute.ints[:] = g.draw.sample(list(attribute.ints), len(attribute.ints))
        elif attribute.name in ("pads", "strides"):
            least = 1 if attribute.name == "strides" else 0
            attribute.ints[:] = [max(least, each - g.one_of(0, 1)) for each in attribute.ints]


def _another_constant(g: Builder, node: onnx.NodeProto) -> None:
    for position, name in enumerate(node.input):
        if name in g.constants and is_float((old := g.values[name]).dtype) and g.chance(0.6):
            node.input[position] = g.constant(np.full(old.array.shape, g.one_of(0, 1, -1, 2)), old.dtype).name


def _swapped_operands(g: Builder, node: onnx.NodeProto) -> None:
    if len(node.input) != 2:
        raise Unfit
    node.input[:] = node.input[::-1]
