"""Gathers and scatters, and tensors made from nothing."""

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import size
from tilegate.frontends.onnx.ops import creation, indexing
from tilegate.frontends.onnx.ops.creation import checked_shape
from tilegate.frontends.onnx.ops.maths import take
from tilegate.frontends.tflite.hybrid import signed
from tilegate.frontends.tflite.quantised import Grid, Quantised
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.ops.primitive import require


@op("GATHER", any_grid=True)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, batch = x.axis(axis), batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if batch == 0:
        return indexing.gather(x, indices, axis=axis)
    require(batch <= min(axis, indices.rank), f"it has {batch} batch axes")
    flat = indices.flatten(batch)
    spread = flat.reshape([*flat.shape[:batch], *[1] * (axis - batch), flat.shape[-1], *[1] * (x.rank - axis - 1)])
    return x.gather(spread, axis).unflatten(axis, indices.shape[batch:])


@op("GATHER_ND", any_grid=True)
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return indexing.gather_nd(x, indices)


@op("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Tensor, table: Tensor) -> Tensor:
    return take(table, indices, 0)


@quantised("EMBEDDING_LOOKUP")
def embedding_lookup_quantised(indices: Quantised, table: Quantised, *, out: Grid) -> Tensor:
    if out.dtype == table.dtype:
        return take(table.values, indices.values, 0)
    rows = take(signed(table), indices.values, 0).cast("float32")
    scales = rows.builder.constant(table.grid.scales)
    scales = take(scales, indices.values, 0).along(0, rows.rank) if table.grid.scales.size > 1 else scales
    return (rows * scales).cast(out.dtype)


@op("SCATTER_ND")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    zeros = updates.builder.full(checked_shape(updates, shape), 0, updates.dtype)
    return indexing.scatter_nd(zeros, indices, updates, reduction="add")


@op("REVERSE_SEQUENCE", any_grid=True)
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int = 0, batch_dim: int = 0) -> Tensor:
    return indexing.reverse_sequence(x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@op("ONE_HOT", any_grid=True)
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = 0) -> Tensor:
    spread = indices.unsqueeze(axis)
    classes = indices.builder.iota([size(depth)], dtype=indices.dtype).along(spread.axis(axis), spread.rank)
    return spread.eq(classes).select(on.reshape(()), off.reshape(()))


@op("FILL", any_grid=True)
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return value.reshape(()).broadcast(checked_shape(value, shape))


@op("ZEROS_LIKE")
def zeros_like(x: Tensor) -> Tensor:
    return x.builder.full(x.shape, 0, x.dtype)


@op("RANGE")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return creation.range_(start, limit, delta)
