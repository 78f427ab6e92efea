"""ONNX Runtime's attention over a cache, in which several heads of queries share one of keys and values."""

import math

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.node import size
from tilegate.frontends.onnx.ops.activations import softmax_over
from tilegate.frontends.onnx.ops.linear import product_of
from tilegate.frontends.onnx.ops.maths import like, plus, positions, require_one_of
from tilegate.frontends.onnx.ops.microsoft_attention import in_heads, scaled_scores, without_heads
from tilegate.frontends.onnx.ops.microsoft_rotary import rotate
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.ir import Size
from tilegate.ops.primitive import IllTyped, require

_OTHER_LENGTH = "keys of another length than the queries"
_GAPS = Gaps(
    inputs={12: "k_scale", 13: "v_scale", 14: "q_norm_weight", 15: "k_norm_weight", 16: "query_seqlens"},
    outputs={3: "output_qk"},
    attributes={
        **{"qk_output": 0, "sliding_window_cache": 0},
        **{"k_quant_type": "NONE", "v_quant_type": "NONE", "kv_cache_bit_width": 0},
        **dict.fromkeys(("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"), 1e-6),
    },
    forms=[_OTHER_LENGTH],
)


@op("GroupQueryAttention", domain=MICROSOFT, gaps=_GAPS)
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
    rotary_places: Tensor | None = None,
    score_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attend over a cache. Each row of the batch has its own length of past, and its new keys go after that."""

    def grouped(x: Tensor) -> Tensor:
        return x.unsqueeze(1) if x.shape[1] == 1 else x.unflatten(1, [kv_num_heads, num_heads // kv_num_heads])

    require_one_of(causal, "causal", 0, 1)
    require(local_window_size != 0, "its local_window_size is 0, which leaves no key to attend to")
    require(causal == 1 or local_window_size < 0, "a local_window_size needs causal=1")
    q, k, v = _split(q, k, v, num_heads, kv_num_heads)
    total, last = size(total_length), last_places.cast("int64").flatten().along(0, 4)
    places = (last + 1 - q.shape[2]).max(0) + positions(q, 2)
    if do_rotary:
        if cos is None or sin is None:
            raise IllTyped("do_rotary needs cos_cache and sin_cache")
        turns = places.squeeze(3) if rotary_places is None else _turns(rotary_places, q.shape[2], total)
        q, k = (rotate(x, turns, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_k, k, places, total), _cached(past_v, v, places, total)
    scores = scaled_scores(grouped(q), k.unsqueeze(2), scale)
    scores = (scores / softcap).apply("tanh") * softcap if softcap > 0 else scores
    if score_bias is not None:
        scores = plus(scores, grouped(_as_long_as(score_bias, k.shape[2])))
    sink = like(scores, 0) if smooth_softmax == 1 else None
    if sinks is not None:
        sink = grouped(sinks.cast(scores.dtype).along(1, 4))
    key, newest = positions(scores, 4), (places.min(last) if causal else last).unsqueeze(2)
    if local_window_size < 0:
        weights = _softmax(scores, key <= newest, sink)
    elif q.dtype == "float32" and sink is None and softcap <= 0:
        # The schema leaves open what a query in the padding sees, and ONNX Runtime has two kernels. The one for this
        # form slides the window on past the row's end, and gives 0 once no key is left in it. The other stops it there.
        oldest = places.unsqueeze(2) - local_window_size + 1
        weights = _softmax(scores, (key <= newest) & (key >= oldest.min(newest)), sink)
        weights = (oldest <= newest).select(weights, 0)
    else:
        weights = _softmax(scores, (key <= newest) & (key > newest - local_window_size), sink)
    return without_heads(product_of(weights.cast(v.dtype), v.unsqueeze(2)).cast(v.dtype).flatten(1, 3)), k, v


def _split(q: Tensor, k: Tensor | None, v: Tensor | None, heads: int, kv_heads: int) -> tuple[Tensor, Tensor, Tensor]:
    if k is None or v is None:
        require(k is v, "it needs both key and value, or neither")
        packed = in_heads(q, heads + 2 * kv_heads)
        return packed.slice(1, 0, heads), packed.slice(1, heads, kv_heads), packed.slice(1, heads + kv_heads, kv_heads)
    is_as_long = q.builder.assumptions.equal(q.shape[1], k.shape[1])
    require(is_as_long, f"tilegate does not support the op with {_OTHER_LENGTH}")
    return in_heads(q, heads), in_heads(k, kv_heads), in_heads(v, kv_heads)


def _turns(given: Tensor, new: Size, total: Size) -> Tensor:
    """Give each new token its row of the rotary tables. The first prompt counts on from the first that is given."""
    counted = given.slice(0, 0, 1).slice(1, 0, 1) + given.builder.iota([1, new], 1)
    return like(given, total).eq(new).select(counted, given.slice(1, 0, new)).unsqueeze(1)


def _cached(past: Tensor | None, new: Tensor, places: Tensor, total: Size) -> Tensor:
    if past is None:
        return new
    room = past.builder.assumptions.maximum(total - past.shape[2], 0)
    cache = past.pad([0] * 4, [0, 0, room, 0])
    return (positions(cache, 2) < places.reduce("min", [2])).select(cache, 0).scatter(places, new, 2)


def _as_long_as(bias: Tensor, keys: Size) -> Tensor:
    """Pad a bias to the length of a cache that has room to spare."""
    return bias.pad([0] * 4, [0, 0, 0, bias.builder.assumptions.maximum(keys - bias.shape[3], 0)]).slice(3, 0, keys)


def _softmax(scores: Tensor, visible: Tensor, sink: Tensor | None) -> Tensor:
    """Weigh the keys that are visible. A sink is one more score, whose weight goes to no value."""
    scores = visible.select(scores, -math.inf)
    if sink is None:
        return softmax_over(scores, [4])
    top = scores.reduce("max", [4]).max(sink)
    weights = (scores - top).apply("exp")
    return weights / (weights.reduce("add", [4]) + (sink - top).apply("exp"))
