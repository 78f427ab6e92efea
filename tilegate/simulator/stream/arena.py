"""Follows the arena through a whole run: which call wrote each tensor, who reads it, and how long it lives."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from tilegate.ir import Module, Op
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops.layout import overwritten_operand, tensor_bytes
from tilegate.simulator.stream.events import Event, events_of
from tilegate.simulator.stream.unrolling import Launch
from tilegate.targets import DDR


@dataclass(eq=False)
class Write:
    """What one call wrote to the arena, as one of its results."""

    call: Op
    name: str
    tier: str
    start: int
    end: int
    time: int  # times count events
    last_read: int
    overwritten_by: "Write | None" = None


class Read(NamedTuple):
    """One op's read of a value that may lie in the arena."""

    event: Event
    name: str
    tier: str
    extent: tuple[int, int] | None  # where the op looks for it
    # The writes that made it, several if it is stacked, each with the write that had overwritten it by then.
    parts: tuple[tuple[Write, Write | None], ...]
    last_barrier: int


class Arena:
    """The writes to the arena and the reads from it in one run, in `history`, in order."""

    def __init__(self, module: Module, launches: Sequence[Launch]) -> None:
        self.types = module.main.types
        self.history: list[Write | Read] = []
        self._bytes = {name: tensor_bytes(type_) for name, type_ in self.types.items() if type_.address is not None}
        self._intact: list[Write] = []  # by address
        self._contents: dict[str, list[Write]] = {}  # what each name now stands for
        self._last_barrier = -1
        for time, event in enumerate(events_of(module, launches)):
            self._follow(event, time)

    def peak_live_bytes(self, tier: str) -> int:
        """Count the most bytes of a tier that are at once written and still to be read."""
        changes: Counter[int] = Counter()
        for write in self.history:
            if isinstance(write, Write) and write.tier == tier:
                changes[write.time] += write.end - write.start
                changes[write.last_read + 1] -= write.end - write.start
        return max(accumulate(changes[time] for time in sorted(changes)), default=0)

    def extent(self, name: str, sizes: Bindings) -> tuple[int, int] | None:
        """Find where a value starts and ends, or None if it takes no bytes of the arena."""
        if name not in self._bytes:
            return None
        start, size = evaluate((self.types[name].address, self._bytes[name]), sizes)
        return (start, start + size) if size else None

    def _tier(self, name: str) -> str:
        return self.types[name].tier or DDR

    def _follow(self, event: Event, time: int) -> None:
        match event.kind:
            case "barrier":
                self._last_barrier = time
            case "bind":
                held = [list(self._contents.get(source, ())) for source in event.sources]
                self._contents.update(zip(event.names, held, strict=True))
            case "stack":
                for name, source in zip(event.names, event.sources, strict=True):
                    if name in self._bytes:
                        self._contents[name] += self._contents.get(source, ())
                    else:
                        self._read(source, event._replace(kind="host"), time)
            case _:
                # A kernel writes while it still reads, so its results may not lie on its operands. Whether one
                # that runs in place does so safely is for a sanitizer of its own.
                sources = list(event.sources)
                if event.kind == "call" and (index := overwritten_operand(event.op, self.types)) is not None:
                    self._read(sources.pop(index), event, time)
                made = {name: self._write(name, event, time) for name in event.names}
                for name in sources:
                    self._read(name, event, time)
                self._contents.update(made)

    def _write(self, name: str, event: Event, time: int) -> list[Write]:
        if (extent := self.extent(name, event.sizes)) is None:
            return []
        new = Write(event.op, name, self._tier(name), *extent, time, last_read=time)
        first = bisect_right(self._intact, new.start, key=attrgetter("end"))
        stop = bisect_left(self._intact, new.end, key=attrgetter("start"))
        for old in self._intact[first:stop]:
            old.overwritten_by = new
        self._intact[first:stop] = [new]
        self.history.append(new)
        return [new]

    def _read(self, name: str, event: Event, time: int) -> None:
        writes = self._contents.get(name, [])
        for write in writes:
            write.last_read = time
        parts = tuple((write, write.overwritten_by) for write in writes)
        self.history.append(
            Read(event, name, self._tier(name), self.extent(name, event.sizes), parts, self._last_barrier)
        )
