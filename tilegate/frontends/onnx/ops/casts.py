"""Changes of element type."""

import math

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.host import host_op, on_host
from tilegate.frontends.onnx.node import Node
from tilegate.frontends.onnx.ops.maths import clamp, is_nan, require_one_of, widened
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import code_of, dtype_of
from tilegate.ir import Type
from tilegate.ir.dtypes import DTYPES, STRING, is_float, is_integer, limits


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", node: Node) -> Tensor | None:
    if dtype_of(to) == STRING:
        return on_host(node, [x], "it works on strings")[0]
    return convert(x, dtype_of(to), bool(saturate), round_mode)


@op("CastLike", any_value=True)
def cast_like(x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if STRING in (x.dtype, other.dtype):
        return host_op(
            x.builder, "Cast", [x], Type(other.dtype, x.shape), "it works on strings", to=code_of(other.dtype)
        )
    return convert(x, other.dtype, bool(saturate), round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return x.bitcast(dtype_of(to))


def convert(x: Tensor, dtype: str, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """Cast as ONNX does. Its floats of 8 bits or fewer saturate, and the primitive never does."""
    if is_float(x.dtype) and is_integer(dtype) and DTYPES[dtype].bits < 8:
        # The spec leaves a value out of range undefined. Its reference gives 0.
        x, (low, high) = widened(x), limits(dtype)
        inside: Tensor = (x > low - 1) & (x < high + 1)
        return inside.select(x, 0).cast(dtype)
    if x.dtype == dtype or not is_float(dtype) or DTYPES[dtype].bits > 8:
        return x.cast(dtype)
    x = widened(x) if is_float(x.dtype) else x.cast("float32")
    if dtype == "float8_e8m0fnu":
        return _to_power_of_two(x.cast("float32"), saturate, round_mode)
    return (clamp(x, *limits(dtype)) if saturate else x).cast(dtype)


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """Round to float8_e8m0fnu, which is a float32's exponent and nothing else, with 255 for NaN."""
    require_one_of(round_mode, "round_mode", "up", "down", "nearest")
    carry = {"up": 0x7F_FFFF, "nearest": 0x40_0000, "down": 0}[round_mode]
    size, (least, greatest) = x.apply("abs"), limits("float8_e8m0fnu")
    exponent = (size.bitcast("uint32") + carry).apply("shr", 23)
    exponent = (size <= least).select(0, exponent).min(254)
    lost = is_nan(x) if saturate else is_nan(x) | (size < least) | (size > greatest) | size.eq(math.inf)
    return lost.select(255, exponent).cast("uint8").bitcast("float8_e8m0fnu")
