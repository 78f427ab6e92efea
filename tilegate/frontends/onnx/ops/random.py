"""Random ops. They run on the host, always with a seed, so that every run of a program gives the same numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import helper

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.draws import GENERATORS, TRIP
from tilegate.frontends.onnx.host import HostCall
from tilegate.frontends.onnx.inference import HOST_OPSET
from tilegate.frontends.onnx.node import Node, floats
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.maths import widened
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import Shape, Type

_RANDOM = "it draws random numbers"


def _drawn(call: HostCall, types: Sequence[Type] | None = None) -> Tensor:
    """Add a draw, with the trip of each loop around it as a further operand, so that each trip draws afresh."""
    trips = {f"{TRIP}{depth}": call.builder.sizes(trip) for depth, trip in enumerate(call.builder.trips)}
    return HostCall(call.builder, call.proto, {**call.operands, **trips}, {}).emit(_RANDOM, types)[0]


def _uniform(node: Node, shape: Shape) -> Tensor:
    proto = helper.make_node("RandomUniformLike", ["x"], ["y"], seed=float(node.seed))
    zeros = node.builder.full(shape, 0, "float32")
    return _drawn(HostCall(node.builder, proto, {"x": zeros}, {}), [Type("float32", shape)])


@op(*GENERATORS, on_host=_RANDOM)
def random(*like: Tensor, node: Node, **attributes: Any) -> Tensor:
    """Draw in one opset whatever the graph's is, so that converting a graph to another keeps its numbers."""
    return _drawn(HostCall.of(replace(node, opsets={"": HOST_OPSET}), like, seed=float(node.seed)))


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
