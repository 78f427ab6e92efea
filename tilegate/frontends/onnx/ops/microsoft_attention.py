"""ONNX Runtime's multi-head attention ops. The standard ones come from the spec's function bodies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.node import Node
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.linear import product_of, transposed
from tilegate.frontends.onnx.ops.maths import plus, positions
from tilegate.frontends.onnx.ops.microsoft_quantised import matmul_integer_to_float
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ir import Size
from tilegate.ops.primitive import IllTyped, require

_LOWEST = float(np.finfo(np.float32).min)  # a later key's score. It ties with a mask_filter_value that is as low.
_NO_PRESENT = "past_key without the present outputs"  # ONNX Runtime then reads past the end of the new keys
_RANK_4_MASK = "a mask of rank 4"
_PACKED = "a packed query or key, of rank 5"
_GPU_ONLY = {"do_rotary": 0, "past_present_share_buffer": 0}


@dataclass(frozen=True)
class _Heads:
    """The attributes that these ops share."""

    num_heads: int
    unidirectional: int = 0
    scale: float = 0.0
    mask_filter_value: float = -10000.0

    def scores(self, q: Tensor, k: Tensor, mask: Tensor | None, bias: Tensor | None, past: Size) -> Tensor:
        """Score each key for each query, the first of which comes after `past` keys."""
        scores = plus(scaled_scores(q, k, self.scale), bias)
        if mask is not None:
            scores = _unmasked(mask, scores).select(scores, scores + self.mask_filter_value)
        if self.unidirectional:
            query = positions(scores, 2)
            visible = positions(scores, 3) <= query + past
            if k.shape[2] != past + q.shape[2]:  # where keys outnumber queries, the last query still sees them all
                visible = visible | query.eq(q.shape[2] - 1)
            scores = visible.select(scores, _LOWEST)
        return scores


@op(
    "Attention",
    domain=MICROSOFT,
    gaps=Gaps({6: "past_sequence_length"}, attributes={**_GPU_ONLY, "rotary_embedding_dim": 0}, forms=[_RANK_4_MASK]),
)
def packed_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """Attend with queries, keys and values that one matmul makes."""
    projected = plus(product_of(x, weights), bias).cast(x.dtype)
    return _self_attention(_Heads(**attributes), projected, mask, past, score_bias, qkv_hidden_sizes)


@op("QAttention", domain=MICROSOFT, gaps=Gaps(attributes=_GPU_ONLY, forms=[_RANK_4_MASK]))
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """Attend as `Attention` does. Only the first matmul is in integers."""
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(_Heads(**attributes), projected, mask, past, None, ())


def _self_attention(
    heads: _Heads,
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    widths: Sequence[Size],
) -> tuple[Tensor, ...]:
    widths = widths or [projected.shape[2] // 3] * 3
    q, k, v = (in_heads(projected.slice(2, sum(widths[:n]), widths[n]), heads.num_heads) for n in range(3))
    if past is not None:
        k, v = (q.builder.concat([past.at(0, n), new], 2) for n, new in enumerate((k, v)))
    result = _weighted(heads.scores(q, k, mask, score_bias, k.shape[2] - q.shape[2]), v)
    if widths[1] != widths[2]:  # keys and values of different widths make no `present`
        return (result,)
    return result, q.builder.concat([k.unsqueeze(0), v.unsqueeze(0)], 0)


@op(
    "MultiHeadAttention",
    domain=MICROSOFT,
    gaps=Gaps(
        {8: "past_sequence_length", 9: "cache_indirection"}, {3: "qk"}, forms=[_PACKED, _RANK_4_MASK, _NO_PRESENT]
    ),
)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    *,
    node: Node,
    **attributes: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    def split(x: Tensor, index: int) -> Tensor:
        if x.rank == 4:  # it is a cache, and has had its bias
            return x
        return in_heads(x if bias is None else x + bias.slice(0, index * q.shape[2], x.shape[2]), heads.num_heads)

    if k is None or v is None:
        raise IllTyped(f"tilegate does not support the op with {_PACKED}")
    require((past_k is None) == (past_v is None), "it needs both past_key and past_value, or neither")
    heads = _Heads(**attributes)
    queries, keys, values = split(q, 0), split(k, 1), split(v, 2)
    past: Size = 0
    if past_k is not None and past_v is not None:
        require(node.wants(1) and node.wants(2), f"tilegate does not support the op with {_NO_PRESENT}")
        keys, values, past = q.builder.concat([past_k, keys], 2), q.builder.concat([past_v, values], 2), past_k.shape[2]
    return _weighted(heads.scores(queries, keys, mask, score_bias, past), values), keys, values


def in_heads(x: Tensor, heads: Size) -> Tensor:
    """Turn `[batch, sequence, hidden]` into `[batch, heads, sequence, hidden / heads]`."""
    return x.unflatten(2, [heads, x.shape[2] // heads]).move(2, 1)


def without_heads(x: Tensor) -> Tensor:
    return x.move(1, 2).flatten(2)


def scaled_scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return product_of(q, transposed(k)) * (scale or 1 / math.sqrt(q.builder.assumptions.static(q.shape[-1])))


def _weighted(scores: Tensor, v: Tensor) -> Tensor:
    return without_heads(product_of(softmax_over(scores, [3]).cast(v.dtype), v).cast(v.dtype))


def _unmasked(mask: Tensor, scores: Tensor) -> Tensor:
    """Say which keys a mask lets through. One of rank 1 has each row's end, and may go on with each row's start."""
    require(mask.rank <= 3, f"tilegate does not support the op with {_RANK_4_MASK}")
    if mask.rank > 1:
        return (mask.unsqueeze(1) if mask.rank == 3 else mask.unsqueeze(1).unsqueeze(1)) > 0
    batch, key, equal = scores.shape[0], positions(scores, 3), mask.builder.assumptions.equal

    def bounds(first: Size) -> Tensor:
        return mask.slice(0, first, batch).cast("int64").along(0, 4)

    # The longest form goes on with offsets into a batch without padding, which say nothing more.
    if equal(mask.shape[0], batch) or equal(mask.shape[0], 3 * batch + 2):
        return key < bounds(0)
    require(equal(mask.shape[0], 2 * batch), "a mask of rank 1 must have batch, 2 × batch or 3 × batch + 2 elements")
    return (key < bounds(0)) & (key >= bounds(batch))
