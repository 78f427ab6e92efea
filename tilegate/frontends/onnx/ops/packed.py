"""Weights packed several to a byte. They stay packed in memory, and the vector unit unpacks them."""

from collections.abc import Callable, Sequence

import numpy as np

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.gaps import Gaps
from tilegate.frontends.onnx.ops.linear import product_of, transposed
from tilegate.frontends.onnx.ops.maths import plus, require_one_of, take, widened
from tilegate.frontends.onnx.registry import MICROSOFT, op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir.dtypes import is_float
from tilegate.ir.sizes import ceil_div, product
from tilegate.ops.primitive import require


def _fields(packed: Tensor, bits: int, run: int = 1) -> Tensor:
    """Unpack the bit fields of the last axis. Each `run` of bytes gives all its lowest fields first, and so on up."""
    runs = packed.unflatten(-1, [packed.shape[-1] // run, 1, run])
    shifts = packed.builder.constant(np.arange(0, 8, bits, dtype=np.uint8)[:, None])
    return (runs.apply("shr", shifts) & ((1 << bits) - 1)).flatten(packed.rank - 1)


# ONNX Runtime's kernel ignores those zero points, against its own schema, so no answer could be confirmed.
_REORDERED = "g_idx with packed zero_points that are not all the default"


@op("MatMulNBits", domain=MICROSOFT, gaps=Gaps(attributes={"weight_prepacked": 0}, forms=[_REORDERED]))
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # a licence to be less exact, which is not taken up
) -> Tensor:
    require_one_of(bits, "bits", 2, 4, 8)
    blocks = ceil_div(K, block_size)
    steps = _fields(packed.reshape([N, blocks, block_size * bits // 8]), bits).cast("float32")
    zeros = a.builder.full([1, blocks], 2 ** (bits - 1), "float32")
    if zero_points is not None:
        zeros = zero_points.reshape([N, product(zero_points.shape) // N])
        zeros = (_fields(zeros, bits) if zeros.dtype == "uint8" else zeros).slice(1, 0, blocks).cast("float32")
        if groups is not None and zero_points.dtype == "uint8":
            constants = a.builder.constants
            is_default = constants.is_constant(zeros) and bool((constants.value(zeros) == 2 ** (bits - 1)).all())
            require(is_default, f"tilegate does not support the op with {_REORDERED}")
    scales = widened(scales).reshape([N, blocks])
    if groups is None:
        weights = ((steps - zeros.unsqueeze(2)) * scales.unsqueeze(2)).cast(a.dtype).flatten(1).slice(1, 0, K)
    else:
        zeros, scales = (take(each, groups.slice(0, 0, K), 1) for each in (zeros, scales))
        weights = ((steps.flatten(1).slice(1, 0, K) - zeros) * scales).cast(a.dtype)
    return plus(product_of(a, transposed(weights)), bias).cast(a.dtype)


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather, and dequantise only what was gathered. An index that is out of range gives zeros."""
    axis, blocked, is_packed = table.axis(gather_axis), table.axis(quantize_axis), table.dtype == "uint8"
    require(scales.rank == table.rank, "its data and scales must have one rank")
    require(block_size > 0 or is_float(table.dtype), "a block_size of 0 is only for data of floats")
    if is_packed:
        require_one_of(bits, "bits", 2, 4, 8)
        require(
            axis == 0 < blocked == table.rank - 1, "bytes are gathered on the first axis, and quantised on the last"
        )
    count = table.shape[axis]
    is_inside = (indices >= -count) & (indices < count)
    rows = is_inside.select((indices < 0).select(indices + count, indices), 0)

    def gathered(x: Tensor, at: Tensor) -> Tensor:
        picked = take(x, at, axis)
        return (_fields(picked, bits) if x.dtype == "uint8" and bits < 8 else picked).cast("float32")

    def per_element(parameter: Tensor) -> Tensor:
        if blocked == axis:
            return gathered(parameter, rows / (block_size or count))
        picked = gathered(parameter, rows * 0 if parameter.shape[axis] == 1 else rows)
        moved = blocked if blocked < axis else blocked + indices.rank - 1
        return take(picked, table.builder.iota([steps.shape[moved]]) / block_size, moved) if block_size else picked

    steps = gathered(table, rows)
    if zero_points is not None:
        steps = steps - per_element(zero_points)
    elif is_packed:
        steps = steps - 2 ** (bits - 1)
    return is_inside.along(axis, steps.rank).select(steps * per_element(scales), 0).cast(scales.dtype)


class _Blocks:
    """GGUF's blocks, one a row. All that is read from them comes as float32."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def bytes(self, start: int, count: int) -> Tensor:
        return self.rows.slice(1, start, count)

    def half(self, start: int) -> Tensor:
        low, high = (self.bytes(start + k, 1).cast("uint16") for k in (0, 1))
        return (low | high.apply("shl", 8)).bitcast("float16").cast("float32")

    def signed(self, start: int, count: int) -> Tensor:
        return self.bytes(start, count).bitcast("int8").cast("float32")

    def fields(self, start: int, count: int, bits: int, run: int) -> Tensor:
        return _fields(self.bytes(start, count), bits, run).cast("float32")

    def looked_up(self, start: int, table: Sequence[float]) -> Tensor:
        return take(
            self.rows.builder.constant(np.array(table, np.float32)),
            _fields(self.bytes(start, 16), 4, 16).cast("int32"),
            0,
        )

    def five_bits(self, start: int) -> Tensor:
        return self.fields(start + 4, 16, 4, 16) + 16 * self.fields(start, 4, 1, 1)


def _by_group(steps: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    scaled = steps.unflatten(1, [scales.shape[1], steps.shape[1] // scales.shape[1]]) * scales.unsqueeze(2)
    return scaled if offsets is None else scaled - offsets.unsqueeze(2)


def _q2_k(b: _Blocks) -> Tensor:
    pairs = b.fields(0, 16, 4, 16)
    return _by_group(b.fields(16, 64, 2, 32), b.half(80) * pairs.slice(1, 0, 16), b.half(82) * pairs.slice(1, 16, 16))


def _q3_k(b: _Blocks) -> Tensor:
    scales = b.fields(96, 8, 4, 8) + 16 * b.fields(104, 4, 2, 4) - 32
    return _by_group(b.fields(32, 64, 2, 32) + 4 * b.fields(0, 32, 1, 32) - 4, b.half(108) * scales)


def _six_bit_groups(b: _Blocks, steps: Tensor) -> Tensor:
    """Unpack eight scales and eight offsets, of six bits each, from twelve bytes."""

    def eight(which: int) -> Tensor:
        early = b.bytes(4 + 4 * which, 4)
        late = (b.bytes(12, 4).apply("shr", 4 * which) & 15) | early.apply("shr", 6).apply("shl", 4)
        return b.half(2 * which) * early.builder.concat([early & 63, late], 1).cast("float32")

    return _by_group(steps, eight(0), eight(1))


def _q6_k(b: _Blocks) -> Tensor:
    return _by_group(b.fields(0, 128, 4, 64) + 16 * b.fields(128, 64, 2, 32) - 32, b.half(208) * b.signed(192, 16))


def _mxfp4(b: _Blocks) -> Tensor:
    halved_powers = b.rows.builder.constant(np.exp2(np.arange(256) - 128).astype(np.float32))
    doubled = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
    return take(halved_powers, b.bytes(0, 1).cast("int32"), 0) * b.looked_up(1, doubled)


_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Each format's elements and bytes in a block, and its meaning.
GGUF: dict[str, tuple[int, int, Callable[[_Blocks], Tensor]]] = {
    "gguf:q4_0": (32, 18, lambda b: b.half(0) * (b.fields(2, 16, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: b.half(0) * b.fields(4, 16, 4, 16) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b: b.half(0) * (b.five_bits(2) - 16)),
    "gguf:q5_1": (32, 24, lambda b: b.half(0) * b.five_bits(4) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b: b.half(0) * b.signed(2, 32)),
    "gguf:q8_1": (32, 36, lambda b: b.half(0) * b.signed(4, 32)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _six_bit_groups(b, b.fields(16, 128, 4, 32))),
    "gguf:q5_k": (256, 176, lambda b: _six_bit_groups(b, b.fields(48, 128, 4, 32) + 16 * b.fields(16, 32, 1, 32))),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:iq4_nl": (32, 18, lambda b: b.half(0) * b.looked_up(2, _IQ4)),
    "gguf:mxfp4": (32, 17, _mxfp4),
}


@op("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    require(format in GGUF, f"the format {format!r} is not supported, only {', '.join(GGUF)}")
    elements, size, decode = GGUF[format]
    require(x.dtype == "uint8" and shape[-1] % elements == 0, f"it needs bytes, and rows of whole blocks of {elements}")
    blocks = _Blocks(x.reshape([product(shape) // elements, size]))
    return decode(blocks).cast(dtype_of(output_dtype)).reshape(shape)
