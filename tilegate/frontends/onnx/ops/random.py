"""Random ops. They run on the host, always with a seed, so that every run of a program gives the same numbers."""

import zlib
from typing import Any

import onnx

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.host import host_op, on_host
from tilegate.frontends.onnx.node import Node, floats
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.maths import widened
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.structure import nodes_in, subgraphs
from tilegate.frontends.onnx.tensors import Weights, dtype_of
from tilegate.ir import Shape, Type

_RANDOM = "it draws random numbers"
_GENERATORS = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
RANDOM_OPS = (*_GENERATORS, "Bernoulli", "Multinomial")


def random_tensors(model: onnx.ModelProto, weights: Weights) -> list[str]:
    """List the results of the graph's nodes that draw random numbers, in their subgraphs and functions too."""
    functions = {(each.domain, each.name): each for each in model.functions}
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in (node for body in (model.graph, *model.functions) for node in nodes_in(body)):
        if node.op_type == "Constant":
            constants.update((name, each.t) for name in node.output for each in node.attribute if each.HasField("t"))

    def is_on(switch: str) -> bool:
        return switch not in constants or bool(weights.array(constants[switch]).any())

    def draws(node: onnx.NodeProto) -> bool:
        if node.op_type == "Dropout":
            return any(map(is_on, filter(None, node.input[2:3])))
        called = drawing.get((node.domain, node.op_type), False)
        inner = (each for _, graph in subgraphs(node) for each in graph.node)
        return node.op_type in RANDOM_OPS or called or any(map(draws, inner))

    drawing = dict.fromkeys(functions, False)
    while more := [key for key, body in functions.items() if not drawing[key] and any(map(draws, body.node))]:
        drawing.update(dict.fromkeys(more, True))
    return [name for node in model.graph.node if draws(node) for name in node.output if name]


def _seed(node: Node) -> float:
    return float(node.attributes.get("seed", zlib.crc32(repr((node.builder.origin, node.proto.output)).encode()) >> 8))


def _uniform(node: Node, shape: Shape) -> Tensor:
    zeros = node.builder.full(shape, 0, "float32")
    return host_op(node.builder, "RandomUniformLike", [zeros], Type("float32", shape), _RANDOM, seed=_seed(node))


@op(*_GENERATORS, on_host=_RANDOM)
def random(*like: Tensor, node: Node, **attributes: Any) -> tuple[Tensor, ...]:
    return on_host(node, like, _RANDOM, seed=_seed(node))


@op("Bernoulli", on_host=_RANDOM)
def bernoulli(chances: Tensor, *, dtype: int | None = None, seed: float = 0, node: Node) -> Tensor:
    drawn = _uniform(node, chances.shape) < chances.cast("float32")
    return drawn.cast(chances.dtype if dtype is None else dtype_of(dtype))


@op("Multinomial", on_host=_RANDOM)
def multinomial(logits: Tensor, *, sample_size: int = 1, dtype: int = 6, seed: float = 0, node: Node) -> Tensor:
    batch, classes = logits.shape
    ladder = softmax_over(logits.cast("float32"), [1]).scan("add", 1).unsqueeze(1)
    passed = (ladder <= _uniform(node, (batch, sample_size, 1))).cast("int64").reduce("add", [2])
    return passed.min(classes - 1).cast(dtype_of(dtype)).squeeze(2)


@op("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float | None = None, training: Tensor | None = None, *, seed: int = 0, node: Node
) -> tuple[Tensor, Tensor]:
    share = 0.0
    if training is not None and floats(training) != [0]:
        [share] = floats(ratio) if isinstance(ratio, Tensor) else [0.5]
    if not share:
        return x, node.builder.full(x.shape, 1, "bool" if node.opset >= 10 else x.dtype)
    kept = _uniform(node, x.shape) >= share
    return kept.select(widened(x) / (1 - share), 0).cast(x.dtype), kept
