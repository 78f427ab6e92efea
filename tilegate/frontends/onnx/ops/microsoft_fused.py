"""The fused ops that ONNX Runtime's optimisers write, taken apart again."""

import math
from collections.abc import Sequence
from typing import Any

from tilegate.frontends.building import Tensor
from tilegate.frontends.onnx.ops.activations import gelu, softmax_over, swish
from tilegate.frontends.onnx.ops.convolutions import conv
from tilegate.frontends.onnx.ops.linear import gemm, product_of, transposed
from tilegate.frontends.onnx.ops.maths import in_float32, positions, require_one_of, take, widened
from tilegate.frontends.onnx.ops.norms import layer_norm, rms_norm
from tilegate.frontends.onnx.registry import MICROSOFT, OPS, op
from tilegate.ir import Size
from tilegate.ops.primitive import require

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _plus(x: Tensor, *others: Tensor | None) -> Tensor:
    for other in others:
        x = x if other is None else x + other.cast(x.dtype)
    return x


def _activate(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    require_one_of(name, "activation", *_ACTIVATIONS)
    result: Tensor = OPS["", name].function(x, **dict(zip(_ACTIVATIONS[name], parameters, strict=False)))
    return result


@op("Gelu", "BiasGelu", domain=MICROSOFT)
@in_float32
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus(x, bias))


@op("FastGelu", domain=MICROSOFT)
@in_float32
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus(x, bias), approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@op("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    a, b = a.move(0, -2) if transBatchA else a, b.move(0, -2) if transBatchB else b
    return (product_of(transposed(a, transA), transposed(b, transB)) * alpha).cast(a.dtype)


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    *operands: Tensor, activation: str, activation_alpha: float = 0.01, activation_beta: float = 0.5, **attributes: Any
) -> Tensor:
    return _activate(gemm(*operands, **attributes), activation, [activation_alpha, activation_beta])


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    result = _plus(conv(x, w, bias, **attributes), addend)
    return _activate(result, activation, activation_params) if activation else result


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _plus(widened(x), skip, bias)
    result, average, inverse = layer_norm(total, scale, shift, epsilon=epsilon)
    return result.cast(x.dtype), average, inverse, total.cast(x.dtype)


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _plus(widened(x), skip, bias)
    result, inverse = rms_norm(total, scale, epsilon=epsilon)
    return result.cast(x.dtype), x.builder.full(inverse.shape, 0, inverse.dtype), inverse, total.cast(x.dtype)


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    place_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    total = _plus(widened(take(words, ids, 0)), take(places, positions(ids, 1) if place_ids is None else place_ids, 0))
    if segments is not None and segment_ids is not None:
        total = _plus(total, take(segments, segment_ids, 0))
    lengths = ids.builder.full(ids.shape[:1], 0, "int32")
    if mask is not None:
        lengths = mask.eq(1).cast("int32").reduce("add", [1], keep=False)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0].cast(words.dtype), lengths, total.cast(words.dtype)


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
    """One matmul makes the queries, keys and values."""
    projected = _plus(product_of(x, weights), bias).cast(x.dtype)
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


def _heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, [heads, x.shape[2] // heads]).move(2, 1)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, causal: int, scale: float, penalty: float
) -> Tensor:
    scores = _plus(product_of(q, transposed(k)) * (scale or q.builder.assumptions.static(q.shape[3]) ** -0.5), bias)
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
