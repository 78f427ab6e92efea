"""What a graph takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.ir import Dim, Shape, Size, Type, Value, symbol
from tilegate.ir.dims import Range, by_name
from tilegate.ir.dtypes import OBJECT
from tilegate.ir.rewrite import Names
from tilegate.ir.sizes import Bindings, names_in
from tilegate.simulator.binding import read_dims

Container = Literal["", "sequence", "optional", "map"]


@dataclass(frozen=True)
class Port:
    """An input or an output. If it is a container, `dtype` and `shape` are those of the tensors in it."""

    name: str
    dtype: str
    shape: Shape | None  # None if even the rank is open
    container: Container = ""
    has_default: bool = False


@dataclass(frozen=True)
class Stray:
    """Axes that have a dim's label, but another size. They get a dim of their own."""

    dim: Dim
    axes: Sequence[tuple[str, int]]  # each with its input's name

    @property
    def label(self) -> str:
        name, axis = self.axes[0]
        return f"{name}[{axis}]"


@dataclass(frozen=True)
class Signature:
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    dims: Sequence[Dim]
    ranges: Mapping[str, Range] = field(default_factory=dict, compare=False)  # by name, where they are known
    has_loose_labels: bool = field(default=False, compare=False)  # inputs may give one dim several sizes

    @property
    def required(self) -> list[Port]:
        return [port for port in self.inputs if not port.has_default]

    def bounded(self, by_label: Mapping[str, tuple[int, int | None]]) -> "Signature":
        """Narrow its ranges to those that the user gave. Raises `Rejected`."""
        ranges = dict(self.ranges)
        for name, ends in by_name(self.dims, by_label).items():
            known = ranges.get(name, Range())
            ranges[name] = both = known.within(Range(*ends))
            if both.high is not None and both.high < both.low:
                raise Rejected(f"The graph takes only {name}={known}, so no size is left of {Range(*ends)}.")
        return replace(self, ranges=ranges)

    def require_in_range(self, sizes: Bindings, source: str) -> None:
        """Raise `Rejected` for a size outside its range. `source` says where the sizes are from."""
        for dim in (dim for dim in self.dims if dim.name in sizes):
            size, range_ = sizes[dim.name], self.ranges.get(dim.name, Range())
            if range_.nearest(size) != size:
                raise Rejected(f"{source} has {dim.label}={size}, which is outside its range, {range_}.")

    def entry(self, inputs: Arrays) -> tuple[tuple[Value, ...], tuple[Dim, ...]]:
        """The parameters and dims of an entry function for this input set.

        The set settles defaults, open ranks, and which axes have another size than their label.
        """
        params, dims, names = [], list(self.dims), Names(dim.name for dim in self.dims)
        strays: dict[tuple[str, int], Size] = {}
        for stray in self.strays(inputs):
            dims.append(Dim(names.fresh(stray.dim.name), stray.label))
            strays |= dict.fromkeys(stray.axes, symbol(dims[-1].name))
        for port in self.inputs:
            if port.has_default and port.name not in inputs:
                continue
            shape = () if port.container else port.shape
            if shape is None:
                rank = getattr(inputs.get(port.name), "ndim", 0)
                axes = [Dim(names.fresh("axis"), f"{port.name}[{axis}]") for axis in range(rank)]
                dims += axes
                shape = tuple(symbol(dim.name) for dim in axes)
            shape = tuple(strays.get((port.name, axis), size) for axis, size in enumerate(shape))
            params.append(Value(port.name, Type(OBJECT if port.container else port.dtype, shape)))
        used = names_in(tuple(param.type.shape for param in params))
        return tuple(params), tuple(dim for dim in dims if dim.name in used)

    def strays(self, inputs: Arrays) -> list[Stray]:
        """Find the axes whose size is not that of the first with their label."""
        if not self.has_loose_labels:
            return []
        dims: dict[Size, Dim] = {symbol(dim.name): dim for dim in self.dims}
        found: dict[Dim, dict[int, list[tuple[str, int]]]] = {}
        for port in self.inputs:
            actual = getattr(inputs.get(port.name), "shape", None)
            if port.shape and not port.container and actual and len(actual) == len(port.shape):
                for axis, size in enumerate(port.shape):
                    if size in dims:
                        found.setdefault(dims[size], {}).setdefault(actual[axis], []).append((port.name, axis))
        return [Stray(dim, axes) for dim, by_size in found.items() for axes in list(by_size.values())[1:]]

    def sizes(self, inputs: Arrays) -> dict[str, int]:
        """The size of each dim. Raises `Rejected` if the inputs are not what the graph takes."""
        params, dims = self.entry(inputs)
        return read_dims(params, inputs, {dim.name: dim.label for dim in dims})
