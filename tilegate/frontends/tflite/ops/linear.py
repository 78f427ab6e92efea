"""Fully connected layers and matrix products."""

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import plus
from tilegate.frontends.tflite.fixed_point import rescale, rescale_precisely
from tilegate.frontends.tflite.hybrid import Samples, real_total, times_rows
from tilegate.frontends.tflite.ops.activations import activated
from tilegate.frontends.tflite.products import Product
from tilegate.frontends.tflite.quantised import Grid, Quantised, folded
from tilegate.frontends.tflite.registry import op, quantised
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require


def _rows(x: Tensor, w: Tensor, keep_num_dims: bool) -> Tensor:
    require(w.rank == 2, f"its weights are {w.type}")
    return x if keep_num_dims else x.reshape([product(x.shape) // w.shape[1], w.shape[1]])


@op("FULLY_CONNECTED")
def fully_connected(x: Tensor, w: Tensor, bias: Tensor | None = None, *, keep_num_dims: bool = False) -> Tensor:
    return Product(_rows(x, w, keep_num_dims), w.transpose([1, 0])).plus(bias)


@quantised("FULLY_CONNECTED")
def fully_connected_quantised(
    x: Quantised,
    w: Quantised,
    bias: Quantised | None = None,
    *,
    out: Grid,
    activation: str,
    keep_num_dims: bool = False,
    weights_format: int = 0,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    require(weights_format == 0, "its weights are shuffled")
    rows, offset = _rows(x.values, w.values, keep_num_dims), bias.values if bias else None
    if x.dtype == "float32":
        return activated(plus(times_rows(rows, w, asymmetric_quantize_inputs), offset), activation)
    layer, out = Product(rows, w.values.transpose([1, 0])), out.after(activation)
    total = layer.centred(x.zero, w.zero if w.grid.scales.size == 1 else 0, offset)
    real = layer.per_channel(x.scale * w.grid.scales.astype(np.float64) / out.scale)
    require(w.dtype != "int16", "tilegate does not support 16-bit weights for it")
    return rescale_precisely(total, real, out, layer.largest(offset))


def _aligned(a: Tensor, b: Tensor, adj_x: bool, adj_y: bool) -> tuple[Tensor, Tensor, int]:
    """Lay out two stacks of matrices for `matmul`, and count their batch axes."""
    a, b = a.move(-1, -2) if adj_x else a, folded(b.move(-1, -2)) if adj_y else b
    if b.rank == 2:
        return a, b, 0
    rank = max(a.rank, b.rank)
    return a.ranked(rank), b.ranked(rank), rank - 2


@op("BATCH_MATMUL")
def batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return Product(*_aligned(a, b, adj_x, adj_y)).total()


@quantised("BATCH_MATMUL", dtypes=("int8", "int16"))
def batch_matmul_quantised(
    a: Quantised,
    b: Quantised,
    *,
    out: Grid,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    left, right, batch = _aligned(a.values, b.values, adj_x, adj_y)
    by_column = b.grid.scales.size == 1 or b.grid.axis == b.values.rank - 1 - adj_y
    require(by_column, "its weights' scales do not go with the columns of its result")
    if a.dtype == "float32":
        samples = Samples.of(left, [-1], asymmetric_quantize_inputs)
        return real_total(Product(samples.values, right, batch), samples.scale, samples.zero, b)
    layer = Product(left, right, batch)
    if out.dtype == "int32":
        return layer.total()
    return rescale(layer.centred(a.zero, b.zero), a.scale * b.grid.scales.astype(np.float64) / out.scale, out)
