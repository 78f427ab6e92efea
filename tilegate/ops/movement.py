"""Graph ops that rearrange, pick or make elements without computing on them."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilegate.ir import Attrs, Op, Type
from tilegate.ir.dtypes import Array, is_float, is_integer, limits, numpy_dtype
from tilegate.ir.sizes import Expr, at_most, differ, product
from tilegate.ops.elementwise import NUMBERS, ORDERED, cast
from tilegate.ops.primitive import (
    DTYPE,
    INT,
    INTS,
    MANY,
    SCALAR,
    SIZE,
    SIZES,
    TENSOR,
    Trait,
    Trap,
    broadcast_shapes,
    define,
    one_of,
    require,
    require_axes,
)
from tilegate.ops.reductions import COMBINERS

MOVEMENT = Trait.GRAPH | Trait.MOVEMENT


def _require_per_axis(op: Op, rank: int, *keys: str) -> None:
    for key in keys:
        require(len(op.attrs[key]) == rank, f"`{key}` has {len(op.attrs[key])} entries for {rank} axes")


def require_scalar(value: object, dtype: str) -> None:
    """Raise `IllTyped` if an integer or boolean dtype cannot hold the value."""
    if not is_float(dtype) and not isinstance(value, Expr):
        require(isinstance(value, int) and limits(dtype)[0] <= value <= limits(dtype)[1], f"{value} is no {dtype}")


def scalar(value: object, dtype: np.dtype[Any]) -> Array:
    """Turn an attribute's number into an array of rank 0."""
    return np.asarray(value).astype(dtype)


def _infer_reshape(op: Op, x: Type) -> Type:
    shape = op.attrs["shape"]
    require(not differ(product(x.shape), product(shape)), f"{list(x.shape)} cannot be reshaped to {list(shape)}")
    return Type(x.dtype, shape)


define(
    "reshape",
    MOVEMENT | Trait.TILE | Trait.ALIAS | Trait.RENAMES | Trait.PERMUTES | Trait.SEQUENCED,
    1,
    attrs={"shape": SIZES},
    infer=_infer_reshape,
    evaluate=lambda attrs, x: x.reshape(attrs["shape"]),
)


def _infer_transpose(op: Op, x: Type) -> Type:
    _require_per_axis(op, x.rank, "perm")
    require_axes(op.attrs["perm"], x.rank)
    return Type(x.dtype, tuple(x.shape[axis] for axis in op.attrs["perm"]))


define(
    "transpose",
    MOVEMENT | Trait.PERMUTES,
    1,
    attrs={"perm": INTS},
    infer=_infer_transpose,
    evaluate=lambda attrs, x: x.transpose(attrs["perm"]),
)


def _infer_broadcast(op: Op, x: Type) -> Type:
    """Type a `broadcast`.

    Axes that are not a literal 1 keep their size, though it may be spelled anew under a guard.
    """
    shape = op.attrs["shape"]
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    fits = x.rank <= len(shape) and not any(old != 1 and differ(old, new) for old, new in pairs)
    require(fits, f"{list(x.shape)} cannot be broadcast to {list(shape)}")
    return Type(x.dtype, shape)


define(
    "broadcast",
    MOVEMENT,
    1,
    attrs={"shape": SIZES},
    infer=_infer_broadcast,
    evaluate=lambda attrs, x: np.broadcast_to(x, attrs["shape"]),
)


def _infer_slice(op: Op, x: Type) -> Type:
    _require_per_axis(op, x.rank, "start", "step", "shape")
    require(0 not in op.attrs["step"], "a step is 0")
    for size, start, step, count in zip(x.shape, op.attrs["start"], op.attrs["step"], op.attrs["shape"], strict=True):
        outside = (at_most(size, end) or at_most(end, -1) for end in (start, start + step * (count - 1)))
        require(not (at_most(1, count) and any(outside)), f"{count} elements from {start} leave an axis of {size}")
    return Type(x.dtype, op.attrs["shape"])


def _slice(attrs: Attrs, x: Array) -> Array:
    cuts = []
    for size, start, step, count in zip(x.shape, attrs["start"], attrs["step"], attrs["shape"], strict=True):
        last = start + step * (count - 1)
        if count and not (0 <= start < size and 0 <= last < size):
            raise Trap("out-of-bounds", f"reads {start} to {last} of an axis of {size}")
        cuts.append(slice(start, last + step if last + step >= 0 else None, step) if count else slice(0, 0))
    return x[tuple(cuts)]


