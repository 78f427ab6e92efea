"""A value under construction, with the graph-level primitives as its methods."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeAlias

from tilegate.frontends.builder.assumptions import Unequal
from tilegate.ir import Op, Shape, Size, Type
from tilegate.ir.dtypes import Array, accumulator, is_float
from tilegate.ir.sizes import product
from tilegate.ops.primitive import require

if TYPE_CHECKING:
    from tilegate.frontends.builder.builder import Builder

Operand: TypeAlias = "Tensor | float | Size"  # a bare number takes the other operand's dtype


class Depends(IntEnum):
    """The most that must be known of the inputs to work out a value."""

    NOTHING = 0
    SIZES = 1
    DATA = 2


@dataclass(eq=False, repr=False)
class Tensor:
    """A value of the graph under construction. Its methods add ops to its builder."""

    builder: Builder
    type: Type
    name: str | None = None  # None while it is only `known`, and no op has needed it
    known: Array | None = None  # its value, if that is a constant or shape arithmetic
    op: Op | None = None
    reads: Sequence[Tensor] = field(default=())
    depends: Depends = Depends.DATA

    __array_ufunc__ = None  # so that `np.float32(2) * tensor` comes here

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def __repr__(self) -> str:
        return f"Tensor({self.type})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor under construction is neither true nor false")

    def axis(self, axis: int) -> int:
        """Resolve an axis that may count back from the end."""
        require(-self.rank <= axis < self.rank, f"a tensor of rank {self.rank} has no axis {axis}")
        return axis % self.rank

    def apply(self, kind: str, *others: Operand) -> Tensor:
        """Apply an elementwise primitive, such as `exp` or `max`."""
        return self.builder.elementwise(kind, self, *others)

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("sub", other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("div", other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("div", other, self)

    def __neg__(self) -> Tensor:
        return self.apply("neg")

    def __invert__(self) -> Tensor:
        return self.apply("not")

    def __and__(self, other: Operand) -> Tensor:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Tensor:
        return self.apply("or", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply("lt", other)

    def __le__(self, other: Operand) -> Tensor:
        return self.apply("le", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return self.builder.elementwise("le", other, self)

    def eq(self, other: Operand) -> Tensor:
        return self.apply("eq", other)

    def max(self, other: Operand) -> Tensor:
        return self.apply("max", other)

    def min(self, other: Operand) -> Tensor:
        return self.apply("min", other)

    def select(self, if_true: Operand, if_false: Operand) -> Tensor:
        return self.apply("select", if_true, if_false)

    def cast(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self._then("cast", dtype=dtype)

    def bitcast(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self._then("bitcast", dtype=dtype)

    def reshape(self, shape: Iterable[Size]) -> Tensor:
        if (shape := _sizes(shape)) == self.shape:
            return self
        assumptions, old, new = self.builder.assumptions, product(self.shape), product(shape)
        if not assumptions.equal(old, new):
            where = assumptions.where(old, new)
            raise Unequal(f"{list(self.shape)} cannot be reshaped to {list(shape)}{where}", old, new)
        return self._then("reshape", shape=shape)

    def unsqueeze(self, axis: int) -> Tensor:
        """Add a new axis of size 1, at this position of the result."""
        require(-self.rank - 1 <= axis <= self.rank, f"a tensor of rank {self.rank + 1} has no axis {axis}")
        axis %= self.rank + 1
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def squeeze(self, axis: int) -> Tensor:
        axis = self.axis(axis)
        self.builder.assumptions.same(self.shape[axis], 1)
        return self.reshape([*self.shape[:axis], *self.shape[axis + 1 :]])

    def ranked(self, rank: int) -> Tensor:
        """Add leading axes of size 1, up to this rank."""
        return self.reshape([*[1] * (rank - self.rank), *self.shape])

    def along(self, axis: int, rank: int) -> Tensor:
        """Reshape to broadcast against a tensor of this rank, with its own axes from `axis` on."""
        return self.reshape([*[1] * axis, *self.shape, *[1] * (rank - axis - self.rank)])

    def flatten(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Merge these axes into one."""
        stop = self.rank if stop is None else stop
        return self.reshape([*self.shape[:start], product(self.shape[start:stop]), *self.shape[stop:]])

    def unflatten(self, axis: int, sizes: Sequence[Size]) -> Tensor:
        axis = self.axis(axis)
        return self.reshape([*self.shape[:axis], *sizes, *self.shape[axis + 1 :]])

    def move(self, source: int, destination: int) -> Tensor:
        """Move one axis, and keep the others in order."""
        perm = [axis for axis in range(self.rank) if axis != self.axis(source)]
        perm.insert(self.axis(destination), self.axis(source))
        return self.transpose(perm)

    def flip(self, axis: int) -> Tensor:
        size = self.shape[self.axis(axis)]
        return self if size in (0, 1) else self.slice(axis, size - 1, size, -1)

    def at(self, axis: int, index: Size) -> Tensor:
        """Take one position of an axis, without the axis."""
        return self.slice(axis, index, 1).squeeze(axis)

    def transpose(self, perm: Iterable[int]) -> Tensor:
        perm = tuple(map(int, perm))
        return self if perm == tuple(range(self.rank)) else self._then("transpose", perm=perm)

    def broadcast(self, shape: Iterable[Size]) -> Tensor:
        """Stretch to exactly this shape. Sizes that are equal only by assumption take its spelling."""
        shape = _sizes(shape)
        require(self.rank <= len(shape), f"{list(self.shape)} cannot be broadcast to {list(shape)}")
        assumptions = self.builder.assumptions
        stretched: list[Size] = []
        for old, new in zip(self.shape, shape[len(shape) - self.rank :], strict=True):
            if assumptions.broadcast(old, new)[0] == 1:
                stretched.append(1)
            else:
                assumptions.same(old, new)
                stretched.append(old)
        source = self.reshape(stretched)
        return source if source.shape == shape else source._then("broadcast", shape=shape)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
        """Take `count` elements of one axis, all of which must exist."""
        axis, (start, count) = self.axis(axis), _sizes((start, count))
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        starts, steps = _with((0,) * self.rank, axis, start), _with((1,) * self.rank, axis, int(step))
        return self._then("slice", start=starts, step=steps, shape=_with(self.shape, axis, count))

    def pad(self, low: Iterable[Size], high: Iterable[Size], value: float = 0) -> Tensor:
        low, high = _sizes(low), _sizes(high)
        if all(amount == 0 for amount in low + high):
            return self
        return self._then("pad", low=low, high=high, value=self.builder.scalar(value, self.dtype))

    def window(self, sizes: Iterable[int], strides: Iterable[int], dilations: Iterable[int]) -> Tensor:
        """Slide over the last axes: `[..., *extents]` becomes `[..., *positions, *sizes]`."""
        windows = self._then("window", sizes=_sizes(sizes), strides=_sizes(strides), dilations=_sizes(dilations))
        fits = all(
            self.builder.assumptions.at_most(1, count) for count in windows.shape[2 * self.rank - windows.rank :]
        )
        require(fits, f"its window is larger than {list(self.shape)}")
        return windows

    def reduce(self, combine: str, axes: Iterable[int], keep: bool = True) -> Tensor:
        """Reduce by `add`, `mul`, `min` or `max`. Sums and products of narrow floats are gathered in float32."""
        axes = tuple(sorted({self.axis(int(axis)) for axis in axes}))
        result = self._accumulating(combine)._then("reduce", axes=axes, combine=combine) if axes else self
        shape = [size for axis, size in enumerate(result.shape) if keep or axis not in axes]
        return result.cast(self.dtype).reshape(shape)

    def scan(self, combine: str, axis: int) -> Tensor:
        return self._accumulating(combine)._then("scan", axis=self.axis(axis), combine=combine).cast(self.dtype)

    def matmul(self, other: Tensor, batch: int = 0, contract: int = 1) -> Tensor:
        """Multiply `[batch, rows, contracted] × [batch, contracted, columns]`, each any number of axes.

        Not narrowed.
        """
        assumptions, left, right = self.builder.assumptions, list(self.shape), list(other.shape)
        require(batch + contract <= min(self.rank, other.rank), f"{self.type} and {other.type} have too few axes")
        for axis in range(batch):
            left[axis], right[axis] = assumptions.broadcast(left[axis], right[axis])
        for axis in range(contract):
            left[axis - contract] = right[batch + axis] = assumptions.same(left[axis - contract], right[batch + axis])
        return self.builder.emit("matmul", self.reshape(left), other.reshape(right), batch=batch, contract=contract)

    def gather(self, indices: Tensor, axis: int) -> Tensor:
        """Gather as numpy's `take_along_axis`: equal ranks, the other axes broadcast, and indices may be negative."""
        axis = self.axis(axis)
        require(indices.rank == self.rank, f"{indices.type} cannot index {self.type}")
        mine, theirs = list(self.shape), list(indices.shape)
        for other in set(range(self.rank)) - {axis}:
            mine[other], theirs[other] = self.builder.assumptions.broadcast(mine[other], theirs[other])
        return self.builder.emit("gather", self.reshape(mine), indices.reshape(theirs), axis=axis)

    def scatter(self, indices: Tensor, updates: Tensor, axis: int, combine: str = "set") -> Tensor:
        """Do the reverse of `gather`. Off `axis`, the updates have this tensor's sizes, and the indices those or 1."""
        axis = self.axis(axis)
        require(indices.rank == self.rank, f"{indices.type} cannot index {self.type}")
        shape = _with(self.shape, axis, indices.shape[axis])
        indices = indices.broadcast(1 if size == 1 else full for size, full in zip(indices.shape, shape, strict=True))
        return self.builder.emit("scatter", self, indices, updates.broadcast(shape), axis=axis, combine=combine)

    def _accumulating(self, combine: str) -> Tensor:
        return self.cast(accumulator(self.dtype)) if combine in ("add", "mul") and is_float(self.dtype) else self

    def _then(self, kind: str, **attrs: Any) -> Tensor:
        return self.builder.emit(kind, self, **attrs)


def _sizes(sizes: Iterable[Any]) -> Shape:
    """Make numpy's integers plain, since only those count as sizes."""
    return tuple(size.item() if hasattr(size, "item") else size for size in sizes)


def _with(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
