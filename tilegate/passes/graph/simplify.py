"""The `simplify` pass, and its rewrites.

A rewrite takes an op and gives what replaces it: a value's name, new ops, or None if it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tilegate.ir import Function, Module, Op, Region, Type, Value
from tilegate.ir.dtypes import holds, is_float
from tilegate.ir.rewrite import Names, map_graphs, map_regions, prune, replace_uses, with_attrs, with_body, with_ops
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Cast, Fill, Transpose
from tilegate.ops.primitive import broadcast_shapes
from tilegate.pipeline import Context, Pass

Rewritten = str | list[Op] | None
NOTHING = Op("")


class Simplify(Pass):
    """Applies the identities that hold bit for bit, NaN and infinity included, and clears the way for fusion."""

    name = "simplify"
    requires = ("normalized",)
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_graphs(module, _simplify)


@dataclass
class Graph:
    """What a rewrite may know of the ops before the one that it is given."""

    types: dict[str, Type]
    definitions: dict[str, Op]
    names: Names

    def source(self, op: Op, index: int = 0) -> Op:
        return self.definitions.get(op.operands[index], NOTHING)


def _simplify(function: Function) -> Function:
    graph = Graph(dict(function.types), {}, Names(function.types))
    replaced: dict[str, str] = {}

    def region(old: Region) -> Region:
        pending, ops = list(reversed(old.ops)), []
        while pending:
            op = map_regions(replace_uses(pending.pop(), replaced), region)
            result = next(filter(None, (rewrite(op, graph) for rewrite in REWRITES if op.operands)), None)
            if isinstance(result, str):
                replaced[op.result.name] = result
            elif result:
                pending += reversed(result)
            else:
                ops.append(op)
                graph.definitions.update((value.name, op) for value in op.results)
                graph.types.update((value.name, value.type) for value in op.results)
        return with_ops(old, ops, [replaced.get(name, name) for name in old.yields])

    body = region(function.body)
    return function if body is function.body else with_body(function, prune(body))


def _no_change(op: Op, graph: Graph) -> Rewritten:
    lone_concat = op.kind == "concat" and len(op.operands) == 1
    if lone_concat or op.kind in ("reshape", "broadcast", "cast", "bitcast", "identity"):
        return op.operands[0] if graph.types[op.operands[0]] == op.result.type else None
    return None


def _twice(op: Op, graph: Graph) -> Rewritten:
    inner = graph.source(op)
    if inner.kind != op.kind:
        return None
    if op.kind in ("neg", "not"):
        return inner.operands[0]
    if op.kind == "transpose":
        perm = tuple(Transpose(inner).perm[axis] for axis in Transpose(op).perm)
        return [replace(with_attrs(op, perm=perm), operands=inner.operands)]
    if op.kind == "reshape" or (op.kind == "cast" and _is_lossless(inner, graph)):
        return [replace(op, operands=inner.operands)]
    return None


def _is_lossless(cast: Op, graph: Graph) -> bool:
    return holds(Cast(cast).dtype, graph.types[cast.operands[0]].dtype)


def _transpose_of_unit_axes(op: Op, graph: Graph) -> Rewritten:
    """Turn a transpose that moves no element into a reshape, which is free."""
    if op.kind != "transpose":
        return None
    moved = [axis for axis, size in zip(Transpose(op).perm, op.result.type.shape, strict=True) if size != 1]
    return [replace(op, kind="reshape", attrs={"shape": op.result.type.shape})] if moved == sorted(moved) else None


def _moved_fill(op: Op, graph: Graph) -> Rewritten:
    if op.kind in ("reshape", "transpose", "broadcast") and (fill := graph.source(op)).kind == "fill":
        return [replace(op, kind="fill", operands=(), attrs={**fill.attrs, "shape": op.result.type.shape})]
    return None


def _neutral_operand(op: Op, graph: Graph) -> Rewritten:
    """Drop a sum with 0, or a product or a quotient with 1. `x + 0.0` is not among these: it turns -0.0 into 0.0."""
    if op.kind not in ("add", "mul", "div") or (op.kind == "add" and is_float(op.result.type.dtype)):
        return None
    neutral = 0 if op.kind == "add" else 1
    for index in (0, 1) if has(op, Trait.COMMUTATIVE) else (1,):
        fill, other = graph.source(op, index), op.operands[1 - index]
        if fill.kind == "fill" and Fill(fill).value == neutral and graph.types[other] == op.result.type:
            return other
    return None


def _explicit_broadcast(op: Op, graph: Graph) -> Rewritten:
    """Bypass the broadcast of an operand. An elementwise op stretches its operands by itself."""
    if not has(op, Trait.ELEMENTWISE):
        return None
    for index in range(len(op.operands)):
        if (inner := graph.source(op, index)).kind == "broadcast":
            small, large = graph.types[inner.operands[0]].shape, inner.result.type.shape
            operands = (*op.operands[:index], inner.operands[0], *op.operands[index + 1 :])
            plain = all(a in (1, b) for a, b in zip(reversed(small), reversed(large), strict=False))
            if plain and broadcast_shapes(*(graph.types[name].shape for name in operands)) == op.result.type.shape:
                return [replace(op, operands=operands)]
    return None


def _sink_movement(op: Op, graph: Graph) -> Rewritten:
    """Do an elementwise op before the reshape or transpose of its operands, where it can join their kernel."""
    if not has(op, Trait.ELEMENTWISE):
        return None
    moves = {name: graph.definitions.get(name, NOTHING) for name in op.operands if graph.types[name].rank}
    first = next(iter(moves.values()), NOTHING)
    if not has(first, Trait.PERMUTES):
        return None
    shape = graph.types[first.operands[0]].shape
    for move in moves.values():
        alike = (move.kind, move.attrs) == (first.kind, first.attrs) and graph.types[move.operands[0]].shape == shape
        if not alike or not _follows_compute(move, graph):
            return None
    early = Value(graph.names.fresh(op.kind), Type(op.result.type.dtype, shape))
    operands = tuple(moves[name].operands[0] if name in moves else name for name in op.operands)
    return [
        replace(op, operands=operands, results=(early,)),
        replace(first, operands=(early.name,), results=op.results),
    ]


def _follows_compute(move: Op, graph: Graph) -> bool:
    while has(move, Trait.PERMUTES):
        move = graph.source(move)
    return has(move, Trait.COMPUTE) and not has(move, Trait.GENERATOR)


REWRITES: tuple[Callable[[Op, Graph], Rewritten], ...] = (
    _no_change,
    _twice,
    _transpose_of_unit_axes,
    _moved_fill,
    _neutral_operand,
    _explicit_broadcast,
    _sink_movement,
)