define("slice", MOVEMENT, 1, attrs={"start": SIZES, "step": INTS, "shape": SIZES}, infer=_infer_slice, evaluate=_slice)


def _infer_pad(op: Op, x: Type) -> Type:
    _require_per_axis(op, x.rank, "low", "high")
    low, high = op.attrs["low"], op.attrs["high"]
    require(not any(at_most(amount, -1) for amount in low + high), "it pads by a negative amount")
    require_scalar(op.attrs["value"], x.dtype)
    return Type(x.dtype, tuple(a + size + b for a, size, b in zip(low, x.shape, high, strict=True)))


def _pad(attrs: Attrs, x: Array) -> Array:
    axes = list(zip(attrs["low"], x.shape, attrs["high"], strict=True))
    padded = np.full([sum(axis) for axis in axes], scalar(attrs["value"], x.dtype))
    padded[tuple(slice(low, low + size) for low, size, _ in axes)] = x
    return padded


define("pad", MOVEMENT, 1, attrs={"low": SIZES, "high": SIZES, "value": SCALAR}, infer=_infer_pad, evaluate=_pad)


def _infer_window(op: Op, x: Type) -> Type:
    """Type a `window`, which slides over the last axes: `[..., *extents]` becomes `[..., *positions, *sizes]`."""
    sizes, strides, dilations = op.attrs["sizes"], op.attrs["strides"], op.attrs["dilations"]
    _require_per_axis(op, len(sizes), "strides", "dilations")
    require(len(sizes) <= x.rank and min((*sizes, *strides, *dilations), default=1) > 0, "its window is impossible")
    kept = x.rank - len(sizes)
    axes = zip(x.shape[kept:], sizes, strides, dilations, strict=True)
    positions = tuple((extent - dilation * (size - 1) - 1) // stride + 1 for extent, size, stride, dilation in axes)
    require(not any(at_most(count, 0) for count in positions), f"a window of {list(sizes)} does not fit {x}")
    return Type(x.dtype, x.shape[:kept] + positions + sizes)


def _window(attrs: Attrs, x: Array) -> Any:
    spans = [dilation * (size - 1) + 1 for size, dilation in zip(attrs["sizes"], attrs["dilations"], strict=True)]
    windows = sliding_window_view(x, spans, tuple(range(-len(spans), 0)))
    steps = (1,) * (x.ndim - len(spans)) + attrs["strides"] + attrs["dilations"]
    return windows[tuple(slice(None, None, step) for step in steps)]


_WINDOW = {"sizes": INTS, "strides": INTS, "dilations": INTS}
define("window", MOVEMENT, 1, attrs=_WINDOW, infer=_infer_window, evaluate=_window)


def _infer_concat(op: Op, first: Type, *others: Type) -> Type:
    axis = op.attrs["axis"]
    require_axes([axis], first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in others:
        alike = (other.dtype, other.rank) == (first.dtype, first.rank)
        require(alike and (other.shape[:axis], other.shape[axis + 1 :]) == (before, after), f"joins {first} to {other}")
    return Type(first.dtype, (*before, sum(part.shape[axis] for part in (first, *others)), *after))


define(
    "concat",
    Trait.GRAPH | Trait.ENDS_KERNEL,
    (1, MANY),
    attrs={"axis": INT},
    infer=_infer_concat,
    evaluate=lambda attrs, *parts: np.concatenate(parts, attrs["axis"]),
)


def in_range(indices: Array, size: int) -> Array:
    """Count indices from 0, where those given may also count back from the end. Traps on one out of range."""
    wrong = (indices < -size) | (indices >= size)
    if wrong.any():
        raise Trap("index-out-of-range", f"index {indices[wrong].flat[0]} is out of range for an axis of {size}")
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + size, indices)


def _infer_gather(op: Op, x: Type, indices: Type) -> Type:
    """Type a `gather`. As in numpy's `take_along_axis`, the other axes broadcast."""
    axis = op.attrs["axis"]
    require_axes([axis], x.rank)
    require(is_integer(indices.dtype) and indices.rank == x.rank, f"{indices} cannot index {x}")
    return Type(x.dtype, broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape))


