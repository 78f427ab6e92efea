"""Makes the claims of a tiled module, and settles each for all the sizes that the module accepts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tilegate.checks.proofs.accesses import access_claims
from tilegate.checks.proofs.arena import arena_claims
from tilegate.checks.proofs.claims import Claim, Formula, all_of, at_most, below
from tilegate.checks.proofs.effects import effects_of
from tilegate.checks.proofs.premises import premises_of
from tilegate.checks.proofs.solver import Answer, smallest_sizes
from tilegate.checks.proofs.stores import store_claims
from tilegate.ir import Function, Module, Region, symbol
from tilegate.ir.sizes import Bindings, arguments_of, names_in
from tilegate.ops.attributes import GraphLoop
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.report import Finding
from tilegate.report.model import Proofs
from tilegate.simulator.binding import derive, oversized
from tilegate.simulator.stream.unrolling import is_straight


@dataclass(frozen=True)
class Setting:
    """What is known where a kernel is called."""

    facts: Formula = ()
    is_certain: bool = True  # the call is made whatever the values, so sizes alone can refute its claims


@dataclass
class Prover:
    module: Module
    context: Context
    untiled: Module | None = None  # its last form before tiling, if that is known
    proofs: Proofs = field(default_factory=Proofs)
    findings: list[Finding] = field(default_factory=list)

    def run(self) -> None:
        for kernel, setting in dict.fromkeys(self._calls(self.module.main.body, Setting())):
            for claim in self.context.analyse(kernel_claims, kernel):
                self._settle(claim, setting)
        if self.module.has("allocated") and is_straight(self.module):
            for claim in arena_claims(self.module):
                self._settle(claim, Setting())
        elif self.module.has("allocated"):
            self.proofs.unknown += 1  # which tensors are live together depends on its branches and loops

    def _calls(self, region: Region, setting: Setting) -> Iterator[tuple[Function, Setting]]:
        for op in region.ops:
            if (callee := self.module.functions.get(op.callee or "")) is not None and callee.primitive:
                yield callee, setting
            inner = Setting(setting.facts, is_certain=False)
            if op.kind == "loop" and (trips := (loop := GraphLoop(op)).trips) is not None:
                facts = (*setting.facts, (below(symbol(loop.var), trips),))
                inner = Setting(facts, setting.is_certain and not loop.conditional)
            for body in op.regions:
                yield from self._calls(body, inner)

    def _settle(self, claim: Claim, setting: Setting) -> None:
        dims = tuple(dim.name for dim in self.module.dims)
        breach = (*setting.facts, *claim.breach)
        is_plain = self._is_ruled_out_by_stacking(breach)
        found = Answer.NO_SIZES if is_plain else smallest_sizes(self._accepted(breach), dims)
        if found is not Answer.NO_SIZES and self._premises:
            found = smallest_sizes(self._accepted((*self._premises, *breach)), dims)
        if found is Answer.NO_SIZES:
            self.proofs.proved += 1
        elif isinstance(found, Answer) or not setting.is_certain or not (finding := self._refutation(claim, found)):
            self.proofs.unknown += 1
        else:
            self.proofs.refuted += 1
            self.findings.append(finding)

    @cached_property
    def _premises(self) -> Formula:
        return premises_of(self.untiled) if self.untiled else ()

    def _is_ruled_out_by_stacking(self, formula: Formula) -> bool:
        """Try knowing of each derived size only that it is at least each argument of its `max`.

        An address is the greatest end of the tensors below it. With whole chains of those, the solver gets lost.
        """
        used = names_in(formula)
        derived = {name: size for name, size in self.module.derived if name in used}
        floors = ((name, floor) for name, size in derived.items() for floor in arguments_of("max", size))
        facts = [at_most(floor, symbol(name)) for name, floor in floors]
        return bool(derived) and smallest_sizes((*all_of(facts), *formula), ()) is Answer.NO_SIZES

    def _accepted(self, formula: Formula) -> Formula:
        """Add to a formula what the module asks of its dims, and the meaning of each derived size in it."""
        facts = [below(0, symbol(dim.name)) for dim in self.module.dims]
        for guard in self.module.guards:
            facts.append(at_most(guard.left, guard.right))
            facts += [at_most(guard.right, guard.left)] if guard.relation == "==" else []
        used = names_in((formula, tuple(facts)))
        for name, size in reversed(self.module.derived):
            if name in used:
                facts += [at_most(symbol(name), size), at_most(size, symbol(name))]
                used |= names_in(size)
        return *all_of(facts), *formula

    def _refutation(self, claim: Claim, found: Bindings) -> Finding | None:
        """Make the finding, unless the sizes are more than the target's DDR holds, or show no fault after all."""
        module = self.module
        dims = {dim.name: found[dim.name] for dim in module.dims}
        sizes = {**found, **derive(module, dims)}
        if oversized(module, sizes, self.context.target) or (message := claim.describe(sizes)) is None:
            return None
        smallest = ", ".join(f"{dim.label}={dims[dim.name]}" for dim in module.dims)
        return claim.rule.at(module, claim.function, claim.op, f"{message}, at {smallest}")


@analysis("claims")
def kernel_claims(kernel: Function) -> list[Claim]:
    effects = effects_of(kernel)
    return [*access_claims(kernel, effects), *store_claims(kernel, effects)]
