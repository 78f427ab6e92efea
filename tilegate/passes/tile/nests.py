"""A kernel seen as loop nests, and the schedule that says how each is cut."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilegate.ir import Function, Op, Shape, Size
from tilegate.ir.dtypes import is_float
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Concat, Reduce, Scan, Transpose
from tilegate.ops.reductions import matmul_groups
from tilegate.passes.attention import Attention, Softmax, attentions_in, plain_softmax


@dataclass(frozen=True)
class Nest:
    """A loop nest that computes `root`, tile by tile, into a box of the kernel's result."""

    root: str
    space: Shape  # the root's axes, with any that are reduced at their full size
    places: tuple[int, ...]  # the result's axis for each of those
    offset: Shape
    ops: tuple[Op, ...]  # what it computes, in order, movement apart
    loads: tuple[str, ...]  # what those read from DDR, and a matmul's operands apart
    finish: Op | None = None  # a scan or scatter, which takes the place of a plain store
    parallel: bool = True
    attention: Attention | None = None  # if its matmul ends one
    softmax: Softmax | None = None  # of that, if it can be done online
    keys: Size = 0  # of that
    score_loads: tuple[str, ...] = ()  # what its softmax reads, such as masks

    @property
    def matmul(self) -> Op | None:
        return next((op for op in self.ops if op.kind == "matmul"), None)

    @property
    def swept(self) -> tuple[int, ...]:
        """The axes that are reduced or scanned, whose tiles are therefore not independent."""
        if self.finish is not None and self.finish.kind == "scan":
            return (Scan(self.finish).axis,)
        return next((Reduce(op).axes for op in self.ops if op.kind == "reduce"), ())


class Schedule(NamedTuple):
    """How one nest is cut into tiles."""

    tiles: tuple[int, ...]  # for each axis of the nest's space
    depth: tuple[int, ...] = ()  # for each contracted axis: what one matmul takes
    panel: tuple[int, ...] = ()  # for each contracted axis: what is brought on chip at once
    inner: tuple[int, ...] = ()  # axes whose loops go inside the others, so that an operand is loaded once for them
    chunk: tuple[int, ...] = ()  # for each axis: how much of a matmul's tile goes through the vector unit at once
    patches: tuple[int, ...] = ()  # a matmul's operands whose windows are unfolded on the chip, not on the way there

    def as_attr(self) -> tuple[tuple[int, ...], ...]:
        optional = (self.chunk, self.patches) if self.chunk or self.patches else ()
        return self.tiles, self.depth, self.panel, self.inner, *optional


def schedules_of(kernel: Function) -> list[Schedule] | None:
    """Read a kernel's plan, if it has one."""
    plan: Any = kernel.attrs.get("plan")
    return None if plan is None else [Schedule(*entry) for entry in plan]


def groups_of(matmul: Op, kernel: Function) -> tuple[Shape, ...]:
    """Find a matmul's batch, row, contracted and column sizes."""
    return matmul_groups(matmul.attrs, *(kernel.types[name].shape for name in matmul.operands[:2]))


def nests_of(kernel: Function) -> list[Nest]:
    """Split a kernel into nests: one, or one for each part of a concat, or two for a scatter."""
    definitions, types = {op.result.name: op for op in kernel.body.ops}, kernel.types
    root = kernel.body.yields[0]
    places = tuple(range(types[root].rank))
    while (op := definitions.get(root)) and op.kind == "transpose":
        places = tuple(places[Transpose(op).perm.index(axis)] for axis in range(len(places)))
        root = op.operands[0]
    origin: Shape = (0,) * len(places)

    def nest(name: str, offset: Shape = origin, finish: Op | None = None, parallel: bool = True) -> Nest:
        ops, loads = _backward_slice([name, *(finish.operands[1:2] if finish else ())], kernel, definitions)
        reduced = next((each.operands[0] for each in ops if each.kind == "reduce"), name)
        return Nest(name, types[reduced].shape, places, offset, ops, loads, finish, parallel)

    if attentions := attentions_in(kernel.body, types):
        return [_with_attention(nest(root), attentions[0], kernel, definitions)]
    if op is None or not has(op, Trait.ENDS_KERNEL):
        return [nest(root)]
    if op.kind == "scan":
        return [nest(op.operands[0], finish=op)]
    if op.kind == "scatter":  # one core, in order: indices may repeat
        return [nest(op.operands[0], parallel=False), nest(op.operands[2], finish=op, parallel=False)]
    nests, axis = [], Concat(op).axis
    start: Size = 0
    for name in op.operands:
        nests.append(nest(name, tuple(start if k == axis else 0 for k in places)))
        start += types[name].shape[axis]
    return nests


def _with_attention(nest: Nest, attention: Attention, kernel: Function, definitions: dict[str, Op]) -> Nest:
    weights, mixed = kernel.types[attention.mix.operands[0]], attention.mix.result.type
    _, loads = _backward_slice([attention.mix.operands[0]], kernel, definitions)
    # An online softmax rescales its sums by rows, in their own type.
    is_online = weights.dtype == mixed.dtype and weights.rank == mixed.rank and is_float(weights.dtype)
    softmax = plain_softmax(attention, definitions) if is_online else None
    return replace(nest, attention=attention, softmax=softmax, keys=weights.shape[-1], score_loads=loads)


def _backward_slice(
    roots: list[str], kernel: Function, definitions: dict[str, Op]
) -> tuple[tuple[Op, ...], tuple[str, ...]]:
    """Find the ops that compute the roots, in order, and the values that those load."""
    computed: set[Op] = set()
    loads: dict[str, None] = {}
    while roots:
        op = definitions.get(name := roots.pop())
        if op is None or has(op, Trait.MOVEMENT):
            loads[name] = None
        elif op not in computed:
            computed.add(op)
            read_in_place = {"gather": 1, "matmul": 2}.get(op.kind, 0)  # a table, or two factors, are loaded apart
            roots += op.operands[read_in_place:]
    return tuple(op for op in kernel.body.ops if op in computed), tuple(loads)