def _gather(attrs: Attrs, x: Array, indices: Array) -> Array:
    axis = attrs["axis"]
    shape = np.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    return np.take_along_axis(x, in_range(indices, x.shape[axis]), axis)


define("gather", Trait.GRAPH | Trait.INDEXED, 2, attrs={"axis": INT}, infer=_infer_gather, evaluate=_gather)


def _infer_scatter(op: Op, x: Type, indices: Type, updates: Type) -> Type:
    """Type a `scatter`: the reverse of `gather`, on a copy of `x`. Of equal indices, the last along the axis wins."""
    picked = _infer_gather(op, x, indices)
    axis = op.attrs["axis"]
    others_match = all(a == b for k, (a, b) in enumerate(zip(x.shape, picked.shape, strict=True)) if k != axis)
    require(others_match and picked == Type(updates.dtype, updates.shape), f"{updates} does not fit {picked} in {x}")
    combine = op.attrs["combine"]
    require(combine == "set" or x.dtype in (ORDERED if combine in ("min", "max") else NUMBERS), f"no {combine} in {x}")
    return Type(x.dtype, x.shape)


def combine_at(target: Array, places: Any, updates: Array, combine: str) -> None:
    """Write updates at these places of the target, or combine them with what is there."""
    if combine == "set":
        target[places] = updates
    else:
        COMBINERS[combine].at(target, places, updates)


def _scatter(attrs: Attrs, x: Array, indices: Array, updates: Array) -> Array:
    result, axis = x.copy(), attrs["axis"]
    if updates.size:
        places: list[Array] = list(np.indices(updates.shape, sparse=True))
        places[axis] = in_range(indices, x.shape[axis])
        combine_at(result, tuple(places), updates, attrs["combine"])
    return result


SCATTER_COMBINE = one_of("set", *COMBINERS)
define(
    "scatter",
    Trait.GRAPH | Trait.INDEXED | Trait.ENDS_KERNEL,
    3,
    attrs={"axis": INT, "combine": SCATTER_COMBINE},
    infer=_infer_scatter,
    evaluate=_scatter,
)

define(
    "const",
    Trait.GRAPH | Trait.SEQUENCED,
    0,
    attrs={"value": TENSOR},
    infer=lambda op: Type(op.attrs["value"].dtype, op.attrs["value"].array.shape),
    evaluate=lambda attrs: attrs["value"].array,
)

# On a tile, `extent` is how much of each axis is left, and the result is the smaller of that and `shape`.
GENERATOR = Trait.GRAPH | Trait.TILE | Trait.COMPUTE | Trait.GENERATOR
_GENERATED = {"dtype": DTYPE, "shape": SIZES, "extent": SIZES.optional()}


def generated_shape(attrs: Attrs) -> tuple[int, ...]:
    """Get the part of a generator's result that it fills."""
    return tuple(map(min, attrs["shape"], attrs.get("extent", attrs["shape"])))


def _infer_generated(op: Op) -> Type:
    if "extent" in op.attrs:
        _require_per_axis(op, len(op.attrs["shape"]), "extent")
    return Type(op.attrs["dtype"], op.attrs["shape"])


def _infer_fill(op: Op) -> Type:
    require_scalar(op.attrs["value"], op.attrs["dtype"])
    return _infer_generated(op)


def _fill(attrs: Attrs) -> Array:
    return np.full(generated_shape(attrs), cast(np.asarray(attrs["value"]), attrs["dtype"]))


def _infer_iota(op: Op) -> Type:
    require_axes([op.attrs["axis"]], len(op.attrs["shape"]))
    require(op.attrs["dtype"] in ("int32", "int64"), "it counts in int32 or int64")
    return _infer_generated(op)


def _iota(attrs: Attrs) -> Array:
    shape, axis, start = generated_shape(attrs), attrs["axis"], attrs.get("start", 0)
    counts = np.arange(start, start + shape[axis]).astype(numpy_dtype(attrs["dtype"]))
    return np.broadcast_to(counts.reshape([size if k == axis else 1 for k, size in enumerate(shape)]), shape)


# `value` may be a symbolic size, which is how sizes become data.
define("fill", GENERATOR, 0, attrs={**_GENERATED, "value": SCALAR}, infer=_infer_fill, evaluate=_fill)
define(
    "iota", GENERATOR, 0, attrs={**_GENERATED, "axis": INT, "start": SIZE.optional()}, infer=_infer_iota, evaluate=_iota
)
