"""Gathers and scatters."""

from tilegate.frontends.builder import Depends, Tensor
from tilegate.frontends.onnx.node import size
from tilegate.frontends.onnx.ops.maths import modulo, positions, require_one_of, take, widened
from tilegate.frontends.onnx.registry import op
from tilegate.ir import Shape
from tilegate.ir.dtypes import is_float, is_integer
from tilegate.ops.primitive import require


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require(is_integer(indices.dtype), f"its indices are {indices.dtype}")
    axis = x.axis(axis)
    if indices.rank == 0 and indices.known is not None and indices.depends == Depends.NOTHING:
        assumptions, index, length = x.builder.assumptions, size(indices), x.shape[axis]
        inside = assumptions.at_most(-length, index) and assumptions.at_most(index + 1, length)
        require(inside, f"index {index} is out of range for an axis of {length}")
        return x.at(axis, index if assumptions.at_most(0, index) else index + length)
    return take(x, indices, axis)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return _corner(x, indices.shape, x.axis(axis)).gather(indices, axis)


def _corner(x: Tensor, shape: Shape, axis: int) -> Tensor:
    """Cut out the part of `x` that indices of this shape reach. Off `axis`, they may be shorter than it."""
    require(len(shape) == x.rank, "its data and its indices differ in rank")
    for other, length in enumerate(shape):
        if other != axis:
            require(x.builder.assumptions.at_most(length, x.shape[other]), f"its indices are too long on axis {other}")
            x = x.slice(other, 0, length)
    return x


def _flat_indices(indices: Tensor, shape: Shape) -> Tensor:
    """Turn the tuples along the last axis into offsets into the flattened shape."""
    if len(shape) == 1:
        return indices.squeeze(-1)
    flat = indices.builder.full(indices.shape[:-1], 0, "int64")
    for axis, length in enumerate(shape):
        # Looking an index up in 0, 1, 2, … wraps a negative one, and stops the run at one that is out of range.
        flat = flat * length + take(indices.builder.iota([length]), indices.at(-1, axis), 0)
    return flat


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + x.builder.assumptions.static(indices.shape[-1])
    require(0 <= batch_dims < indices.rank and end <= x.rank, "its index tuples are longer than its data's rank")
    flat = _flat_indices(indices, x.shape[batch_dims:end])
    picks = flat.shape[batch_dims:] or (1,)
    table = x.flatten(batch_dims, end)
    table = table.unflatten(batch_dims, [*[1] * (len(picks) - 1), table.shape[batch_dims]])
    picked = table.gather(flat.along(0, table.rank), batch_dims + len(picks) - 1)
    return picked.reshape([*flat.shape, *x.shape[end:]])


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    require_one_of(reduction, "reduction", "none", "add", "mul", "min", "max", "mean")
    if x.dtype == "bool":
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction != "mean":
        return x.scatter(indices, updates, axis, "set" if reduction == "none" else reduction)
    x_wide, updates = (widened(each) if is_float(x.dtype) else each.cast("int64") for each in (x, updates))
    total = x_wide.scatter(indices, updates, axis, "add")
    count = x.builder.full(x.shape, 1, total.dtype).scatter(indices, x.builder.full((), 1, total.dtype), axis, "add")
    return (total / count if is_float(x.dtype) else (total - modulo(total, count)) / count).cast(x.dtype)


@op("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    axis = x.axis(axis)
    corner = _corner(x, indices.shape, axis)
    scattered = _scatter(corner, indices, updates, axis, reduction)
    if corner is x:
        return scattered
    low, high = [0] * x.rank, [whole - part for whole, part in zip(x.shape, corner.shape, strict=True)]
    return x.builder.full(corner.shape, True, "bool").pad(low, high, False).select(scattered.pad(low, high), x)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    depth = x.builder.assumptions.static(indices.shape[-1])
    require(depth <= x.rank, "its index tuples are longer than its data's rank")
    table, flat = x.flatten(0, depth), _flat_indices(indices, x.shape[:depth]).flatten()
    rows = updates.reshape([*flat.shape, *x.shape[depth:]])
    return _scatter(table, flat.along(0, table.rank), rows, 0, reduction).reshape(x.shape)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    require_one_of(mode, "mode", "linear", "circular")
    places = positions(update, axis)
    if starts is not None:
        places = places + starts.along(0, cache.rank)
    return cache.scatter(modulo(places, cache.shape[axis]) if mode == "circular" else places, update, axis)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time, lengths = positions(x, time_axis), lengths.cast("int64").along(x.axis(batch_axis), x.rank)
    return x.gather((time < lengths).select(lengths - 1 - time, time), time_axis)
