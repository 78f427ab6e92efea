"""The fused ops that ONNX Runtime's optimisers write, taken apart again."""

from collections.abc import Sequence
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops.activations import gelu, swish
from tilegate.frontends.onnx.ops.convolutions import conv
from tilegate.frontends.onnx.ops.linear import gemm, product_of, transposed
from tilegate.frontends.onnx.ops.maths import in_float32, plus, positions, require_one_of, take, widened
from tilegate.frontends.onnx.ops.norms import layer_norm, rms_norm
from tilegate.frontends.onnx.registry import MICROSOFT, OPS, op

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _activate(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    require_one_of(name, "activation", *_ACTIVATIONS)
    result: Tensor = OPS["", name].function(x, **dict(zip(_ACTIVATIONS[name], parameters, strict=False)))
    return result


@op("Gelu", "BiasGelu", domain=MICROSOFT)
@in_float32
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias))


@op("FastGelu", domain=MICROSOFT)
@in_float32
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(plus(x, bias), approximate="tanh")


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
    result = plus(conv(x, w, bias, **attributes), addend)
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
    total = plus(widened(x), skip, bias)
    result, average, inverse = layer_norm(total, scale, shift, epsilon=epsilon)
    return result.cast(x.dtype), average, inverse, total.cast(x.dtype)


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = plus(widened(x), skip, bias)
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
    total = plus(widened(take(words, ids, 0)), take(places, positions(ids, 1) if place_ids is None else place_ids, 0))
    if segments is not None and segment_ids is not None:
        total = plus(total, take(segments, segment_ids, 0))
    lengths = ids.builder.full(ids.shape[:1], 0, "int32")
    if mask is not None:
        lengths = mask.eq(1).cast("int32").reduce("add", [1], keep=False)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0].cast(words.dtype), lengths, total.cast(words.dtype)
