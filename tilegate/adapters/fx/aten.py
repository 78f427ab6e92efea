"""What ATen's basic ops compute, in our IR. torch decomposes all others into these. Overloads share an entry."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tilegate.adapters.recordings.translation import Result, Table
from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.ops import (
    activations,
    arithmetic,
    convolutions,
    indexing,
    linear,
    maths,
    pools,
    reductions,
)
from tilegate.frontends.onnx.ops.shapes import slice_
from tilegate.ir.dtypes import DTYPES, is_float
from tilegate.ops.primitive import require
from tilegate.ops.reductions import neutral

ATEN = Table()

Operand = Tensor | float
_KINDS = ("bool", "uint", "int", "float")


def op(*names: str) -> Callable[[Any], Any]:
    """Register a function for these ops of `aten`."""
    return ATEN.op(*(f"aten.{name}" for name in names))


def _as(result: Result, x: Operand, dtype: str | None = None) -> Tensor:
    """Bring an operand to the type that torch computes in: the result's, or float32 for a narrower float."""
    dtype = dtype or result.dtype
    dtype = "float32" if is_float(dtype) and DTYPES[dtype].bits < 32 else dtype
    return x.cast(dtype) if isinstance(x, Tensor) else result.builder.full((), x, dtype)


def _elementwise(function: Callable[..., Tensor], *names: str) -> None:
    op(*names)(lambda result, *operands: function(*(_as(result, each) for each in operands)))


def _primitive(kind: str) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(kind, *others)


for _name in ("abs", "neg", "floor", "round", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "atan", "mul"):
    _elementwise(_primitive(_name), _name)
for _name in ("and", "or", "xor", "not"):
    _elementwise(_primitive(_name), f"bitwise_{_name}", f"logical_{_name}")
