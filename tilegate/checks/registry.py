"""Rules: small named functions that yield faults. A rule's docstring is its entry in the manual."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tilegate.ir import Function, Module, Op, Type
from tilegate.ir.rewrite import fill_slots
from tilegate.pipeline import Context, use_def
from tilegate.pipeline.analyses import UseDef
from tilegate.report.model import Finding, Severity
from tilegate.targets import Target


class Place(NamedTuple):
    """Where a finding points, in the terms of its snapshot's text."""

    function: str | None = None
    op: str | None = None
    origin: Sequence[str] = ()


class Violation(NamedTuple):
    op: Op | None
    message: str  # reads on from the op's label: "view#4 has no consumer"


@dataclass
class Subject:
    """One function under check, with what surrounds it."""

    function: Function
    module: Module
    context: Context

    @property
    def target(self) -> Target:
        return self.context.target

    @property
    def types(self) -> dict[str, Type]:
        return self.function.types

    @cached_property
    def uses(self) -> UseDef:
        return self.context.analyse(use_def, self.function)

    def ops(self, *kinds: str) -> list[Op]:
        return [op for op in self.function.ops if op.kind in kinds]


Check = Callable[[Subject], Iterable[Violation]]
AnyCheck = Callable[..., Iterable[tuple[Any, str]]]  # on a subject of any form


@dataclass(frozen=True)
class Rule:
    name: str
    code: str
    doc: str  # what it means, then how to mend it
    severity: Severity = "error"
    check: AnyCheck | None = None  # None for a rule that a run, or the pipeline itself, reports
    # Rules of one layer rely on all lower layers holding, so they run only when those do.
    layer: int = 0
    on: str = "function"  # or only "kernel", "graph" or "entry"; or once for the whole "module"
    since: str | None = None  # it applies to modules with this property
    until: str | None = None  # and without this one
    after: str | None = None  # or only right after this pass
    repairable: bool = False  # `resolve-globals` or `normalize` mends what it finds

    def is_due(self, has: Callable[[str], bool], after: str | None = None) -> bool:
        """Tell whether it applies to a graph with these properties, right after this pass."""
        begun, ended = self.since is None or has(self.since), self.until is not None and has(self.until)
        return begun and not ended and self.after in (None, after)

    def finding(self, message: str, **details: Any) -> Finding:
        return Finding(rule=self.name, code=self.code, severity=self.severity, message=message, **details)

    def at(self, module: Module, function: Function, op: Op | None, message: str, **details: Any) -> Finding:
        """Make a finding on an op. Unless an `origin` is given, it is the op's, from the function's first call."""
        origin = details.pop("origin", None)
        if op is None:
            return self.in_place(Place(function.name), message, **details)
        nodes = node_names(origin_of(module, function, op) if origin is None else origin)
        return self.in_place(Place(function.name, function.label(op), nodes), message, **details)

    def in_place(self, place: Place, message: str, **details: Any) -> Finding:
        """Make a finding whose message reads on from the name of the place."""
        function = place.function and f"@{place.function}"
        subject = " in ".join(filter(None, [place.op, function])) or "The graph"
        where = {"function": place.function, "op": place.op, "origin": list(place.origin)}
        return self.finding(f"{subject} {message}", **where, **details)


RULES: dict[str, Rule] = {}
READINGS: defaultdict[str, list[Rule]] = defaultdict(list)  # by form

STRUCTURE, TYPES, CONDITIONS, CONSEQUENCES = range(4)


def rule(name: str, code: str, layer: int = CONDITIONS, **where: Any) -> Callable[[Check], Rule]:
    def register(check: Check) -> Rule:
        RULES[name] = Rule(name, code, inspect.getdoc(check) or "", check=check, layer=layer, **where)
        return RULES[name]

    return register


def reported(name: str, code: str, doc: str, severity: Severity = "error") -> Rule:
    """Declare a rule that is found by running a program, not by reading it."""
    RULES[name] = Rule(name, code, inspect.cleandoc(doc), severity)
    return RULES[name]


def reading_of(name: str, form: str, layer: int = CONDITIONS, **where: Any) -> Callable[[AnyCheck], AnyCheck]:
    """Declare how one of our rules reads on the snapshots of another form, which reports under the same name."""

    def register(check: AnyCheck) -> AnyCheck:
        READINGS[form].append(Rule(name, RULES[name].code, RULES[name].doc, check=check, layer=layer, **where))
        return check

    return register


def apply_in_layers(rules: Sequence[Rule], apply: Callable[[Rule], list[Finding]]) -> list[Finding]:
    """Return what the rules find, up to the lowest layer that finds an error.

    A rule may stumble over a fault that another of its layer reports. If none does, its exception is our own bug.
    """
    found: list[Finding] = []
    for layer in sorted({rule.layer for rule in rules}):
        stumble = None
        for rule in (rule for rule in rules if rule.layer == layer):
            try:
                found += apply(rule)
            except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as problem:
                stumble = stumble or problem
        if errors(found):
            break
        if stumble is not None:
            raise stumble
    return found


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def node_names(origin: Sequence[str | int]) -> list[str]:
    return [name for name in origin if isinstance(name, str)]


def origin_of(module: Module, function: Function, op: Op) -> tuple[str | int, ...]:
    origin, seen = op.origin, set()
    while function.name not in seen and any(isinstance(item, int) for item in origin):
        seen.add(function.name)
        calls = ((f, each) for f in module.functions.values() for each in f.ops if each.callee == function.name)
        if (found := next(calls, None)) is not None:
            function, origin = found[0], fill_slots(origin, found[1].origin)
    return origin
