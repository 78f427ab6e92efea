"""A graph before and after a rewrite, written as one diff of ONNX text.

A line that starts with `-` is only in the graph before, and one with `+` only in the graph after. A number or a list
may stand as an operand, as in `Mul(x, 0.5)` or `Reshape(x, [0, -1])`: it becomes a float32 or int64 initializer. Each
node is named for its first result, so `y = Relu(x)` is `/y`.
"""

import ast
import re
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPERANDS = re.compile(r"(?<=[\w>])\([^()]*\)")
LITERAL = re.compile(r"\[[-\d.e, ]+\]|(?<![\w.])-?\d[\d.]*(e-?\d+)?")
SIZES = {"n": 5, "m": 7, "h": 6, "w": 6}


@dataclass(frozen=True)
class Rewrite:
    """Each graph takes from `constants` those that it reads. One that is also an input is that input's default."""

    name: str
    description: str
    diff: str
    constants: dict = field(default_factory=dict, kw_only=True, repr=False)

    def before(self):
        return self._model(without="+")

    def after(self):
        return self._model(without="-")

    def sample(self, seed=0, **sizes):
        """Draw an ordinary input set: standard normal floats, any bytes, wider integers from 0 to 2, and true."""
        numbers, sizes = np.random.default_rng(seed), SIZES | sizes
        given = [info for info in self.before().graph.input if info.name not in self.constants]
        return {info.name: _draw(numbers, *_layout(info, sizes)) for info in given}

    def _model(self, without):
        lines = [line.strip() for line in self.diff.splitlines()]
        text = "\n".join(line.lstrip("+-") for line in lines if not line.startswith(without))
        text, literals = _hoist_literals(text)
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
        nodes = list(all_nodes(model.graph))
        for node in nodes:
            node.name = f"/{node.output[0]}"
        if any(node.domain == "com.microsoft" for node in nodes):
            model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        used = {name for node in nodes for name in node.input} | {info.name for info in model.graph.input}
        for name, value in (self.constants | literals).items():
            if name in used:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return model


@dataclass(frozen=True, kw_only=True)
class Sound(Rewrite):
    """The two graphs differ only by rounding: by at most `tolerance` of an output's largest value, on a sample."""

    tolerance: float = 1e-5


@dataclass(frozen=True, kw_only=True)
class Unsound(Rewrite):
    """`node` is at fault: it is the first node that both graphs have, and whose result the rewrite changes.

    The difference shows on a sample of these `sizes`, with each input in `values` filled by repeating what is given.
    """

    node: str = "/y"
    values: dict = field(default_factory=dict)
    sizes: dict = field(default_factory=dict)

    def trigger(self):
        """Make an input set that shows the difference, and on which the graph before has a finite answer."""
        inputs = self.sample(**self.sizes)
        for info in self.before().graph.input:
            if info.name in self.values:
                dtype, shape = _layout(info, SIZES | self.sizes)
                inputs[info.name] = np.resize(np.asarray(self.values[info.name], dtype), shape)
        return inputs


def all_nodes(graph):
    """Yield the nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def _hoist_literals(text):
    """Replace each literal operand by a name made from its value. Return the text, and the values by name."""
    literals = {}

    def named(literal):
        value = np.asarray(ast.literal_eval(literal[0]))
        name = "c_" + literal[0].translate(str.maketrans("[].-,", "LJpm_", " "))
        literals[name] = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        return name

    return OPERANDS.sub(lambda operands: LITERAL.sub(named, operands[0]), text), literals


def _layout(info, sizes):
    tensor = info.type.tensor_type
    shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
    return helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape


def _draw(numbers, dtype, shape):
    if dtype.kind == "b":
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return numbers.standard_normal(shape).astype(dtype)
    return numbers.integers(0, 256 if dtype.itemsize == 1 else 3, shape).astype(dtype)
