"""ONNX Runtime's attention ops. The standard ones come from the spec's function bodies."""

import math
from collections.abc import Sequence

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.node import size
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.linear import product_of, transposed
from tilegate.frontends.onnx.ops.maths import in_float32, plus, positions, take
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ir import Size
from tilegate.ops.primitive import require


@op("Attention", domain=MICROSOFT)
def packed_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor]:
    """Attend with queries, keys and values that one matmul makes."""
    projected = plus(product_of(x, weights), bias).cast(x.dtype)
    widths: Sequence[Size] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    q, k, v = (_heads(projected.slice(2, sum(widths[:n]), widths[n]), num_heads) for n in range(3))
    if past is not None:
        k, v = (x.builder.concat([past.at(0, n), new], 2) for n, new in enumerate((k, v)))
    present = x.builder.concat([k.unsqueeze(0), v.unsqueeze(0)], 0) if k.shape == v.shape else k
    return _attend(q, k, v, mask, score_bias, unidirectional, scale, mask_filter_value), present


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, Tensor, Tensor]:
    def in_heads(x: Tensor, index: int) -> Tensor:
        if x.rank == 4:
            return x
        return _heads(x if bias is None else x + bias.slice(0, index * q.shape[2], x.shape[2]), num_heads)

    queries, keys, values = in_heads(q, 0), in_heads(k, 1), in_heads(v, 2)
    if past_k is not None and past_v is not None:
        keys, values = q.builder.concat([past_k, keys], 2), q.builder.concat([past_v, values], 2)
    return _attend(queries, keys, values, mask, score_bias, unidirectional, scale, mask_filter_value), keys, values


def _heads(x: Tensor, heads: Size) -> Tensor:
    return x.unflatten(2, [heads, x.shape[2] // heads]).move(2, 1)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, causal: int, scale: float, penalty: float
) -> Tensor:
    scores = plus(_scores(q, k, scale), bias)
    key = positions(scores, 3)
    if mask is not None:
        require(mask.rank <= 3, "a mask of rank 4 is not supported")
        if mask.rank == 1:  # each row's length
            visible = key < mask.cast("int64").along(0, 4)
        else:
            visible = (mask.unsqueeze(1) if mask.rank == 3 else mask.unsqueeze(1).unsqueeze(1)) > 0
        scores = visible.select(scores, scores + penalty)
    if causal:
        scores = (key <= positions(scores, 2) + (k.shape[2] - q.shape[2])).select(scores, -math.inf)
    return product_of(softmax_over(scores, [3]).cast(v.dtype), v).cast(v.dtype).move(1, 2).flatten(2)


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return product_of(q, transposed(k)) * (scale or 1 / math.sqrt(q.builder.assumptions.static(q.shape[-1])))


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attend over a cache. Each row of the batch has its own length of past, and its new keys go after that."""
    if k is None or v is None:
        packed = _heads(q, num_heads + 2 * kv_num_heads)
        q = packed.slice(1, 0, num_heads)
        k, v = (packed.slice(1, num_heads + n * kv_num_heads, kv_num_heads) for n in (0, 1))
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    total, last = size(total_length), last_places.cast("int64").flatten().along(0, 4)
    places = (last + 1 - q.shape[2]).max(0) + positions(q, 2)
    if do_rotary and cos is not None and sin is not None:
        q, k = (_rotate(x, places.squeeze(3), cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_k, k, places, total), _cached(past_v, v, places, total)
    scores = _scores(q.unflatten(1, [kv_num_heads, num_heads // kv_num_heads]), k.unsqueeze(2), scale)
    scores = (scores / softcap).apply("tanh") * softcap if softcap else scores
    key = positions(scores, 4)
    visible = key <= places.min(last).unsqueeze(2)
    if local_window_size >= 0:
        visible = visible & (key > places.unsqueeze(2) - local_window_size)
    weights = softmax_over(visible.select(scores, -math.inf), [4]).cast(v.dtype)
    return product_of(weights, v.unsqueeze(2)).cast(v.dtype).flatten(1, 3).move(1, 2).flatten(2), k, v


def _cached(past: Tensor | None, new: Tensor, places: Tensor, total: Size) -> Tensor:
    if past is None:
        return new
    room = past.builder.assumptions.maximum(total - past.shape[2], 0)
    cache = past.pad([0] * 4, [0, 0, room, 0])
    return (positions(cache, 2) < places.reduce("min", [2])).select(cache, 0).scatter(places, new, 2)


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    places: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,  # the tables' width says the same
) -> Tensor:
    heads = x if x.rank == 4 else _heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if places.rank < 2:  # only the first one
        places = places.reshape(()) + x.builder.iota([1, heads.shape[2]], 1)
    rotated = _rotate(heads, places.unsqueeze(1), cos, sin, interleaved)
    return rotated if x.rank == 4 else rotated.move(1, 2).flatten(2)


@in_float32
def _rotate(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn pairs of the first elements of each head, as many as the tables are wide."""
    half, pair_axis = cos.shape[1], 4 if interleaved else 3
    cos, sin = take(cos, places, 0), take(sin, places, 0)
    pairs = x.slice(3, 0, 2 * half).unflatten(3, [half, 2] if interleaved else [2, half])
    a, b = pairs.at(pair_axis, 0), pairs.at(pair_axis, 1)
    turned = x.builder.concat([each.unsqueeze(pair_axis) for each in (a * cos - b * sin, a * sin + b * cos)], pair_axis)
    if x.shape[3] == 2 * half:
        return turned.flatten(3)
    return x.builder.concat([turned.flatten(3), x.slice(3, 2 * half, x.shape[3] - 2 * half)], 3)
