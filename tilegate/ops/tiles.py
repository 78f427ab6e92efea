"""Ops of the tile and machine levels: views, copies and synchronisation. The simulator has their semantics."""

from tilegate.ir import UNTYPED, Function, Op, Shape, Type
from tilegate.ir.dtypes import is_integer
from tilegate.ir.sizes import minimum
from tilegate.ops.attributes import Copy, Shaped
from tilegate.ops.movement import SCATTER_COMBINE, require_scalar
from tilegate.ops.primitive import (
    DTYPE,
    INT,
    INTS,
    SCALAR,
    SIZE,
    SIZES,
    TEXT,
    Trait,
    broadcast_shapes,
    define,
    require,
    require_axes,
)

_BOX = {"offset": SIZES, "axes": INTS, "steps": SIZES}
# `extent` is how much of each axis is left to read. `infer-dyn-shape` replaces it, on copies, by `valid`.
_READ = {**_BOX, "shape": SIZES, "extent": SIZES.optional(), "valid": SIZES.optional()}
_FILLED_READ = {**_READ, "fill": SCALAR.optional()}


def clamped(op: Op) -> Shape:
    """Get the part of its result that an op with a `shape` attribute fills."""
    if (valid := Copy(op).valid) is not None:
        return tuple(valid)
    made = Shaped(op)
    return made.shape if made.extent is None else tuple(map(minimum, made.shape, made.extent))


def unread_temporaries(kernel: Function) -> frozenset[str]:
    """Find the tiles that no op reads and no region yields.

    Their valid shapes are not held to anything, so whatever runs a kernel must keep their writes inside their tiles.
    """
    regions = [kernel.body, *(region for op in kernel.ops for region in op.regions)]
    read = {name for op in kernel.ops for name in op.operands} | {name for each in regions for name in each.yields}
    return frozenset(kernel.types.keys() - read - {param.name for param in kernel.body.params})


def _require_box(op: Op, tensor: Type, rank: int) -> None:
    require(len(op.attrs["offset"]) == tensor.rank, f"`offset` does not have one entry for each axis of {tensor}")
    for key in ("axes", "steps", "extent", "valid"):
        require(len(op.attrs.get(key, range(rank))) == rank, f"`{key}` does not have {rank} entries, as its tile does")
    for axis, step in zip(op.attrs["axes"], op.attrs["steps"], strict=True):
        require(step == 0 or 0 <= axis < tensor.rank, f"it walks axis {axis}, which {tensor} lacks")


def _require_indices(op: Op, tensor: Type, indices: Type, tile: Shape) -> None:
    require_axes([op.attrs["axis"]], tensor.rank)
    fits = is_integer(indices.dtype) and broadcast_shapes(indices.shape, tile) == tile
    require(fits, f"{indices} cannot index a tile of {list(tile)}")


def _infer_read(op: Op, source: Type, *indices: Type) -> Type:
    shape = op.attrs["shape"]
    _require_box(op, source, len(shape))
    if "fill" in op.attrs:
        require_scalar(op.attrs["fill"], source.dtype)
    for given in indices:
        _require_indices(op, source, given, shape)
    return Type(source.dtype, shape)


def _infer_store(op: Op, tile: Type, *indices: Type) -> Type:
    output = op.result.type
    require(output.dtype != UNTYPED.dtype, "its result must be given the output's type")
    _require_box(op, output, tile.rank)
    for given in indices:
        _require_indices(op, output, given, tile.shape)
    return Type(tile.dtype, output.shape)


def _infer_same(op: Op, x: Type) -> Type:
    return Type(x.dtype, x.shape)


def _infer_copy(op: Op, source: Type) -> Type:
    boxed = op.attrs.keys() & {*_BOX, "shape"}
    require(len(boxed) in (0, len(_BOX) + 1), "it needs all of `offset`, `axes`, `steps` and `shape`, or none")
    return _infer_read(op, source) if boxed else _infer_same(op, source)


_BOXED = Trait.TILE | Trait.BOXED
_MOVE = Trait.TILE | Trait.NEEDS_LOWERING
define("view", _BOXED | Trait.ALIAS, 1, attrs=_FILLED_READ, infer=_infer_read)
define("assemble", _BOXED | Trait.STORES | Trait.NEEDS_LOWERING, 1, attrs=_BOX, infer=_infer_store)
define("convert", _MOVE, 1, infer=_infer_same, evaluate=lambda attrs, x: x)  # to its result's tier
define("duplicate", _MOVE, 1, infer=_infer_same, evaluate=lambda attrs, x: x)  # into a buffer of its own

define("copy_in", _BOXED | Trait.COPY, 1, attrs=_FILLED_READ, infer=_infer_read)
define("copy_out", _BOXED | Trait.COPY | Trait.STORES, 1, attrs=_BOX, infer=_infer_store)
# From one tile to another: all of it, or a box of it.
define("copy", Trait.TILE | Trait.COPY, 1, attrs={k: v.optional() for k, v in _FILLED_READ.items()}, infer=_infer_copy)
# Copies that take one axis of the tensor from a tile of indices, their second operand.
define("gather_in", _BOXED | Trait.COPY | Trait.INDEXED, 2, attrs={**_READ, "axis": INT}, infer=_infer_read)
define(
    "scatter_out",
    _BOXED | Trait.COPY | Trait.STORES | Trait.INDEXED,
    2,
    attrs={**_BOX, "axis": INT, "combine": SCATTER_COMBINE},
    infer=_infer_store,
)
# A tile that nothing has written.
define(
    "buffer",
    Trait.TILE,
    0,
    attrs={"dtype": DTYPE, "shape": SIZES, "extent": SIZES.optional()},
    infer=lambda op: Type(op.attrs["dtype"], op.attrs["shape"]),
)

# `wait` holds the destination pipe until the source pipe has finished all that came before the matching `set`.
_FLAG = {"source": TEXT, "destination": TEXT, "id": SIZE}
define("set", Trait.TILE | Trait.SYNC | Trait.FLAG, 0, attrs=_FLAG, results=(0, 0))
define("wait", Trait.TILE | Trait.SYNC | Trait.FLAG, 0, attrs=_FLAG, results=(0, 0))
define("fence", Trait.TILE | Trait.SYNC, 0, results=(0, 0))  # all the pipes of one core meet
define("barrier", Trait.GRAPH | Trait.SYNC | Trait.SEQUENCED, 0, results=(0, 0))  # all cores meet, between two calls
