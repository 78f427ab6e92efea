"""Makes the claims of a tiled module, and settles each for all the sizes that the module accepts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial

from tilegate.cache import Kind
from tilegate.checks.proofs.accesses import access_claims
from tilegate.checks.proofs.arena import ArenaClaims
from tilegate.checks.proofs.barriers import BarrierClaims, Running
from tilegate.checks.proofs.cases import schedule_cases
from tilegate.checks.proofs.claims import Claim, Formula, Topic, all_of, no_more
from tilegate.checks.proofs.cores import core_claims
from tilegate.checks.proofs.domain import Domain
from tilegate.checks.proofs.effects import Effect, effects_of
from tilegate.checks.proofs.flags import prove_flags
from tilegate.checks.proofs.sampling import Sampler, work_of
from tilegate.checks.proofs.sites import Path, Site, sites_of
from tilegate.checks.proofs.solver import Answer
from tilegate.checks.proofs.stores import store_claims
from tilegate.checks.proofs.trials import TooLarge, Trials
from tilegate.checks.registry import RULES
from tilegate.ir import Function, Module, Op, Size
from tilegate.ir.dims import ranges_of
from tilegate.ir.sizes import Bindings, bounds, evaluate, names_in, product
from tilegate.ops.attributes import Loop, cores_of
from tilegate.ops.domains import needs_of, needs_of_every_run
from tilegate.ops.layout import tensor_bytes
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.report import Finding
from tilegate.report.model import Proofs

Simulation = Callable[[Bindings], list[Finding]]  # raises `TooLarge`


@dataclass(frozen=True)
class Counterexample:
    topic: Topic
    sizes: Bindings
    finding: Finding
    is_certain: bool  # if not, it stands where only some values lead, and these sizes may never do so


class Prover:
    """`untiled` is the module's last form before tiling, if that is known."""

    def __init__(self, module: Module, trials: Trials, untiled: Module | None = None) -> None:
        self.module, self.trials, self.context = module, trials, trials.transitions.context
        self.domain = Domain(module, needs_of_every_run(untiled) if untiled else ())
        self.untiled = {site.key: site for site in sites_of(untiled)} if untiled else {}
        self.claims: defaultdict[str, Proofs] = defaultdict(Proofs)  # but for those with a counterexample

    def counterexamples(self) -> Iterator[Counterexample]:
        """Settle the claims one by one, and count in `claims` those that are proved or unknown."""
        module, target = self.module, self.context.target
        sites = {(site.kernel, site.path, self._is_certain(site)): site for site in reversed(sites_of(module))}
        for site in reversed(sites.values()):
            yield from self._of_kernel(site)
        if module.has("allocated"):
            for claim, op, path in ArenaClaims(module, target):
                is_certain = self._is_certain(Site(module, module.main, op, path))
                yield from self._settle(claim, module.main, path.facts, None, is_certain)
        if module.has("synchronized"):
            for claim, old, new in BarrierClaims(module, target):
                is_certain = all(self._is_certain(Site(module, module.main, e.call, e.path)) for e in (old, new))
                yield from self._settle(claim, module.main, new.path.facts, partial(self._meet, old, new), is_certain)

    def needs_at(self, site: Site) -> Formula:
        """Say what the untiled kernel needs, where its call is not made on every run."""
        earlier = self.untiled.get(site.key)
        return all_of(needs_of(earlier.kernel)) if earlier and site.path != Path() else ()

    def fits_in_ddr(self, sizes: Bindings) -> bool:
        target = self.context.target
        capacity = target.tiers[target.off_chip].capacity
        return all(evaluate(size, sizes) <= capacity for size in self._tensor_bytes if names_in(size) <= sizes.keys())

    @cached_property
    def _tensor_bytes(self) -> list[Size]:
        return list(dict.fromkeys(map(tensor_bytes, dict.fromkeys(self.module.main.types.values()))))

    def _is_certain(self, site: Site) -> bool:
        """A call that the untiled graph had must be right wherever that was. A new one may be meant for some sizes."""
        earlier = self.untiled.get(site.key)
        return not site.path.depends_on_values or (earlier is not None and earlier.path == site.path)

    def _of_kernel(self, site: Site) -> Iterator[Counterexample]:
        """Settle a kernel's claims, unless all of them are known to hold for these sizes."""
        module, facts = self.module, (*site.path.facts, *self.needs_at(site))
        entry = self.context.cache.entry(
            Kind.PROOFS, lambda: (site.kernel.digest, module.has("synchronized"), facts, self.domain.digest)
        )
        if entry.value is not None:
            for topic, count in entry.value:
                self.claims[Topic(topic)].proved += count
            return
        before, is_sound = {topic: each.model_copy() for topic, each in self.claims.items()}, True
        for counterexample in self._of_each_claim(site, facts):
            is_sound = False
            yield counterexample
        changes = [(str(topic), now, before.get(topic, Proofs())) for topic, now in self.claims.items()]
        if is_sound and all(now.unknown == then.unknown for _, now, then in changes):
            entry.keep(tuple((topic, now.proved - then.proved) for topic, now, then in changes if now != then))

    def _of_each_claim(self, site: Site, facts: Formula) -> Iterator[Counterexample]:
        is_certain = self._is_certain(site)
        for claim in self.context.analyse(_kernel_claims, site.kernel, self.context):
            simulate = self._unroll if claim.topic is Topic.CORES else self.trials.faults
            yield from self._settle(claim, site.kernel, facts, partial(simulate, site), is_certain)
        if self.module.has("synchronized"):
            yield from self._of_flags(site, facts, is_certain)

    def _settle(
        self, claim: Claim, function: Function, facts: Formula, simulate: Simulation | None, is_certain: bool
    ) -> Iterator[Counterexample]:
        for narrowing in ((), *claim.narrowings):
            found = self.domain.smallest((*facts, *claim.breach, *narrowing))
            if found is Answer.NO_SIZES and not narrowing:
                self.claims[claim.topic].proved += 1
                return
            if not isinstance(found, Answer) and (finding := self._refutation(claim, function, found, simulate)):
                yield Counterexample(claim.topic, found, finding, is_certain)
                return
        self.claims[claim.topic].unknown += 1

    def _refutation(
        self, claim: Claim, function: Function, sizes: Bindings, simulate: Simulation | None
    ) -> Finding | None:
        """Make the finding, unless the sizes are more than the target's DDR holds, or a run at them shows no fault."""
        if not self.fits_in_ddr(sizes):
            return None
        shown = None
        with suppress(TooLarge):
            shown = simulate(sizes) if simulate else None
        if shown == []:
            return None
        if breach := claim.describe(sizes):
            return RULES[breach.rule].at(self.module, function, breach.op, breach.message)
        return shown[0] if shown else None

    def _unroll(self, site: Site, sizes: Bindings) -> list[Finding]:
        return self.trials.races(self.module, [(site.call, sizes)])

    def _meet(self, old: Running, new: Running, sizes: Bindings) -> list[Finding]:
        return self.trials.races(self.module, [old.launch(sizes), new.launch(sizes)])

    def _of_flags(self, site: Site, facts: Formula, is_certain: bool) -> Iterator[Counterexample]:
        """Try for any trips that intervals allow, then without the zeros that no sizes give, and then by unrolling."""
        kernel, target = site.kernel, self.context.target
        roughly, closely = (cache(partial(self._trip_range, kernel, each)) for each in (None, facts))
        attempts = (roughly, True), (closely, True), (closely, False)
        if any(prove_flags(kernel, target, *attempt) for attempt in attempts):
            self.claims[Topic.FLAGS].proved += 1
            return

        def shows(sizes: Bindings) -> bool:
            with suppress(TooLarge):
                return self.fits_in_ddr(sizes) and bool(self._unroll(site, sizes))
            return False

        cases = self.context.analyse(schedule_cases, kernel, self.context)
        work = partial(work_of, self.context.analyse(effects_of, kernel), of_values=False)
        samples = [each.sizes for each in Sampler(self.domain).samples(cases, site.path, facts, work) if each.sizes]
        samples.sort(key=lambda sizes: not all(sizes[name] for name in self.domain.dims))
        if (found := next(filter(shows, samples), None)) is None:
            self.claims[Topic.FLAGS].unknown += 1
        else:
            sizes = self.domain.lowered(found, shows)
            yield Counterexample(Topic.FLAGS, sizes, self._unroll(site, sizes)[0], is_certain)

    def _trip_range(self, kernel: Function, facts: Formula | None, op: Op) -> tuple[int, float]:
        """Bound the trips that a core takes of a loop. With `facts`, the solver is asked whether they can be none."""
        loop, effect = Loop(op), next(each for each in self.context.analyse(effects_of, kernel) if each.op is op)
        ranges = {name: each.interval for name, each in ranges_of(self.module).items()}
        counts = [bounds(trips, ranges) for trips in loop.trips]
        fewest, most = math.prod(max(0, low) for low, _ in counts), bounds(product(loop.trips), ranges)[1]
        if not fewest and facts is not None:
            takes_none = tuple(no_more(trips, 0) for trips in loop.trips)
            around = Effect(op, effect.nests[:-1]).domain
            fewest = int(self.domain.smallest((*facts, *around, takes_none)) is Answer.NO_SIZES)
        if not loop.spread:
            return int(fewest), most
        is_alone = sum(Loop(each).spread for each in kernel.body.ops) == 1  # then a core with no trip is not started
        cores = cores_of(kernel)
        return int(max(fewest // cores, min(fewest, is_alone))), most if math.isinf(most) else -(-most // cores)


@analysis("claims")
def _kernel_claims(kernel: Function, context: Context) -> list[Claim]:
    effects = context.analyse(effects_of, kernel)
    return [
        *access_claims(kernel, effects, context.target),
        *store_claims(kernel, effects),
        *core_claims(kernel, effects),
    ]
