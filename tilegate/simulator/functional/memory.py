"""The tiers, as arrays of bytes. Tiles and tensors are windows onto them, so a wrong address gives wrong data."""

from typing import Any

import numpy as np

from tilegate.ir import Module, Type
from tilegate.ir.dtypes import DTYPES, Array, numpy_dtype
from tilegate.ir.sizes import Bindings, bounds, evaluate
from tilegate.ops import Trap
from tilegate.ops.layout import dense_bytes, tensor_bytes, tile_bytes, tile_layout
from tilegate.targets import DDR, Target

POISON = 0xFF  # NaN in most float types, and -1 in signed integers


def poisoned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(1 if dtype.kind == "b" else POISON)
    return array


class Packed:
    """A window onto elements narrower than a byte, which numpy cannot address by itself."""

    def __init__(self, space: Array, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.space, self.dtype, self.shape = space, numpy_dtype(dtype), shape
        starts = sum((index * step for index, step in zip(np.indices(shape, sparse=True), strides, strict=True)), 0)
        self.bits = np.asarray(starts)[..., None] + np.arange(DTYPES[dtype].bits)

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        bits = np.unpackbits(self.space, bitorder="little")[self.bits]
        return np.packbits(bits, axis=-1, bitorder="little").reshape(self.shape).view(self.dtype)

    def __setitem__(self, _: object, values: Array) -> None:
        bits = np.unpackbits(self.space, bitorder="little")
        bits[self.bits] = np.unpackbits(values[..., None].view(np.uint8), -1, self.bits.shape[-1], "little")
        self.space[:] = np.packbits(bits, bitorder="little")


def is_packed(type_: Type) -> bool:
    return type_.address is not None and type_.dtype in DTYPES and DTYPES[type_.dtype].bits < 8


def arena_bytes(module: Module, sizes: Bindings, tier: str | None = None) -> int:
    """Find where the tensors between kernels end, in the shared tiers' address map: all, or those of one tier."""
    ranges = {name: (size, size) for name, size in sizes.items()}
    placed = (t for t in module.main.types.values() if t.address is not None and tier in (None, t.tier or DDR))
    ends = (bounds(t.start + tensor_bytes(t), ranges)[1] for t in placed)
    # A stacked value's address grows with its loop's trip, without bound, but lies inside the stack.
    return int(max((end for end in ends if end != np.inf), default=0))


def scratch_bytes(module: Module, target: Target) -> int:
    """Count the bytes of DDR that each core needs, for tiles that have no direct path from one tier to the next."""
    types = (type_ for kernel in module.kernels for type_ in kernel.types.values())
    tiles = (t for t in types if t.tier == target.off_chip and t.address is not None)
    return int(max((bounds(t.start)[1] + tile_bytes(t, 1) for t in tiles), default=0))


class Memory:
    """One device's memory: DDR's arena, and the tiers of the core that is running, each at its true capacity."""

    def __init__(self, target: Target, scratch: int) -> None:
        self.target, self.scratch = target, scratch
        self.arena: Array = np.empty(0, np.uint8)
        self.tiers: dict[str, Array] = {}
        self.used: dict[str, int] = {}  # by tier, one past the last byte that any tile has had

    def lay_out(self, size: int) -> None:
        self.arena = poisoned((size,), np.dtype(np.uint8))

    def tensor(self, type_: Type, sizes: Bindings) -> Any:
        shape, address = evaluate(type_.shape, sizes), evaluate(type_.address, sizes)
        space = _span(self.arena, type_.tier or self.target.off_chip, address, dense_bytes(type_.dtype, shape))
        if is_packed(type_):
            return Packed(space, type_.dtype, (space.size and int(np.prod(shape)),), (DTYPES[type_.dtype].bits,))
        return space.view(numpy_dtype(type_.dtype)).reshape(shape)

    def wipe(self) -> None:
        """Forget what is on chip. Cores take turns, and each begins a kernel with nothing there to rely on."""
        for tier, end in self.used.items():
            self.tiers[tier][:end] = POISON

    def tile(self, type_: Type, address: int, valid: tuple[int, ...]) -> Any:
        tier = str(type_.tier)
        if tier not in self.tiers:
            size = self.scratch if tier == self.target.off_chip else self.target.tiers[tier].capacity
            self.tiers[tier] = poisoned((size,), np.dtype(np.uint8))
        strides, size = tile_layout(type_.dtype, type_.shape, self.target.row_alignment(tier))
        space = _span(self.tiers[tier], tier, address, size)
        self.used[tier] = max(self.used.get(tier, 0), address + size)
        if is_packed(type_):
            return Packed(space, type_.dtype, valid, strides)
        return np.ndarray(valid, numpy_dtype(type_.dtype), space, 0, [stride // 8 for stride in strides])


def _span(space: Array, tier: str, address: int, size: int) -> Array:
    if address < 0 or address + size > space.size:
        raise Trap("over-capacity", f"uses bytes {address:,} to {address + size:,} of {tier}, which has {space.size:,}")
    return space[address : address + size]
