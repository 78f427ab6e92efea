"""Seeded random ONNX graphs, with odd sizes, broadcasts, some dynamic dimensions, float16, QDQ groups and `If`."""

import itertools
import math
import random
from contextlib import contextmanager

import numpy as np
from onnx import helper, numpy_helper

from tests.support.onnx_runtime import run_unoptimised
from tests.support.random_features import QUANTISED, branch, other_precision
from tests.support.random_steps import MAX_ELEMENTS, PLAIN, SIZES

FLOAT16_ROOM = 30_000  # about half of the largest float16


class RandomGraph:
    """A `model`, and `inputs` on which it has a finite answer. A `plain` one is all float32, with no QDQ or `If`.

    A dynamic dimension may meet a weight of fixed size, so the model need not run at any other sizes.
    """

    def __init__(self, seed, plain=False):
        draw, numbers = random.Random(seed), np.random.default_rng(seed)
        while True:
            dtype, steps = (np.float32, PLAIN) if plain else _draw_features(draw)
            builder = Builder(draw, numbers, dtype)
            self.model, self.inputs = builder.grow(steps), builder.inputs
            if not builder.nears_float16_overflow():
                return


def _draw_features(draw):
    """Choose a graph's type, and the steps to build it from. Most graphs have one or two features."""
    dtype, steps = np.float16 if draw.random() < 0.2 else np.float32, list(PLAIN)
    if draw.random() < 0.25:
        steps += [other_precision] * 8
    if draw.random() < 0.35:
        steps += [branch] * 8
    if draw.random() < 0.45 and dtype == np.float32:
        steps += QUANTISED * 4
    return dtype, steps


class Builder:
    """What the steps add to. New floats are of type `dtype`, and `shapes` holds the values that a step may read."""

    def __init__(self, draw, numbers, dtype):
        self.draw, self.numbers, self.dtype = draw, numbers, dtype
        self.nodes, self.declared, self.weights, self.inputs = [], [], {}, {}
        self.shapes, self.dtypes, self.read = {}, {}, set()
        self.node_numbers, self.weight_numbers = itertools.count(), itertools.count()

    def grow(self, steps):
        """Take some steps, and return a model whose outputs are the values that nothing reads."""
        latest = self.input(self.shape(self.draw.randint(1, 4)))
        for _ in range(self.draw.randint(1, 9)):
            source = latest if self.draw.random() < 0.8 else self.draw.choice(list(self.shapes))
            latest = self.draw.choice(steps)(self, source, self.shapes[source]) or latest
        return self.model([name for name in self.results() if name not in self.read] or [latest])

    def results(self):
        return [name for node in self.nodes for name in node.output]

    def model(self, outputs):
        described = [self.described(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", self.declared, described, list(self.weights.values()))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)

    def described(self, name):
        return helper.make_tensor_value_info(name, _onnx_type(self.dtypes[name]), None)

    def values(self, names):
        """Run the graph so far, and return these float values by name."""
        return run_unoptimised(self.model(names), self.inputs)

    def nears_float16_overflow(self):
        halves = [name for name in self.results() if self.dtypes.get(name) == np.float16]
        return bool(halves) and not all(np.abs(each).max() < FLOAT16_ROOM for each in self.values(halves).values())

    @contextmanager
    def scope(self, dtype):
        """Work in another type, with none of the present values in sight."""
        outer = self.dtype, self.shapes
        self.dtype, self.shapes = dtype, {}
        yield
        self.dtype, self.shapes = outer

    @contextmanager
    def subgraph(self):
        """Collect nodes in a list of their own. They see the outer values, and their own are hidden afterwards."""
        outer = self.nodes, self.shapes
        self.nodes, self.shapes = [], dict(self.shapes)
        yield self.nodes
        self.nodes, self.shapes = outer

    def shape(self, rank):
        while math.prod(shape := [self.draw.choice(SIZES) for _ in range(rank)]) > MAX_ELEMENTS:
            pass
        return shape

    def axis(self, shape):
        return self.draw.randrange(len(shape))

    def declare(self, value, dims):
        name = f"x{len(self.inputs)}"
        self.declared.append(helper.make_tensor_value_info(name, _onnx_type(value.dtype), dims))
        self.inputs[name] = value
        return name

    def input(self, shape):
        dims = [f"n{size}" if self.draw.random() < 0.3 else size for size in shape]
        name = self.declare(self.numbers.standard_normal(shape).astype(self.dtype), dims)
        self.shapes[name], self.dtypes[name] = list(shape), self.dtype
        return name

    def constant(self, value, dtype=np.int64):
        name = f"w{next(self.weight_numbers)}"
        self.weights[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def weight(self, shape, scale=1.0):
        return self.constant(self.numbers.standard_normal(shape) * scale, self.dtype)

    def other(self, shape):
        """Something that broadcasts to this shape."""
        shape = [size if self.draw.random() < 0.7 else 1 for size in shape][self.draw.randint(0, len(shape)) // 2 :]
        return self.draw.choice([self.input, self.weight])(shape)

    def node(self, kind, operands, shape=None, **attrs):
        """Add a node. Given a shape, its result is a float that later steps may read, unless it is too large."""
        if shape is not None and not 0 < math.prod(shape) <= 4 * MAX_ELEMENTS:
            return None
        name = f"t{next(self.node_numbers)}"
        self.nodes.append(helper.make_node(kind, operands, [name], **attrs))
        self.read.update(operands)
        if shape is not None:
            self.shapes[name], self.dtypes[name] = list(shape), self.dtype
        return name

    def cast(self, x, shape):
        return self.node("Cast", [x], shape, to=_onnx_type(self.dtype))


def _onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
