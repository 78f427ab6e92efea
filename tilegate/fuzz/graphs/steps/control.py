"""Steps with subgraphs, and sequences."""

import numpy as np
import onnx
from onnx import helper

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.steps.movement import size_of
from tilegate.fuzz.graphs.steps.registry import FLOATS, MATRICES, NUMBERS, STEPS, TENSORS, step
from tilegate.fuzz.graphs.values import Value, require


def _some_steps(g: Builder, x: Value) -> Value:
    """Take a few steps that keep the type and the shape. The result is always a node's, as a subgraph needs."""
    latest = x
    for _ in range(g.draw.randint(0, 3)):
        choices = [each for each in STEPS.values() if each.keeps_type and each.suits(latest)]
        with g.attempt():
            result = g.draw.choices(choices, [each.weight for each in choices])[0].add(g, latest)
            require((result.shape, result.dtype) == (x.shape, x.dtype))
            latest = result
    return g.op("Identity", x) if latest is x else latest


def _graph(g: Builder, nodes: list[onnx.NodeProto], inputs: list[Value], outputs: list[Value]) -> onnx.GraphProto:
    params, results = ([each.declared([None] * each.rank) for each in side] for side in (inputs, outputs))
    return helper.make_graph(nodes, g.name("body"), params, results)


def _condition(g: Builder, x: Value) -> Value:
    match g.one_of("input", "input", "data", "data", "size", "constant"):
        case "input":
            return g.given([np.array(g.chance(0.5))])
        case "data":
            extreme = g.op(g.kind("ReduceMax", "ReduceMin"), x, keepdims=0)
            return g.op(g.kind("Greater", "Less"), extreme, g.weight([], x.dtype, 2.0))
        case "size":
            limit = g.constant(x.least(axis := g.axis(x)) + g.draw.randint(-1, 1))
            return g.op(g.kind("Greater", "Less", "Equal"), size_of(g, x, axis), limit)
    return g.constant(g.chance(0.5), "bool")


@step(2.5, NUMBERS, TENSORS, keeps_type=True)
def branch(g: Builder, x: Value) -> Value:
    kind, condition, arms = g.kind("If"), _condition(g, x), {}
    for name in ("then_branch", "else_branch"):
        with g.subgraph() as nodes:
            arms[name] = _graph(g, nodes, [], [_some_steps(g, x)])
    return g.op(kind, condition, **arms)


@step(1, FLOATS, TENSORS)
def loop(g: Builder, x: Value) -> Value:
    kind = g.kind("Loop")
    trip, goes_on = g.known(g.name("trip"), [np.array(0)]), g.known(g.name("on"), [np.array(True)])
    carried = g.known(g.name("carried"), x.arrays)
    with g.subgraph() as nodes:
        latest = _some_steps(g, carried)
        condition = g.op("Identity", goes_on) if g.chance(0.7) else g.op("Less", trip, g.constant(1))
        stacked = [g.op("Neg", latest)] if g.chance(0.4) else []
        body = _graph(g, nodes, [trip, goes_on, carried], [condition, latest, *stacked])
    trips = g.constant(g.one_of(1, 2, 3) if stacked else g.one_of(0, 1, 2, 3))
    return g.one_of(*g.ops(kind, 1 + len(stacked), trips, g.constant(True, "bool"), x, body=body))


@step(0.5, FLOATS, MATRICES)
def scan(g: Builder, x: Value) -> Value:
    kind = g.kind("Scan")
    require(x.least(0) <= 8)
    first = g.input(x.shape[1:], x.dtype)
    state, row = g.known(g.name("state"), first.arrays), g.known(g.name("row"), [each[0] for each in x.arrays])
    with g.subgraph() as nodes:
        total = g.op(g.kind("Add", "Max"), state, row)
        body = _graph(g, nodes, [state, row], [total, _some_steps(g, total)])
    directions = {"scan_input_directions": g.maybe([1]), "scan_output_directions": g.maybe([1])}
    return g.one_of(*g.ops(kind, 2, first, x, body=body, num_scan_inputs=1, **directions))


@step(0.8, NUMBERS, TENSORS)
def sequence(g: Builder, x: Value) -> Value:
    if g.chance(0.5):
        x.static(axis := g.axis(x))
        parts = g.unseen("SplitToSequence", x, split=g.maybe(1, 2), axis=axis, keepdims=g.maybe(0))
    else:
        parts = g.unseen("SequenceConstruct", x, g.input(x.shape, x.dtype))
        if g.chance(0.4):
            parts = g.unseen("SequenceInsert", parts, g.input(x.shape, x.dtype), position=g.maybe(0, -1))
        if g.chance(0.3):
            parts = g.unseen("SequenceErase", parts, position=g.maybe(0))
    match g.kind("SequenceAt", "ConcatFromSequence", "ConcatFromSequence", "SequenceLength"):
        case "SequenceAt":
            return g.op("SequenceAt", parts, position=g.one_of(0, -1))
        case "SequenceLength":
            return g.op("SequenceLength", parts)
    return g.op("ConcatFromSequence", parts, axis=g.one_of(0, -1), new_axis=g.maybe(1))
