"""Which values share storage, and when each piece of storage is in use. It serves kernels and the entry function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from tilegate.ir import Function, Op, Region, Value
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Call, GraphLoop


@dataclass(eq=False)
class Buffer:
    """One piece of storage, the values that share it, and when it is in use."""

    first: Value  # the value that begins it
    definer: Op
    loops: tuple[Op, ...]  # the ops around that definition, outermost first
    start: int
    end: int
    names: list[str] = field(default_factory=list)  # the values at its address
    rows: dict[str, str] = field(default_factory=dict)  # values that a loop stacks into it, and that loop's variable


@dataclass
class Lifetimes:
    """A function's buffers, and the times at which each op starts and ends."""

    buffers: list[Buffer]
    of: dict[str, Buffer]  # by each value that names it, or a part of it
    spans: dict[Op, tuple[int, int]]


def lifetimes(function: Function, needs_storage: Callable[[Op], bool]) -> Lifetimes:
    """Find a function's buffers.

    Times count ops in order. What a loop carries, and what two branches yield, is one buffer.
    """
    walker = _Walker(needs_storage)
    walker.region(function.body, ())
    return Lifetimes(list(dict.fromkeys(walker.of.values())), walker.of, walker.spans)


class _Walker:
    """Goes through a function in order, and extends each buffer's life to its last use."""

    def __init__(self, needs_storage: Callable[[Op], bool]) -> None:
        self.needs_storage, self.clock = needs_storage, count()
        self.of: dict[str, Buffer] = {}
        self.spans: dict[Op, tuple[int, int]] = {}

    def region(self, region: Region, around: tuple[Op, ...]) -> None:
        for op in region.ops:
            start = end = next(self.clock)
            if op.regions:
                end = self._nested(op, around, start)
            elif has(op, Trait.ALIAS) and op.operands[0] in self.of:
                self.of[op.result.name] = self.of[op.operands[0]]
                if op.kind == "reshape":
                    self.of[op.result.name].names.append(op.result.name)
            elif (operand := Call(op).in_place) is not None and op.operands[operand] in self.of:
                self._join(op.result.name, op.operands[operand])
                self._use((op.result.name,), start)
            elif self.needs_storage(op):
                self.of.update((v.name, Buffer(v, op, around, start, start, [v.name])) for v in op.results)
            self.spans[op] = start, end
            self._use(op.reads, end)  # what a loop reads from outside lasts through all its trips
        self._use(region.yields, next(self.clock))

    def _use(self, names: tuple[str, ...], time: int) -> None:
        for name in names:
            if buffer := self.of.get(name):
                buffer.end = max(buffer.end, time)

    def _nested(self, op: Op, around: tuple[Op, ...], start: int) -> int:
        carried = () if op.kind == "if" else op.operands
        for name, param in zip(carried, op.regions[0].params, strict=True):
            self._join(param.name, name)
        for region in op.regions:
            self.region(region, (*around, op))
        end = next(self.clock)
        for index, result in enumerate(op.results):
            yields = [region.yields[index] for region in op.regions if region.yields[index] in self.of]
            if index < len(carried):
                self._join(result.name, carried[index])
            elif yields:
                self.of[result.name] = Buffer(result, op, around, start, end, [result.name])
            for name in yields:
                self._join(
                    name, result.name, GraphLoop(op).var if op.kind == "loop" and index >= len(carried) else None
                )
        self._use(tuple(value.name for value in op.results), end)
        return end

    def _join(self, name: str, owner: str, stacked_by: str | None = None) -> None:
        """Put `name`, and all that shares its storage, into the buffer of `owner`."""
        buffer, old = self.of.get(owner), self.of.get(name)
        if buffer is None or old is buffer:
            return
        names = old.names if old else [name]
        if stacked_by is None:
            buffer.names += names
        else:
            buffer.rows.update(dict.fromkeys(names, stacked_by))
        self.of.update((each, buffer) for each, held in list(self.of.items()) if held is old)
        self.of[name] = buffer


def first_fit(size: int, taken: list[tuple[int, int]]) -> int:
    """Find the lowest address at which `size` bytes miss every range in `taken`."""
    address = 0
    for start, end in sorted(taken):
        if address + size <= start:
            break
        address = max(address, end)
    return address
