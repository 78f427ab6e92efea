"""Rearranges the integers behind a float tensor, in place of the floats."""

import math
from dataclasses import replace

import numpy as np

from tilegate.ir import Op, Shape
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import evaluate, names_in
from tilegate.ops import PRIMITIVES
from tilegate.ops.attributes import Pad
from tilegate.passes.indexing import axis_map, split_axes
from tilegate.passes.quantised.forms import Affine, Table, compact, require, scalar
from tilegate.passes.writer import GraphWriter


def settled(graph: GraphWriter, form: Affine) -> Affine:
    """Make the moves that were put off."""
    moves, form = form.moves, replace(form, moves=())
    for move in moves:
        form = moved(graph, move, form)
    return form


def moved(graph: GraphWriter, op: Op, form: Affine) -> Affine:
    """Apply a movement or a gather to a form that has no move put off."""
    source = graph.types[op.operands[0]].shape
    require(all(graph.types[term.value].shape == source for term in form.terms))
    changes = {}
    if op.kind == "pad":
        changes, form = {"value": _padding(op, form)}, replace(form, only_for_max=Pad(op).value == -math.inf)
    terms = tuple(
        replace(
            term,
            value=graph.again(op, term.value, *op.operands[1:], **changes),
            scale=_moved_along(op, source, term.scale),
            zero=_moved_along(op, source, term.zero),
        )
        for term in form.terms
    )
    return replace(form, terms=terms, offset=_moved_along(op, source, form.offset))


def moved_table(graph: GraphWriter, op: Op, table: Table) -> Table:
    changes = {}
    if op.kind == "pad":
        [indices] = np.nonzero(table.entries == Pad(op).value)
        require(indices.size)
        changes = {"value": table.start + int(indices[0])}
    return replace(table, index=graph.again(op, table.index, *op.operands[1:], **changes))


def _padding(op: Op, form: Affine) -> int:
    """Find the integer that stands for a pad's value."""
    require(len(form.terms) == 1 and not form.only_for_max)
    [term], value = form.terms, Pad(op).value
    if value == -math.inf:
        require((term.scale > 0).all())
        return term.low
    require(value == 0 and not form.offset.any() and form.low <= 0 <= form.high)
    require(term.low <= scalar(term.zero) <= term.high)
    return int(scalar(term.zero))


def _moved_along(op: Op, source: Shape, values: Array) -> Array:
    """Rearrange numbers that broadcast to the op's operand, so that they broadcast to its result."""
    if values.size == 1:
        return values
    require(op.kind != "gather")
    values = values.reshape((1,) * (len(source) - values.ndim) + values.shape)
    if op.kind != "reshape" or split_axes(source, op.result.type.shape) is not None:
        _, walks = axis_map(op, source)
        varying = [axis for axis, size in enumerate(values.shape) if size != 1]
        walking = [(place, axis, step) for place, (axis, step) in enumerate(walks) if step != 0 and axis in varying]
        is_whole = all(step == 1 and op.result.type.shape[place] == source[axis] for place, axis, step in walking)
        if is_whole and sorted(axis for _, axis, _ in walking) == varying:
            sizes = {place: values.shape[axis] for place, axis, _ in walking}
            order = [axis for _, axis, _ in walking]
            rearranged = values.transpose([*order, *(axis for axis in range(values.ndim) if axis not in order)])
            return rearranged.reshape([sizes.get(place, 1) for place in range(len(walks))])
    compute = PRIMITIVES[op.kind].evaluate
    require(op.kind != "pad" and not names_in((source, tuple(op.attrs.values()))))
    assert compute is not None
    return compact(compute(op.attrs, np.broadcast_to(values, evaluate(source, {}))))
