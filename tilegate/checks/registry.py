"""Rules: small named functions that yield faults. A rule's docstring is its entry in the manual."""

from __future__ import annotations

import inspect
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


@dataclass(frozen=True)
class Rule:
    name: str
    code: str
    doc: str  # what it means, then how to mend it
    severity: Severity = "error"
    check: Check | None = None  # None for a rule that a run, or the pipeline itself, reports
    # Rules of one layer rely on all lower layers holding, so they run only when those do.
    layer: int = 0
    on: str = "function"  # or only "kernel", "graph" or "entry"; or once for the whole "module"
    since: str | None = None  # it applies to modules with this property
    until: str | None = None  # and without this one
    after: str | None = None  # or only right after this pass
    repairable: bool = False  # `resolve-globals` or `normalize` mends what it finds

    def finding(self, message: str, **details: Any) -> Finding:
        return Finding(rule=self.name, code=self.code, severity=self.severity, message=message, **details)

    def at(self, module: Module, function: Function, op: Op | None, message: str, **details: Any) -> Finding:
        """A finding on an op. Unless an `origin` is given, it is the op's, as seen from the function's first call."""
        if op is None:
            return self.finding(f"@{function.name} {message}", function=function.name, **details)
        label, origin = function.label(op), details.pop("origin", None)
        nodes = node_names(origin_of(module, function, op) if origin is None else origin)
        text = f"{label} in @{function.name} {message}"
        return self.finding(text, function=function.name, op=label, origin=nodes, **details)


RULES: dict[str, Rule] = {}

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
