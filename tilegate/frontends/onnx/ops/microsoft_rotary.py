"""ONNX Runtime's rotary position embedding."""

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.ops.maths import in_float32, take
from tilegate.frontends.onnx.ops.microsoft_attention import in_heads, without_heads
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ops.primitive import require


@op("RotaryEmbedding", domain=MICROSOFT, gaps=Gaps(attributes={"scale": 1.0, "is_packed_batching": 0}))
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x if x.rank == 4 else in_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if rotary_embedding_dim:
        cos, sin = (_in_rows_of(table, rotary_embedding_dim // 2) for table in (cos, sin))
    if places.rank < 2:  # only the first one
        places = places.reshape(()) + x.builder.iota([1, heads.shape[2]], 1)
    rotated = rotate(heads, places.unsqueeze(1), cos, sin, interleaved)
    return rotated if x.rank == 4 else without_heads(rotated)


def _in_rows_of(table: Tensor, width: int) -> Tensor:
    """Read a table as ONNX Runtime does: a position's row starts `width` after the last, however wide the table is."""
    rows, given = table.shape
    require(table.builder.assumptions.at_most(width, given), "its tables are too narrow for its rotary_embedding_dim")
    return table if given == width else table.flatten().slice(0, 0, rows * width).reshape([rows, width])


@in_float32
def rotate(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn pairs of the first elements of each head, as many as the tables are wide."""
    half, pair_axis = cos.shape[1], 4 if interleaved else 3
    cos, sin = take(cos, places, 0), take(sin, places, 0)
    pairs = x.slice(3, 0, 2 * half).unflatten(3, [half, 2] if interleaved else [2, half])
    a, b = pairs.at(pair_axis, 0), pairs.at(pair_axis, 1)
    turned = x.builder.concat([each.unsqueeze(pair_axis) for each in (a * cos - b * sin, a * sin + b * cos)], pair_axis)
    if x.shape[3] == 2 * half:
        return turned.flatten(3)
    return x.builder.concat([turned.flatten(3), x.slice(3, 2 * half, x.shape[3] - 2 * half)], 3)
