"""Holds a pass to the sizes that the module accepted before it: no fewer, and no more."""

from collections.abc import Iterator

from tilegate.checks.interface import INTERFACE_KEPT
from tilegate.checks.proofs.claims import below, from_sizes
from tilegate.checks.proofs.domain import Domain
from tilegate.checks.proofs.solver import Answer
from tilegate.ir import Module
from tilegate.ir.dims import slacks_of
from tilegate.ops.domains import needs_of_every_run
from tilegate.report import Finding


def changes_of_guards(before: Module, after: Module) -> Iterator[Finding]:
    """Sizes at which the untiled graph has no answer may be refused from any pass on."""
    if before.guards == after.guards or {dim.name for dim in before.dims} != {dim.name for dim in after.dims}:
        return
    needs = [] if before.has("tiled") else needs_of_every_run(before)
    yield from _not_implied(Domain(before, needs), after, "It no longer takes sizes that it took, since it needs")
    yield from _not_implied(Domain(after), before, "It takes sizes that it refused, since it no longer needs")


def _not_implied(domain: Domain, module: Module, words: str) -> Iterator[Finding]:
    for guard in (guard for guard in module.guards if guard not in domain.module.guards):
        sizes = domain.smallest((tuple(below(slack, 0) for slack in slacks_of(guard)),))
        if not isinstance(sizes, Answer):
            finding = INTERFACE_KEPT.finding(f"{words} {guard.left} {guard.relation} {guard.right}")
            yield from_sizes(finding, domain.by_label(sizes))