for _name in ("tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "sign"):
    _elementwise(getattr(arithmetic, _name), _name)
_elementwise(_primitive("max"), "maximum")
_elementwise(_primitive("min"), "minimum")
_elementwise(_primitive("rem"), "fmod")
_elementwise(maths.modulo, "remainder")
_elementwise(maths.log1p, "log1p")
_elementwise(maths.expm1, "expm1")
_elementwise(activations.relu, "relu")
_elementwise(activations.sigmoid, "sigmoid")
_elementwise(lambda x: x * activations.sigmoid(x), "silu")
_elementwise(lambda x: -(-x).apply("floor"), "ceil")
_elementwise(lambda x: 1 / x, "reciprocal")
_elementwise(lambda x: 1 / x.apply("sqrt"), "rsqrt")
_elementwise(lambda x: (x * math.log(2)).apply("exp"), "exp2")
_elementwise(lambda x: x.apply("log") / math.log(2), "log2")
_elementwise(lambda x: x.apply("log") / math.log(10), "log10")


def _truncated(x: Tensor) -> Tensor:
    return (x < 0).select(-(-x).apply("floor"), x.apply("floor")) if is_float(x.dtype) else x


_elementwise(_truncated, "trunc")


def _scaled(result: Result, x: Operand, factor: float) -> Tensor:
    return _as(result, x) if factor == 1 else _as(result, x) * factor


op("add")(lambda result, a, b, alpha=1: _as(result, a) + _scaled(result, b, alpha))
op("sub")(lambda result, a, b, alpha=1: _as(result, a) - _scaled(result, b, alpha))
op("rsub")(lambda result, a, b, alpha=1: _as(result, b) - _scaled(result, a, alpha))
op("where")(lambda result, condition, a, b: condition.select(_as(result, a), _as(result, b)))
op("masked_fill")(lambda result, x, mask, value: mask.select(_as(result, value), _as(result, x)))
op("gelu")(lambda result, x, approximate="none": activations.gelu(x, approximate=approximate))
op("isnan")(lambda result, x: maths.is_nan(x))
op("isinf")(lambda result, x: arithmetic.is_inf(x))


@op("div")
def divide(result: Result, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    a, b = _as(result, a), _as(result, b)
    if rounding_mode == "floor":
        return (a / b).apply("floor") if is_float(a.dtype) else (a - maths.modulo(a, b)) / b
    return _truncated(a / b) if rounding_mode else a / b


op("floor_divide")(lambda result, a, b: divide(result, a, b, "floor"))


@op("pow")
def power(result: Result, x: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor):
        return _as(result, x).apply("pow", _as(result, exponent))
    return maths.power(_as(result, x), exponent)


@op("clamp")
def clamp(result: Result, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = _as(result, x) if low is None else _as(result, x).max(_as(result, low))
    return x if high is None else x.min(_as(result, high))


op("hardtanh")(lambda result, x, low=-1, high=1: clamp(result, x, low, high))
op("clamp_min")(lambda result, x, low: clamp(result, x, low))
op("clamp_max")(lambda result, x, high: clamp(result, x, None, high))


def _promoted(a: Tensor, b: Operand) -> tuple[Tensor, Tensor]:
    """Bring two operands to one type. A scalar decides it only if it is of a higher kind."""
    if isinstance(b, Tensor):
        dtype = max(a, b, key=lambda x: (_KINDS.index(DTYPES[x.dtype].kind), x.rank > 0, DTYPES[x.dtype].bits)).dtype
        return a.cast(dtype), b.cast(dtype)
    if isinstance(b, float) and not is_float(a.dtype):
        a = a.cast("float32")
    elif not isinstance(b, bool) and not is_float(a.dtype):
        a = a.cast("int64")
    return a, maths.like(a, b)


def _comparison(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    op(name)(lambda result, a, b: function(*_promoted(a, b)))


_comparison("eq", lambda a, b: a.eq(b))
_comparison("ne", lambda a, b: ~a.eq(b))
_comparison("lt", lambda a, b: a < b)
_comparison("le", lambda a, b: a <= b)
_comparison("gt", lambda a, b: a > b)
_comparison("ge", lambda a, b: a >= b)


# New tensors. What `empty` holds is open, so any value will do.

op("zeros", "zeros_like", "new_zeros", "zero")(lambda result, *_, **__: _filled(result, 0))
op("empty", "empty_like", "new_empty", "empty_strided", "empty_permuted")(lambda result, *_, **__: _filled(result, 0))
op("ones", "ones_like", "new_ones")(lambda result, *_, **__: _filled(result, 1))
op("full", "full_like", "fill", "copy")(lambda result, like, value, *_, **__: _filled(result, value))
op("new_full")(lambda result, like, shape, value, **_: _filled(result, value))
op("scalar_tensor")(lambda result, value, **_: _filled(result, value))


def _filled(result: Result, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return value.broadcast(result.shape)
    return result.builder.full(result.shape, value, result.dtype)


@op("arange")
def arange(result: Result, *ends: float, **_: Any) -> Tensor:
    start, step = ends[0] if ends[1:] else 0, ends[2] if ends[2:] else 1
    return result.builder.iota(result.shape).cast("float64" if is_float(result.dtype) else "int64") * step + start


# Moves.


@op("clone", "alias", "detach", "_to_copy", "lift_fresh", "lift_fresh_copy", "alias_copy", "detach_copy")
@op("_unsafe_view", "_reshape_alias", "squeeze", "squeeze_copy", "unsqueeze", "unsqueeze_copy")
@ATEN.op("prims.convert_element_type")
def same_elements(result: Result, x: Tensor, *rest: Any, **_: Any) -> Tensor:
    return x.reshape(result.shape)


@op("view", "view_copy")
def view(result: Result, x: Tensor, shape: Sequence[int] | str) -> Tensor:
    return x.bitcast(result.dtype) if isinstance(shape, str) else x.reshape(result.shape)


op("expand", "expand_copy")(lambda result, x, *_, **__: x.broadcast(result.shape))
op("permute", "permute_copy")(lambda result, x, axes: x.transpose(map(x.axis, axes)))
op("t", "t_copy")(lambda result, x: x.transpose(reversed(range(x.rank))))
op("select", "select_copy")(lambda result, x, axis, index: x.at(axis, index % x.shape[axis]))
op("index_select")(lambda result, x, axis, index: maths.take(x, index.flatten(), axis))
op("embedding")(lambda result, table, index, *_: maths.take(table, index, 0))
op("gather")(lambda result, x, axis, index, **_: indexing.gather_elements(x, index, axis=axis))


@op("transpose", "transpose_copy")
def transpose(result: Result, x: Tensor, one: int, other: int) -> Tensor:
    swapped = {x.axis(one): x.axis(other), x.axis(other): x.axis(one)} if x.rank else {}
    return x.transpose(swapped.get(axis, axis) for axis in range(x.rank))


@op("slice", "slice_copy")
def slice_of(result: Result, x: Tensor, axis: int = 0, start: int = 0, end: int | None = None, step: int = 1) -> Tensor:
    return slice_(x, [start or 0], [sys.maxsize if end is None else end], [axis], [step])


@op("split_with_sizes", "split_with_sizes_copy", "split", "split_copy", "unsafe_split")
def split(result: Result, x: Tensor, sizes: Sequence[int] | int, axis: int = 0) -> list[Tensor]:
    if isinstance(sizes, int):
        length = x.builder.assumptions.static(x.shape[axis])
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return [x.slice(axis, sum(sizes[:k]), size) for k, size in enumerate(sizes)]


@op("unbind", "unbind_copy")
def unbind(result: Result, x: Tensor, axis: int = 0) -> list[Tensor]:
    return [x.at(axis, index) for index in range(x.builder.assumptions.static(x.shape[axis]))]


@op("cat")
def concatenate(result: Result, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return result.builder.concat([part.cast(result.dtype) for part in parts if part.shape != (0,)], axis)


@op("flip")
def flip(result: Result, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.flip(axis)
    return x


@op("repeat")
def repeat(result: Result, x: Tensor, counts: Sequence[int]) -> Tensor:
    shape = x.ranked(len(counts)).shape
    spread = x.reshape(each for size in shape for each in (1, size))
    return spread.broadcast(each for pair in zip(counts, shape, strict=True) for each in pair).reshape(result.shape)


@op("constant_pad_nd")
def pad(result: Result, x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    rest = [0] * (x.rank - len(amounts) // 2)
    return maths.pad_with(x, [*rest, *amounts[-2::-2]], [*rest, *amounts[::-2]], value)


@op("slice_scatter")
def slice_scatter(
    result: Result, x: Tensor, part: Tensor, axis: int = 0, start: int = 0, end: int | None = None, step: int = 1
) -> Tensor:
    first = slice(start, end, step).indices(result.shape[axis])[0]
    return x.scatter(maths.positions(part, axis) * step + first, part.cast(x.dtype), axis)


@op("select_scatter")
def select_scatter(result: Result, x: Tensor, part: Tensor, axis: int, index: int) -> Tensor:
    part = part.unsqueeze(x.axis(axis))
    return x.scatter(maths.positions(part, axis) + index % result.shape[axis], part.cast(x.dtype), axis)


def _flattened(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, Tensor, int]:
    """Merge the indexed axes, which must be neighbours. Return the tensor, the one index, and its axis."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    require(axes == list(range(axes[0], axes[-1] + 1)), "its indices are not for neighbouring axes")
    flat = x.builder.full((), 0, "int64")
    for axis, index in enumerate(indices):
        if index is not None:
            require(index.dtype != "bool", "it is indexed by a mask")
            # Looking an index up in 0, 1, 2, … wraps a negative one, and stops the run at one that is out of range.
            flat = flat * x.shape[axis] + maths.take(x.builder.iota([x.shape[axis]]), index, 0)
    return x.flatten(axes[0], axes[-1] + 1), flat, axes[0]


op("index", "_unsafe_index")(lambda result, x, indices: maths.take(*_flattened(x, indices)))


@op("index_put", "_unsafe_index_put")
def index_put(
    result: Result, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    table, index, axis = _flattened(x, indices)
    values = values.broadcast([*table.shape[:axis], *index.shape, *table.shape[axis + 1 :]])
    values, index = values.flatten(axis, axis + index.rank), index.flatten().along(axis, table.rank)
    return table.scatter(index, values, axis, "add" if accumulate else "set").reshape(result.shape)


@ATEN.op("overlay")
def overlay(result: Result, base: Tensor | None, source: Tensor, index: Tensor) -> Tensor:
    taken = maths.take(source.flatten(), index, 0)
    return taken if base is None else (index < 0).select(base, taken)


# Reductions and products.


def _axes(x: Tensor, axes: Sequence[int] | int | None) -> list[int]:
    chosen = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [x.axis(axis) for axis in chosen] if x.rank else []


def _reduction(combine: str, *names: str) -> None:
    @op(*names)
    def reduce(result: Result, x: Tensor, axes: Any = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
        x = x.cast("bool").cast("int32") if result.dtype == "bool" else _as(result, x)
        return x.reduce(combine, _axes(x, axes)).reshape(result.shape)


_reduction("add", "sum")
_reduction("mul", "prod")
_reduction("max", "amax", "any")
_reduction("min", "amin", "all")


@op("mean")
def mean(result: Result, x: Tensor, axes: Any = None, keepdim: bool = False, dtype: str | None = None) -> Tensor:
    return maths.mean(_as(result, x), _axes(x, axes)).reshape(result.shape)


@op("var_mean", "var")
def variance(
    result: Result,
    x: Tensor,
    axes: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> list[Tensor]:
    if isinstance(axes, bool):  # the overload that takes no axes
        axes, unbiased = None, axes
    x, axes = _as(result, x), _axes(x, axes)
    average, count = maths.mean(x, axes), math.prod(x.builder.assumptions.static(x.shape[axis]) for axis in axes)
    squares = ((x - average) * (x - average)).reduce("add", axes)
    return [
        each.reshape(result.shape)
        for each in (squares / (count - (int(unbiased) if correction is None else correction)), average)
    ]


@op("_native_batch_norm_legit_no_training")
def batch_norm(
    result: Result,
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    average: Tensor,
    spread: Tensor,
    momentum: float,
    epsilon: float,
) -> Tensor:
    def per_channel(values: Tensor) -> Tensor:
        return _as(result, values).along(1, x.rank)

    normal = (_as(result, x) - per_channel(average)) / (per_channel(spread) + epsilon).apply("sqrt")
    scaled = normal if gamma is None else normal * per_channel(gamma)
    return scaled if beta is None else scaled + per_channel(beta)


def _extreme(combine: str) -> None:
    @op(f"arg{combine}")
    def position(result: Result, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
        return maths.arg_extreme(x.flatten() if axis is None else x, combine, axis or 0).reshape(result.shape)

    @op(combine)
    def extreme(result: Result, x: Tensor, axis: int | None = None, keepdim: bool = False) -> list[Tensor]:
        return [x.reduce(combine, _axes(x, axis)).reshape(result.shape), position(result, x, axis)]


_extreme("max")
_extreme("min")
op("cumsum")(lambda result, x, axis, dtype=None: _as(result, x).scan("add", axis))
op("_softmax")(lambda result, x, axis, widens: activations.softmax_over(x, [x.axis(axis)]))
op("mm", "bmm", "mv", "dot")(lambda result, a, b: linear.matmul(a, b))


@op("topk")
def top_k(result: Result, x: Tensor, k: int, axis: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    require(is_sorted, "its order is open")
    return reductions.top_k(x, k, axis=axis, largest=largest)


@op("addmm", "baddbmm")
def add_product(result: Result, addend: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = _scaled(result, linear.product_of(a, b), alpha)
    return product + _scaled(result, addend, beta) if beta else product


# Windows.


def _each(values: Sequence[int] | int, rank: int) -> list[int]:
    """Give a setting for each spatial axis, where one may stand for all."""
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values


@op("convolution")
def convolution(
    result: Result,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank = x.rank - 2
    geometry: dict[str, Any] = {"strides": _each(strides, rank), "dilations": _each(dilations, rank)}
    geometry |= {"pads": _each(padding, rank) * 2, "group": groups}
    if is_transposed:
        return convolutions.conv_transpose(x, weights, bias, output_padding=_each(output_padding, rank), **geometry)
    return convolutions.conv(x, weights, bias, **geometry)


def _pooling(rank: int, kernel: Any, strides: Any, padding: Any) -> dict[str, Any]:
    sizes, pads = _each(kernel, rank), _each(padding, rank) * 2
    return {"kernel_shape": sizes, "strides": _each(strides or kernel, rank), "pads": pads}


def _pools(rank: int) -> None:
    @op(f"max_pool{rank}d_with_indices")
    def max_pool(
        result: Result,
        x: Tensor,
        kernel: Any,
        strides: Any = (),
        padding: Any = 0,
        dilations: Any = 1,
        ceil: bool = False,
    ) -> Tensor:
        x, geometry = x.ranked(rank + 2), _pooling(rank, kernel, strides, padding)
        windows = pools.pool_windows(x, ceil, geometry | {"dilations": _each(dilations, rank)})
        return windows.unwrap(windows.reduce(windows.pad(x, neutral("max", x.dtype)), "max")).reshape(result.shape)

    @op(f"avg_pool{rank}d")
    def average_pool(
        result: Result,
        x: Tensor,
        kernel: Any,
        strides: Any = (),
        padding: Any = 0,
        ceil: bool = False,
        padded: bool = True,
    ) -> Tensor:
        geometry = _pooling(rank, kernel, strides, padding)
        pooled = pools.average_pool(x.ranked(rank + 2), ceil_mode=ceil, count_include_pad=padded, **geometry)
        return pooled.reshape(result.shape)


_pools(2)
_pools(3)
