"""Typed views of ops' attributes: `Loop(op).trips` in place of `op.attrs["trips"]`.

A view holds only its op, and checks nothing. An optional attribute reads as its default, on an op of any kind, and a
required one that is missing raises `KeyError`: the rules say whether an op has what it needs.
"""

from typing import Generic, TypeVar

from tilegate.ir import Constant, Expr, Function, Op, Region, Shape, Size
from tilegate.ir.dtypes import limits

T = TypeVar("T")
Ints = tuple[int, ...]
Scalar = bool | int | float | Expr


class View:
    """An op, seen through the attributes of its kind."""

    def __init__(self, op: Op) -> None:
        self.op = op


class Required(Generic[T]):
    """A field of a view, which reads the attribute of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, view: View, owner: type | None = None) -> T:
        value: T = view.op.attrs[self.name]
        return value


class Defaulted(Required[T]):
    """A field of a view whose attribute may be left out."""

    def __init__(self, default: T) -> None:
        self.default = default

    def __get__(self, view: View, owner: type | None = None) -> T:
        value: T = view.op.attrs.get(self.name, self.default)
        return value


class Loop(View):
    """A `for`: a nest of loops in a kernel."""

    vars = Required[tuple[str, ...]]()
    trips = Required[Shape]()
    parallel = Defaulted(False)
    spread = Defaulted(False)
    counter = Defaulted[str | None](None)

    @property
    def body(self) -> Region:
        return self.op.regions[0]


class GraphLoop(View):
    """A `loop`, which repeats calls of kernels."""

    var = Required[str]()
    trips = Defaulted[Size | None](None)  # only a conditional loop may have none
    conditional = Defaulted(False)

    @property
    def body(self) -> Region:
        return self.op.regions[0]


class Call(View):
    """A `call`."""

    in_place = Defaulted[int | None](None)  # the operand that its result is to be written over


class Copy(View):
    """A view, an assemble or a copy, with the descriptor that `tilegate.ops.boxes` explains."""

    offset = Required[Shape]()
    axes = Required[Ints]()
    steps = Required[Shape]()
    valid = Defaulted[Shape | None](None)
    fill = Defaulted[Scalar | None](None)

    @property
    def has_box(self) -> bool:
        """Whether it has a descriptor. A `copy` of a whole tile has none."""
        return "offset" in self.op.attrs

    @property
    def box(self) -> tuple[Shape, Ints, Shape]:
        """Its offset, axes and steps."""
        return self.offset, self.axes, self.steps


class Shaped(View):
    """An op that is told its result's shape: a read of a box, a generator, a buffer or a reshape."""

    shape = Required[Shape]()
    extent = Defaulted[Shape | None](None)

    @property
    def has_shape(self) -> bool:
        return "shape" in self.op.attrs


class Indexed(View):
    """A gather or a scatter, on a tensor or as a copy."""

    axis = Required[int]()
    combine = Required[str]()  # of a scatter


class Flag(View):
    """A `set` or a `wait`."""

    source = Required[str]()
    destination = Required[str]()
    id = Required[Size]()

    @property
    def pipes(self) -> tuple[str, str]:
        return self.source, self.destination


class Matmul(View):
    """A `matmul`, with its numbers of batch axes and contracted axes."""

    batch = Required[int]()
    contract = Required[int]()


class Reduce(View):
    """A `reduce`."""

    axes = Required[Ints]()
    combine = Required[str]()


class Scan(View):
    """A `scan`."""

    axis = Required[int]()
    combine = Required[str]()


class Concat(View):
    """A `concat`."""

    axis = Required[int]()


class Transpose(View):
    """A `transpose`."""

    perm = Required[Ints]()


class Slice(Shaped):
    """A `slice`."""

    start = Required[Shape]()
    step = Required[Ints]()


class Pad(View):
    """A `pad`."""

    low = Required[Shape]()
    high = Required[Shape]()
    value = Required[Scalar]()


class Window(View):
    """A `window`."""

    sizes = Required[Ints]()
    strides = Required[Ints]()
    dilations = Required[Ints]()


class Cast(View):
    """A `cast` or a `bitcast`."""

    dtype = Required[str]()


class Requantize(View):
    """A `requantize`."""

    dtype = Required[str]()
    rounding = Required[str]()
    zero = Defaulted(0)

    @property
    def ends(self) -> tuple[int, int]:
        """The least and the greatest result."""
        least, most = limits(self.dtype)
        return self.op.attrs.get("low", least), self.op.attrs.get("high", most)


class Lookup(View):
    """A `lookup`."""

    start = Required[int]()
    table = Required[Ints]()


class Const(View):
    """A `const`."""

    value = Required[Constant]()


class Fill(Shaped):
    """A `fill`."""

    dtype = Required[str]()
    value = Required[Scalar]()


class Iota(Shaped):
    """An `iota`."""

    axis = Required[int]()
    start = Defaulted[Size](0)


class Host(View):
    """A `host` op."""

    model = Required[Constant]()
    reason = Required[str]()


def host_reason(op: Op) -> str | None:
    """Say why an op runs on the host, if it does: it is a `host` op, or a primitive that is marked as the host's."""
    return op.attrs.get("reason" if op.kind == "host" else "host")


def named_pipe(op: Op) -> str | None:
    """Get the pipe that an instruction names. Other ops name none, and nor does any before `generate-moves`."""
    return op.attrs.get("pipe")


def cores_of(kernel: Function) -> int:
    """Get the number of cores that a kernel asks for."""
    cores: int = kernel.attrs.get("cores", 1)
    return cores


def loops_in(function: Function) -> list[Loop]:
    """List a kernel's `for` loops, nested ones included."""
    return [Loop(op) for op in function.ops if op.kind == "for"]


def graph_loops_in(function: Function) -> list[GraphLoop]:
    """List a graph's loops, nested ones included."""
    return [GraphLoop(op) for op in function.ops if op.kind == "loop"]
