"""Decodes a machine op, at given sizes, into all that the sanitizers and the cycle model ask of it."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tilegate.ir import Function, Op, Shape, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import Bindings, evaluate, minimum
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Flag, Shaped, named_pipe
from tilegate.ops.boxes import Box
from tilegate.ops.layout import tile_layout
from tilegate.ops.tiles import clamped, unread_temporaries
from tilegate.ops.units import contiguous_runs, pipe_of
from tilegate.simulator.stream.costs import Cost, cost_of
from tilegate.targets import Target

NO_PIPE = -1


class Span(NamedTuple):
    """The bytes of a tile that an instruction touches, from the first to one past the last."""

    tier: str
    start: int
    end: int
    tile: str


class FlagId(NamedTuple):
    """One of a core's flags: two pipes and an id."""

    source: str
    destination: str
    id: int

    def __str__(self) -> str:
        return f"flag {self.id} from {self.source} to {self.destination}"


@dataclass(eq=False, slots=True)
class Instruction:
    """An op, decoded at given sizes.

    Trips that do the same on chip share one of these, so it says nothing of where in a tensor a copy goes.
    """

    op: Op
    # The last two take no time and no pipe: they only say which bytes a name stands for from here on.
    kind: Literal["work", "set", "wait", "fence", "buffer", "carry"]
    pipe: int = NO_PIPE
    reads: tuple[Span, ...] = ()
    write: Span | None = None
    cost: Cost = field(default_factory=Cost)
    flag: FlagId = FlagId("", "", 0)  # noqa: RUF009
    carries: tuple[tuple[str, str], ...] = ()  # each name, and the name whose contents it takes


class Decoder:
    """Decodes the ops of one kernel."""

    def __init__(self, kernel: Function, target: Target) -> None:
        self.types, self.target = kernel.types, target
        self.definitions = {op.result.name: op for op in kernel.ops if op.results and not op.regions}
        self.tensors = {param.name for param in kernel.body.params}
        self.tensors |= {op.result.name for op in kernel.ops if has(op, Trait.STORES)}
        self.unread = unread_temporaries(kernel)
        named = (pipe for op in kernel.ops for pipe in _pipes_named(op))
        self.pipes: tuple[str, ...] = tuple(dict.fromkeys([*target.pipes, *named]))

    def storage(self, name: str) -> str:
        """Find the tile or tensor that a name is an alias of."""
        while (op := self.definitions.get(name)) and has(op, Trait.ALIAS):
            name = op.operands[0]
        return name

    def valid(self, name: str) -> Shape:
        """Get the part of a tile that holds data. That of an unread temporary is cut to its tile."""
        type_, op = self.types[name], self.definitions.get(name)
        valid = type_.valid
        if valid is None:
            valid = clamped(op) if op and Shaped(op).has_shape else type_.shape
        return tuple(map(minimum, valid, type_.shape)) if name in self.unread else valid

    def pipe(self, op: Op) -> str:
        """Find the pipe that runs a copy or a computation."""
        return named_pipe(op) or pipe_of(op, self.types, self.target) or self.target.vector.pipe

    def descriptor(self, op: Op) -> tuple[Shape, ...]:
        """Get the fields of the op's `Box`, before sizes are bound."""
        tile = op.operands[0] if has(op, Trait.STORES) else op.result.name
        return *Copy(op).box, self.valid(tile)

    def inputs(self, op: Op) -> tuple[object, ...]:
        """List every size that `decode` reads, in nested tuples."""
        names = [*op.operands, *map(self.storage, op.operands), *(value.name for value in op.results)]
        parts = (self._part(op, index) for index in range(len(op.operands)))
        places = tuple((self.types[name].address, self.valid(name)) for name in names)
        flag_id = Flag(op).id if has(op, Trait.FLAG) else None
        return flag_id, places, tuple(self.descriptor(part) for part in parts if part)

    def decode(self, op: Op, sizes: Bindings) -> Instruction:
        match op.kind:
            case "fence":
                return Instruction(op, "fence")
            case "buffer":
                return Instruction(op, "buffer", write=self._span(op.result.name, None, sizes))
            case "set" | "wait" as kind:
                flag = FlagId(*Flag(op).pipes, evaluate(Flag(op).id, sizes))
                pipe = flag.source if kind == "set" else flag.destination
                return Instruction(op, kind, self.pipes.index(pipe), flag=flag)
        reads = (self._span(self.storage(name), self._part(op, k), sizes) for k, name in enumerate(op.operands))
        *operands, result = (evaluate(self.valid(name), sizes) for name in (*op.operands, op.result.name))
        cost = cost_of(op, self.types, operands, result, self.target, self._runs(op, sizes))
        write = self._span(op.result.name, None, sizes)
        return Instruction(op, "work", self.pipes.index(self.pipe(op)), tuple(filter(None, reads)), write, cost)

    def _runs(self, op: Op, sizes: Bindings) -> int:
        """Count the runs of contiguous bytes that a copy moves, if its path pays for them."""
        path = self.target.path(self.types[op.operands[0]].tier, op.result.type.tier) if has(op, Trait.COPY) else None
        if path is None or not path.cycles_per_run or not Copy(op).has_box:
            return 1
        whole = op.result.name if has(op, Trait.STORES) else op.operands[0]
        _, axes, steps, tile = evaluate(self.descriptor(op), sizes)
        runs = contiguous_runs(evaluate(self.types[whole].shape, sizes), axes, steps, tile)
        if has(op, Trait.INDEXED):  # each index begins a run
            return max(runs, math.prod(evaluate(self.valid(op.operands[1]), sizes)))
        return runs

    def _part(self, op: Op, index: int) -> Op | None:
        """Find the op whose descriptor says which part of a tile this operand reads, if one does."""
        name = op.operands[index]
        storage = self.storage(name)
        if storage in self.tensors:
            return None
        if name == storage:
            return op if op.kind == "copy" and Copy(op).has_box else None
        alias = self.definitions[name]
        return alias if alias.kind == "view" and alias.operands[0] == storage else None

    def _span(self, name: str, part: Op | None, sizes: Bindings) -> Span | None:
        type_ = self.types[name]
        if name in self.tensors or type_.address is None:
            return None
        address, valid = evaluate((type_.address, self.valid(name)), sizes)
        low, high = [0] * len(valid), [size - 1 for size in valid]
        if part is not None:
            box = Box(*evaluate(self.descriptor(part), sizes))
            first, last = box.corners()
            low, high = list(map(max, low, first)), list(map(min, high, last))  # a fill stands in for the rest
            valid = box.extent
        if 0 in valid or any(map(int.__gt__, low, high)):
            return None
        end = self._bit(type_, high) + DTYPES[type_.dtype].bits
        return Span(str(type_.tier), address + self._bit(type_, low) // 8, address - (-end // 8), name)

    def _bit(self, type_: Type, index: list[int]) -> int:
        strides, _ = tile_layout(type_.dtype, type_.shape, self.target.row_alignment(str(type_.tier)))
        return sum(at * stride for at, stride in zip(index, strides, strict=True))


def _pipes_named(op: Op) -> tuple[str, ...]:
    if has(op, Trait.FLAG):
        return Flag(op).pipes
    pipe = named_pipe(op)
    return () if pipe is None else (pipe,)
