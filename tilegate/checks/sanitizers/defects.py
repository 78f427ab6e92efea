"""What the sanitizers find, and how that becomes the findings of a report."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilegate.checks.registry import Rule, node_names
from tilegate.ir import Module, Op
from tilegate.ir.rewrite import fill_slots
from tilegate.report.model import Access, Finding
from tilegate.simulator.stream.decoding import Span
from tilegate.simulator.stream.unrolling import Stream

HOST = "host"  # stands for the pipe of an op in the entry function

RACES = {(True, False): "read-after-write", (False, True): "write-after-read", (True, True): "write-after-write"}


class Location(NamedTuple):
    """One instruction's part in a defect."""

    op: Op
    pipe: str
    core: int
    tier: str | None = None
    bytes: tuple[int, int] | None = None
    call: Op | None = None  # of its kernel; left out by an analysis that serves every call


class Defect(NamedTuple):
    """A breach of a sanitizer's rule, with the instructions that take part in it."""

    rule: Rule
    message: str  # reads on from the first location's label, and `{other}` stands for the second's
    locations: tuple[Location, ...]


@dataclass
class Defects:
    """The first defect for each rule and pair of ops, however many trips repeat it."""

    found: dict[tuple[object, ...], Defect] = field(default_factory=dict)

    def add(self, rule: Rule, message: str, *locations: Location) -> None:
        self.found.setdefault(
            (rule.name, frozenset(location.op for location in locations)), Defect(rule, message, locations)
        )

    def include(self, other: "Defects", call: Op | None = None) -> None:
        """Add another's defects. With `call`, they are a kernel's, as seen from that call."""
        for rule, message, locations in other.found.values():
            self.add(rule, message, *(location._replace(call=call) for location in locations))

    def has(self, rule: Rule, *ops: Op) -> bool:
        return (rule.name, frozenset(ops)) in self.found

    def findings(self, module: Module) -> list[Finding]:
        return [_finding(module, defect) for defect in self.found.values()]


def _finding(module: Module, defect: Defect) -> Finding:
    accesses = [_access(module, location) for location in defect.locations]
    first, other = accesses[0], accesses[-1]
    elsewhere = "" if other.function == first.function else f" in @{other.function}"
    message = defect.message.replace("{other}", other.op + elsewhere)
    function = module.functions[first.function]
    return defect.rule.at(module, function, defect.locations[0].op, message, origin=first.origin, accesses=accesses)


def _access(module: Module, location: Location) -> Access:
    function = module.functions[str(location.call.callee)] if location.call else module.main
    origin = fill_slots(location.op.origin, location.call.origin) if location.call else location.op.origin
    return Access(
        op=function.label(location.op),
        function=function.name,
        pipe=location.pipe,
        core=location.core,
        tier=location.tier,
        bytes=location.bytes,
        origin=node_names(origin),
    )


def location_at(stream: Stream, position: int, span: Span | None = None) -> Location:
    """Locate the instruction at this position of a stream, and the bytes of `span` if one is given."""
    instruction = stream.instructions[position]
    location = Location(instruction.op, stream.pipes[instruction.pipe], stream.cores[0])
    return location._replace(tier=span.tier, bytes=(span.start, span.end)) if span else location


def verb(writes: bool) -> str:
    """Name an access, for a message."""
    return "writes" if writes else "reads"


def common_bytes(*locations: Location) -> str:
    """Describe the range that all the locations share."""
    starts, ends = zip(*(location.bytes for location in locations if location.bytes), strict=True)
    return f"bytes {max(starts):,} to {min(ends):,} of {locations[0].tier}"
