"""Shadows DDR's arena through a whole run: which call wrote each tensor, who reads it, and how long it lives."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from tilegate.checks.sanitizers.violations import HOST, Faults, Site, common_bytes
from tilegate.ir import Module, Op
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops.layout import tensor_bytes
from tilegate.simulator.stream.events import Event, replay
from tilegate.simulator.stream.unrolling import Launch
from tilegate.targets import DDR, Target


@dataclass(eq=False)
class Stored:
    """What one call wrote to the arena, as one of its results."""

    call: Op
    name: str
    start: int
    end: int
    born: int  # times count events
    last_read: int
    overwritten_by: "Stored | None" = None

    @property
    def site(self) -> Site:
        return Site(self.call, HOST, 0, DDR, (self.start, self.end))


class Arena:
    def __init__(self, module: Module, launches: Sequence[Launch], target: Target) -> None:
        self.types, self.alignment = module.main.types, target.tiers[DDR].alignment
        self.loop_vars = {op.attrs["var"] for op in module.main.ops if op.kind == "loop"}
        self.bytes = {name: tensor_bytes(type_) for name, type_ in self.types.items() if type_.address is not None}
        self.faults, self.unordered = Faults(), Faults()  # the second holds those that a barrier would mend
        self.stored: list[Stored] = []
        self.intact: list[Stored] = []  # by address
        self.contents: dict[str, list[Stored]] = {}  # what each name now stands for: several rows, if it is stacked
        self.time = self.last_barrier = -1
        for self.time, event in enumerate(replay(module, launches)):
            self._follow(event)

    @property
    def peak_live_bytes(self) -> int:
        changes: Counter[int] = Counter()
        for each in self.stored:
            changes[each.born] += each.end - each.start
            changes[each.last_read + 1] -= each.end - each.start
        return max(accumulate(changes[time] for time in sorted(changes)), default=0)

    def extent(self, name: str, sizes: Bindings) -> tuple[int, int] | None:
        """None for a value that takes no bytes of the arena."""
        if name not in self.bytes:
            return None
        start, size = evaluate((self.types[name].address, self.bytes[name]), sizes)
        return (start, start + size) if size else None

    def _follow(self, event: Event) -> None:
        match event.kind:
            case "barrier":
                self.last_barrier = self.time
            case "bind":
                held = [list(self.contents.get(source, ())) for source in event.sources]
                self.contents.update(zip(event.names, held, strict=True))
            case "stack":
                for name, source in zip(event.names, event.sources, strict=True):
                    if name in self.bytes:
                        self.contents[name] += self.contents.get(source, ())
                    else:
                        self._read(source, event._replace(kind="host"))
            case _:
                # A kernel writes while it still reads, so its results may not lie on its operands.
                made = {name: self._write(name, event) for name in event.names}
                for name in event.sources:
                    self._read(name, event)
                self.contents.update(made)

    def _write(self, name: str, event: Event) -> list[Stored]:
        if (extent := self.extent(name, event.sizes)) is None:
            return []
        new = Stored(event.op, name, *extent, self.time, self.time)
        # The rows of a stack are dense, so only the stack itself can be aligned.
        if new.start % self.alignment and not names_in(self.types[name].address) & self.loop_vars:
            message = f"puts %{name} at byte {new.start:,} of {DDR}, which is no multiple of {self.alignment}"
            self.faults.add("misaligned-address", message, new.site)
        first = bisect_right(self.intact, new.start, key=attrgetter("end"))
        stop = bisect_left(self.intact, new.end, key=attrgetter("start"))
        for old in self.intact[first:stop]:
            old.overwritten_by = new
        self.intact[first:stop] = [new]
        self.stored.append(new)
        return [new]

    def _read(self, name: str, event: Event) -> None:
        parts, extent = self.contents.get(name, []), self.extent(name, event.sizes)
        reader = Site(event.op, HOST, 0, DDR, extent)
        if extent and not _tile(parts, *extent):
            message = f"needs %{name} in {common_bytes(reader)}, which it was not all written to"
            self.faults.add("read-of-unwritten", message, reader)
        for part in parts:
            part.last_read = self.time
            if culprit := part.overwritten_by:
                until = "the program returns it" if event.kind == "return" else "{other} reads it"
                message = f"overwrites {common_bytes(culprit.site, part.site)}, where %{name} is live until {until}"
                self.faults.add("overwritten-while-live", message, culprit.site, reader._replace(bytes=part.site.bytes))
            if event.kind == "host" and part.born > self.last_barrier:
                message = f"reads %{name} with no barrier since {{other}}, which may still be writing it"
                self.unordered.add("result-read-before-barrier", message, reader, part.site)


def _tile(parts: list[Stored], start: int, end: int) -> bool:
    """Whether the parts, in their order, fill exactly this range."""
    return [start, *(part.end for part in parts)] == [*(part.start for part in parts), end]
