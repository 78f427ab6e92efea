"""Grows a graph step by step, and makes a model of it."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from tilegate.errors import Rejected
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.source import Arrays
from tilegate.fuzz.graphs.builder import LABELS, Builder, reads_of
from tilegate.fuzz.graphs.limits import Limits
from tilegate.fuzz.graphs.steps import STEPS, Step
from tilegate.fuzz.graphs.values import Extent, Unfit, Value, require

OPSETS = (11, 13, 13, 17, 17, 18, 18, 20, 21, 23)
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 13, 16, 17, 33)
LONG = (65, 129, 300, 2051)  # past one tile
INPUT_ELEMENTS = 5000
DTYPE_WEIGHTS = {"float32": 30, "float16": 4, "float64": 2, "int32": 2, "int64": 2, "int8": 1, "uint8": 1}
RARE_DTYPE = 0.3
ATTEMPTS = 60  # at a graph, and at each of its steps


@dataclass(frozen=True)
class Graph:
    """A valid model, and inputs on which every value in it is finite."""

    model: onnx.ModelProto
    inputs: Arrays
    recipe: tuple[str, ...] = ()  # the steps that it grew by

    @property
    def is_dynamic(self) -> bool:
        return any(dim.dim_param for each in self.model.graph.input for dim in each.type.tensor_type.shape.dim)


def draw_graph(seed: int | str, limits: Limits | None = None, like: Sequence[str] = ()) -> Graph:
    """Draw the graph of a seed. With `like`, another's recipe, it takes most of the same steps, with new details.

    Raises `Rejected` if the limits leave none to draw.
    """
    draw = random.Random(seed)
    for _ in range(ATTEMPTS):
        g = Builder(draw, limits or Limits(), {"": draw.choice(OPSETS)}, is_dynamic=draw.random() < 0.35)
        wanted = [name if g.chance(0.75) else None for name in like] or [None] * g.one_of(1, 2, 2, 3, 3, 4, 5, 7)
        recipe = grow(g, wanted)
        try:
            return finish(g, recipe)
        except Unfit:
            continue
    raise Rejected("No graph can be drawn from these ops and types. Allow more of them.")


def grow(g: Builder, wanted: Sequence[str | None]) -> tuple[str, ...]:
    """Take these steps, and any step in the place of None or of one that does not fit. Return those taken."""
    latest, taken = (g.pool[-1] if g.pool else None), []
    names, weights = list(STEPS), [each.weight for each in STEPS.values()]
    for wish in wanted:
        for attempt in range(ATTEMPTS):
            name, result = wish if wish and attempt < 3 else g.draw.choices(names, weights)[0], None
            with g.attempt():
                result = STEPS[name].add(g, _operand(g, STEPS[name], latest))
            if result:
                latest = result
                taken.append(name)
                break
    return tuple(taken)


def finish(g: Builder, recipe: tuple[str, ...]) -> Graph:
    """Make the model, whose outputs are what nothing reads, and now and then an inner value too. Raises `Unfit`."""
    read = {name for node in g.nodes for name in reads_of(node)}
    results = [g.values[name] for node in g.nodes for name in node.output if name and g.values[name].arrays]
    require(outputs := [each for each in results if each.name not in read or g.chance(0.04)])
    inputs = [declared for name, declared in g.inputs.items() if name in read]
    constants = [tensor for name, tensor in g.constants.items() if name in read]
    as_nodes = g.limits.allows_op("Constant") and g.chance(0.15)
    makers = [helper.make_node("Constant", [], [each.name], f"Constant_{each.name}", value=each) for each in constants]
    declared = [each.declared([None] * each.rank) for each in outputs]
    nodes, held = ([*makers, *g.nodes], []) if as_nodes else (g.nodes, constants)
    model = g.model_of(helper.make_graph(nodes, "random", inputs, declared, held))
    arrays = {each.name: g.values[each.name].array for each in inputs}
    require(arrays)
    model = _validated(model, arrays, outputs)
    if g.chance(0.5):
        del model.graph.value_info[:]
    return Graph(model, arrays, recipe)


def _validated(model: onnx.ModelProto, inputs: Arrays, outputs: Sequence[Value]) -> onnx.ModelProto:
    """Infer the shapes, and hold the whole to ONNX's checker. Where that and the runtime differ, neither is sure."""
    try:
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        onnx.checker.check_model(model)
        start_session(model.SerializeToString()).run(None, inputs)
    except Exception:  # ONNX Runtime's exceptions share no base
        raise Unfit from None
    for declared, value in zip(model.graph.output, outputs, strict=True):
        for dim, size in zip(declared.type.tensor_type.shape.dim, value.shape, strict=True):
            require(not dim.HasField("dim_value") or dim.dim_value == size)
    return model


def _operand(g: Builder, step: Step, latest: Value | None) -> Value:
    if latest and step.suits(latest) and g.chance(0.85):
        return latest
    if (suited := [each for each in g.pool if step.suits(each)]) and g.chance(0.7):
        return g.one_of(*suited)
    require(latest is None or g.chance(0.2))
    require(dtypes := [each for each in step.dtypes if g.limits.allows_dtype(each)])
    [dtype] = g.draw.choices(dtypes, [DTYPE_WEIGHTS.get(each, RARE_DTYPE) for each in dtypes])
    g.pool.append(fresh := g.input(_shape(g, g.one_of(*step.ranks)), dtype))
    return fresh


def _shape(g: Builder, rank: int) -> list[Extent]:
    shape: list[Extent] = [g.one_of(*SIZES) for _ in range(rank)]
    if rank and g.chance(0.15):
        shape[g.draw.randrange(rank)] = g.one_of(*LONG)
    if rank and g.is_dynamic:
        batch, *others = LABELS
        if g.chance(0.6):
            shape[0] = batch
        if shape[0] != batch or g.chance(0.4):
            shape[g.draw.randrange(rank)] = g.one_of(*others)
    require(math.prod(size if isinstance(size, int) else max(size) for size in shape) <= INPUT_ELEMENTS)
    return shape
