"""ONNX Runtime's first layer of a BERT: the sum of three embeddings, normalised."""

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.maths import plus, positions, take, widened
from tilegate.frontends.onnx.ops.norms import layer_norm
from tilegate.frontends.onnx.ops.quantisation import dequantize
from tilegate.frontends.onnx.registry import MICROSOFT, op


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
    mask_index_type: int = 1,  # it only tells shape inference whether there is a second output
) -> tuple[Tensor, ...]:
    total = plus(widened(take(words, ids, 0)), take(places, positions(ids, 1) if place_ids is None else place_ids, 0))
    if segments is not None and segment_ids is not None:
        total = plus(total, take(segments, segment_ids, 0))
    result = layer_norm(total, scale, shift, epsilon=epsilon)[0]
    return result.cast(words.dtype), _lengths(ids, mask), total.cast(words.dtype)


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    place_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    place_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    total = dequantize(take(words, ids, 0), word_scale, word_zero)
    total = total + dequantize(take(places, positions(ids, 1), 0), place_scale, place_zero)
    if segments is not None and segment_ids is not None and segment_scale is not None:
        total = total + dequantize(take(segments, segment_ids, 0), segment_scale, segment_zero)
    scale, shift = dequantize(gamma, gamma_scale, gamma_zero), dequantize(beta, beta_scale, beta_zero)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], _lengths(ids, mask)


def _lengths(ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return ids.builder.full(ids.shape[:1], 0, "int32")
    return mask.eq(1).cast("int32").reduce("add", [1], keep=False)
