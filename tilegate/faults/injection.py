"""Injects faults after passes.

A fault is a function that is offered one op after another, and damages the first that suits it.
"""

import inspect
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Op, Region, Type, Value
from tilegate.ir.rewrite import Names, map_regions, prune, with_body, with_ops
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


@dataclass(frozen=True)
class Site:
    """An op that a fault is offered, with all that surrounds it."""

    op: Op
    region: Region
    function: Function
    module: Module
    target: Target
    random: random.Random

    @property
    def types(self) -> dict[str, Type]:
        return self.function.types

    @property
    def earlier(self) -> Sequence[Op]:
        return self.region.ops[: self.region.ops.index(self.op)]

    @property
    def later(self) -> Sequence[Op]:
        return self.region.ops[self.region.ops.index(self.op) + 1 :]

    def fresh(self, stem: str, type_: Type) -> Value:
        return Value(Names(self.types).fresh(stem), type_)

    def retyped(self, **changes: Any) -> Op:
        """Copy the op, with these fields of its result's type changed."""
        return replace(self.op, results=(Value(self.op.result.name, replace(self.op.result.type, **changes)),))

    def with_region(self, ops: Sequence[Op], yields: Sequence[str] | None = None) -> Function:
        """Copy the function, with these ops in place of all those in the site's region."""

        def visit(region: Region) -> Region:
            if region is self.region:
                return with_ops(region, ops, yields)
            return with_ops(region, [map_regions(op, visit) for op in region.ops])

        return with_body(self.function, visit(self.function.body))


# What takes the op's place, or its function's, or the module's. None if the fault does not suit this op.
Damage = Op | list[Op] | Function | Module | None


@dataclass(frozen=True)
class Fault:
    """A named mistake, and the passes after which it can be injected."""

    name: str
    doc: str
    passes: tuple[str, ...]
    damage: Callable[[Site], Damage]


FAULTS: dict[str, Fault] = {}


def fault(*passes: str) -> Callable[[Callable[[Site], Damage]], Fault]:
    """Register a function as a fault that can follow these passes. Its docstring is its entry in the manual."""

    def register(damage: Callable[[Site], Damage]) -> Fault:
        name = damage.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, inspect.getdoc(damage) or "", passes, damage)
        return FAULTS[name]

    return register


def parse_injection(text: str) -> tuple[Fault, str]:
    """Read `NAME@PASS` as a fault and a pass's name. Raises `Rejected` if there is no such pair."""
    name, _, after = text.partition("@")
    if name not in FAULTS:
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, FAULTS, 1))
        raise Rejected(f"There is no fault {name!r}; `tilegate faults` lists them.{near}")
    if after not in FAULTS[name].passes:
        passes = ", ".join(FAULTS[name].passes)
        raise Rejected(f"There is no site for {name} after {after!r}. Write {name}@PASS, with one of: {passes}.")
    return FAULTS[name], after


class Injected(Pass):
    """A pass with a fault in it. To everything else it is that pass."""

    def __init__(self, inner: Pass, fault: Fault, seed: int) -> None:
        self.inner, self.fault, self.seed = inner, fault, seed
        self.name = inner.name
        self.level = inner.level
        self.requires = inner.requires
        self.provides = inner.provides
        self.exact, self.repairs = inner.exact, inner.repairs
        self.foreign, self.precision, self.replaces = inner.foreign, inner.precision, inner.replaces

    def suits(self, target: Target) -> bool:
        return self.inner.suits(target)

    def run(self, module: Module, context: Context) -> Module:
        module = context.apply(self.inner, module)
        draw = random.Random(f"{self.seed} {self.fault.name} {self.name}")
        sites = [
            site for function in module.functions.values() for site in _sites(function, module, context.target, draw)
        ]
        draw.shuffle(sites)
        for site in sites:
            if (damage := self.fault.damage(site)) is not None:
                return _applied(damage, site)
        raise Rejected(f"There is no site for the fault {self.fault.name} after {self.name} in this graph.")


def _sites(function: Function, module: Module, target: Target, draw: random.Random) -> list[Site]:
    """List a function's live ops as sites. Damage to a dead one would be no fault."""
    regions = [function.body, *(region for op in function.ops for region in op.regions)]
    live = {value.name for op in prune(function.body).walk() for value in op.results}
    return [
        Site(op, region, function, module, target, draw)
        for region in regions
        for op in region.ops
        if function.primitive or not op.results or any(value.name in live for value in op.results)
    ]


def _applied(damage: Op | list[Op] | Function | Module, site: Site) -> Module:
    if isinstance(damage, Op | list):
        damage = site.with_region([*site.earlier, *(damage if isinstance(damage, list) else [damage]), *site.later])
    if isinstance(damage, Function):
        damage = replace(site.module, functions={**site.module.functions, damage.name: damage})
    return damage
