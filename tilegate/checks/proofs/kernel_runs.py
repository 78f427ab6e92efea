"""Plans the runs that hold each tiled kernel to its earlier form, at the sizes where its expressions change case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tilegate.checks.proofs.cases import Case, value_cases
from tilegate.checks.proofs.effects import effects_of
from tilegate.checks.proofs.prover import Prover
from tilegate.checks.proofs.sampling import Sample, Sampler, work_of
from tilegate.checks.proofs.sites import Site, sites_of
from tilegate.checks.proofs.trials import Trials, weights_of
from tilegate.checks.recorder import Row
from tilegate.ir import Module
from tilegate.ir.sizes import Bindings
from tilegate.report import Finding
from tilegate.simulator.functional.semantic_hash import semantic_hash


@dataclass(frozen=True)
class Change:
    """What some passes did to one call."""

    before: Site | None  # None if the earlier module has no such call that takes and gives the same
    after: Site
    rows: Sequence[Row]

    def faults(self, trials: Trials, sizes: Bindings) -> list[Finding] | None:
        """Run it. None if its earlier form has no answer. Raises `TooLarge`."""
        if self.before is None:
            return trials.faults(self.after, sizes)
        return trials.differences(self.before, self.after, self.rows, sizes)

    def steps(self, trials: Trials) -> Iterator["Change"]:
        """Split it at each checked row that has the call."""
        before, first = self.before, 0
        for end, row in enumerate(self.rows, 1):
            module = row.left.module
            if module is not None and module.has("tiled") and row.is_verified:
                site = counterpart(self.after, {each.key: each for each in sites_of(module)}, trials)
                if site is not None:
                    yield Change(before, site, self.rows[first:end])
                    before, first = site, end


def counterpart(site: Site, earlier: dict[tuple[str, ...], Site], trials: Trials) -> Site | None:
    """Find the same call in an earlier module's sites, by their keys."""

    def ends(each: Site) -> object:
        kernel = each.kernel
        types = [*(param.type for param in kernel.body.params), *(kernel.types[name] for name in kernel.body.yields)]
        return each.path, weights_of(each, trials.transitions).keys(), [(type_.dtype, type_.shape) for type_ in types]

    before = earlier.get(site.key)
    return before if before is not None and ends(before) == ends(site) else None


def kernel_runs(prover: Prover, earlier: Module | None, rows: Sequence[Row]) -> list[tuple[Change, Sample]]:
    """List the runs that take the cases of each kernel which these rows have changed, the cheapest first."""
    context, sampler = prover.context, Sampler(prover.domain)
    runs = []
    for site, before in _changed(prover, earlier):
        cases: Sequence[Case] = context.analyse(value_cases, site.kernel, context)
        if before is not None and before.module.has("tiled"):  # a pass may have lost a case altogether
            cases = list(dict.fromkeys([*cases, *context.analyse(value_cases, before.kernel, context)]))
        work = partial(work_of, context.analyse(effects_of, site.kernel))
        samples = sampler.samples(cases, site.path, prover.needs_at(site), work)
        runs += [(Change(before, site, rows), sample) for sample in samples]
    return sorted(runs, key=lambda run: run[1].work)


def _changed(prover: Prover, earlier: Module | None) -> Iterator[tuple[Site, Site | None]]:
    """Yield the first call of each kernel, with its counterpart, unless the two plainly compute the same."""
    sites = {site.key: site for site in sites_of(earlier)} if earlier else {}
    seen = set()
    for site in sites_of(prover.module):
        before = counterpart(site, sites, prover.trials)
        key = site.kernel, site.path, before and before.kernel
        if key not in seen and not (before and _compute_the_same(before, site)):
            yield site, before
        seen.add(key)


def _compute_the_same(before: Site, after: Site) -> bool:
    return before.module.has("tiled") and semantic_hash(before.kernel) == semantic_hash(after.kernel)
