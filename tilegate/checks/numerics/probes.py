"""Chooses the probes: input sets that are added to take the cases which usual inputs miss."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from tilegate.checks.numerics.comparison import identical, is_numeric
from tilegate.checks.numerics.coverage import CoverageMap
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.steering import steer
from tilegate.frontends.inputs.variations import FIRST, LATER, Variation, Variations
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import Array

# A graph's work is counted in elements computed. The default budget spends about this much on probes.
WORK, FEWEST, MOST = 3_000_000, 2, 24
# Probes cost least on whole tensors, which is where most passes of other people's work.
WORK_WITH_EXTERNAL_PASSES, FEWEST_WITH_EXTERNAL_PASSES = 60_000_000, 4
STEP_WORK, KERNEL_WORK, MACS_AN_ELEMENT = 1500, 30_000, 50


def default_budget(flow: Dataflow | None, has_external_passes: bool) -> int:
    work, fewest = (WORK_WITH_EXTERNAL_PASSES, FEWEST_WITH_EXTERNAL_PASSES) if has_external_passes else (WORK, FEWEST)
    return MOST if flow is None else min(MOST, max(fewest, work // max(1, _work_of(flow))))


def _work_of(flow: Dataflow) -> int:
    total = 0
    for term in (term for term in flow.terms if is_numeric(term.value)):
        step = term.made_by
        total += (KERNEL_WORK if step.kernel else STEP_WORK) + (term.value.size if step.operands else 0)
        if step.op.kind == "matmul":
            left = step.operands[0].value
            total += term.value.size * math.prod(left.shape[left.ndim - step.op.attrs["contract"] :]) // MACS_AN_ELEMENT
    return total


def choose_probes(
    variations: Variations,
    defaults: dict[str, Array],
    coverage: CoverageMap,
    taken: Sequence[Arrays],
    admit: Callable[[Variation, bool], bool],
    budget: int,
) -> None:
    """Offer candidates to `admit` until the budget is spent. Its second argument asks that a new case be taken."""
    taken, count = list(taken), 0
    for variation, is_steered in islice(_candidates(variations, defaults, coverage, budget), 4 * budget):
        if not any(_are_alike(variation.inputs, other) for other in taken) and admit(variation, is_steered):
            taken.append(variation.inputs)
            if (count := count + 1) == budget:
                return


def _candidates(
    variations: Variations, defaults: dict[str, Array], coverage: CoverageMap, budget: int
) -> Iterator[tuple[Variation, bool]]:
    """Some faults show only at a scale or a size, and take no new case. So most candidates are tried regardless."""
    first = map(variations.by_recipe, FIRST)
    usual = chain(
        variations.other_switches(),
        variations.other_sizes(),
        islice(first, 1),
        variations.other_defaults(defaults),
        first,
    )
    yield from ((each, False) for each in chain(usual, variations.sizes_of_one()))
    yield from ((each, True) for each in islice(_steered(variations, coverage), budget // 2))
    yield from ((each, False) for each in chain(variations.longer(), map(variations.by_recipe, LATER)))
    yield from ((each, True) for each in _steered(variations, coverage))
    yield from ((each, False) for each in chain(variations.each_size(1), variations.empty_if_guarded()))


def _steered(variations: Variations, coverage: CoverageMap) -> Iterator[Variation]:
    for size in (1, 0, 2):
        candidates = variations.each_size(size)
        while coverage.lacks_a_branch() and (variation := next(candidates, None)) is not None:
            yield variation
    for site in list(coverage.sites.values()):
        for case in list(site.unreached):
            if case in site.unreached and (inputs := steer(site, case)) is not None:
                node = next(iter(site.step.origin), site.step.function.label(site.step.op))
                yield Variation(f"values aimed at the {site.step.op.kind} of {node}: {case}", inputs)


def _are_alike(one: Arrays, other: Arrays) -> bool:
    return one.keys() == other.keys() and all(identical(value, other[name]) for name, value in one.items())
