"""What the sanitizers find. `tilegate.checks.sanitizers` has each rule's meaning, and makes findings of these."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilegate.ir import Op
from tilegate.simulator.stream.decoding import Span
from tilegate.simulator.stream.unrolling import Stream

HOST = "host"  # stands for the pipe of an op in the entry function

RACES = {(True, False): "read-after-write", (False, True): "write-after-read", (True, True): "write-after-write"}


class Site(NamedTuple):
    """One instruction's part in a fault."""

    op: Op
    pipe: str
    core: int
    tier: str | None = None
    bytes: tuple[int, int] | None = None
    call: Op | None = None  # of its kernel; left out by an analysis that serves every call


class Fault(NamedTuple):
    rule: str
    message: str  # reads on from the first site's label, and `{other}` stands for the second's
    sites: tuple[Site, ...]


@dataclass
class Faults:
    """The first fault for each rule and pair of ops, however many trips repeat it."""

    found: dict[tuple[object, ...], Fault] = field(default_factory=dict)

    def add(self, rule: str, message: str, *sites: Site) -> None:
        self.found.setdefault((rule, frozenset(site.op for site in sites)), Fault(rule, message, sites))

    def include(self, other: "Faults", call: Op | None = None) -> None:
        """With `call`, they are a kernel's faults, as seen from that call."""
        for rule, message, sites in other.found.values():
            self.add(rule, message, *(site._replace(call=call) for site in sites))

    def has(self, rule: str, *ops: Op) -> bool:
        return (rule, frozenset(ops)) in self.found


def site_at(stream: Stream, position: int, span: Span | None = None) -> Site:
    instruction = stream.instructions[position]
    site = Site(instruction.op, stream.pipes[instruction.pipe], stream.cores[0])
    return site._replace(tier=span.tier, bytes=(span.start, span.end)) if span else site


def verb(writes: bool) -> str:
    return "writes" if writes else "reads"


def common_bytes(*sites: Site) -> str:
    """The range that all the sites touch, in words."""
    starts, ends = zip(*(site.bytes for site in sites if site.bytes), strict=True)
    return f"bytes {max(starts):,} to {min(ends):,} of {sites[0].tier}"
