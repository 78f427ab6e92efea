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


class Site(NamedTuple):
    """One instruction's part in a fault."""

    op: Op
    pipe: str
    core: int
    tier: str | None = None
    bytes: tuple[int, int] | None = None
    call: Op | None = None  # of its kernel; left out by an analysis that serves every call


class Fault(NamedTuple):
    rule: Rule
    message: str  # reads on from the first site's label, and `{other}` stands for the second's
    sites: tuple[Site, ...]


@dataclass
class Faults:
    """The first fault for each rule and pair of ops, however many trips repeat it."""

    found: dict[tuple[object, ...], Fault] = field(default_factory=dict)

    def add(self, rule: Rule, message: str, *sites: Site) -> None:
        self.found.setdefault((rule.name, frozenset(site.op for site in sites)), Fault(rule, message, sites))

    def include(self, other: "Faults", call: Op | None = None) -> None:
        """With `call`, they are a kernel's faults, as seen from that call."""
        for rule, message, sites in other.found.values():
            self.add(rule, message, *(site._replace(call=call) for site in sites))

    def has(self, rule: Rule, *ops: Op) -> bool:
        return (rule.name, frozenset(ops)) in self.found

    def findings(self, module: Module) -> list[Finding]:
        return [_finding(module, fault) for fault in self.found.values()]


def _finding(module: Module, fault: Fault) -> Finding:
    accesses = [_access(module, site) for site in fault.sites]
    first, other = accesses[0], accesses[-1]
    elsewhere = "" if other.function == first.function else f" in @{other.function}"
    message = fault.message.replace("{other}", other.op + elsewhere)
    function = module.functions[first.function]
    return fault.rule.at(module, function, fault.sites[0].op, message, origin=first.origin, accesses=accesses)


def _access(module: Module, site: Site) -> Access:
    function = module.functions[str(site.call.callee)] if site.call else module.main
    origin = fill_slots(site.op.origin, site.call.origin) if site.call else site.op.origin
    return Access(
        op=function.label(site.op),
        function=function.name,
        pipe=site.pipe,
        core=site.core,
        tier=site.tier,
        bytes=site.bytes,
        origin=node_names(origin),
    )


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
