"""Holds each tiled kernel to its earlier form, at the sizes where its own expressions change case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from tilegate.checks.proofs.cases import Case, value_cases
from tilegate.checks.proofs.effects import effects_of
from tilegate.checks.proofs.prover import Prover
from tilegate.checks.proofs.sampling import Sample, Sampler, work_of
from tilegate.checks.proofs.sites import Site, sites_of
from tilegate.checks.proofs.trials import Trials, weights_of
from tilegate.ir import Module
from tilegate.simulator.functional.semantic_hash import semantic_hash


@dataclass(frozen=True)
class KernelRun:
    """One run that is worth making."""

    site: Site
    before: Site | None  # the same call in the earlier module, if that has one which takes and gives the same
    sample: Sample


def counterpart(site: Site, earlier: dict[tuple[str, ...], Site], trials: Trials) -> Site | None:
    """Find the same call in an earlier module's sites, by their keys."""

    def ends(each: Site) -> object:
        kernel = each.kernel
        types = [*(param.type for param in kernel.body.params), *(kernel.types[name] for name in kernel.body.yields)]
        return each.path, weights_of(each, trials.transitions).keys(), [(type_.dtype, type_.shape) for type_ in types]

    before = earlier.get(site.key)
    return before if before is not None and ends(before) == ends(site) else None


def kernel_runs(prover: Prover, earlier: Module | None) -> list[KernelRun]:
    """List the runs that take the cases of each kernel which differs from its earlier form, the cheapest first."""
    context, sampler = prover.context, Sampler(prover.domain)
    runs = []
    for site, before in _changed(prover, earlier):
        cases: Sequence[Case] = context.analyse(value_cases, site.kernel, context)
        if before is not None and before.module.has("tiled"):  # a pass may have lost a case altogether
            cases = list(dict.fromkeys([*cases, *context.analyse(value_cases, before.kernel, context)]))
        work = partial(work_of, context.analyse(effects_of, site.kernel))
        runs += [
            KernelRun(site, before, each) for each in sampler.samples(cases, site.path, prover.needs_at(site), work)
        ]
    return sorted(runs, key=lambda run: run.sample.work)


def _changed(prover: Prover, earlier: Module | None) -> Iterator[tuple[Site, Site | None]]:
    """Yield the first call of each kernel, with its counterpart, unless the two plainly compute the same."""
    sites = {site.key: site for site in sites_of(earlier)} if earlier else {}
    seen = set()
    for site in sites_of(prover.module):
        before = counterpart(site, sites, prover.trials)
        if (key := (site.kernel, site.path, before and before.kernel)) not in seen:
            seen.add(key)
            if not (
                before and before.module.has("tiled") and semantic_hash(before.kernel) == semantic_hash(site.kernel)
            ):
                yield site, before
