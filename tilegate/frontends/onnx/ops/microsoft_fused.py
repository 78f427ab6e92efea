"""The fused ops that ONNX Runtime's optimisers write, taken apart again."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.ops.activations import gelu, swish
from tilegate.frontends.onnx.ops.convolutions import conv
from tilegate.frontends.onnx.ops.linear import gemm, product_of, transposed
from tilegate.frontends.onnx.ops.maths import in_float32, plus, require_one_of, widened
from tilegate.frontends.onnx.ops.norms import layer_norm, rms_norm
from tilegate.frontends.onnx.registry import MICROSOFT, OPS, op

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def _activate(x: Tensor, name: str, given: Mapping[str, float | None]) -> Tensor:
    """Apply an activation, if one is named. A parameter that is not given has the standard op's default."""
    if not name:
        return x
    require_one_of(name, "activation", *_ACTIVATIONS)
    parameters = {key: given[key] for key in _ACTIVATIONS[name] if given.get(key) is not None}
    result: Tensor = OPS["", name].function(x, **parameters)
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


@op("FusedGemm", domain=MICROSOFT, gaps=Gaps(forms=["the activations `ScaledTanh` and `ParametricSoftplus`"]))
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(gemm(a, b, c, **attributes), activation, given)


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
    given = dict(zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False))
    return _activate(plus(conv(x, w, bias, **attributes), addend), activation, given)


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
