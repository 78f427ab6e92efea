"""Chooses the probes: input sets that are added to take the cases which usual inputs miss."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tilegate.checks.numerics.comparison import identical, is_numeric
from tilegate.checks.numerics.coverage import CoverageMap
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.steering import steer
from tilegate.frontends.inputs.variations import FIRST, LATER, Variation, Variations
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.ir.sizes import Bindings, evaluate, names_in, product
from tilegate.simulator import bind

# A graph's work is counted in elements computed. The default budget spends about this much on probes.
WORK, FEWEST, MOST = 3_000_000, 1, 32
# Probes cost least on whole tensors, which is where most passes of other people's work.
WORK_WITH_EXTERNAL_PASSES, FEWEST_WITH_EXTERNAL_PASSES = 60_000_000, 4
STEP_WORK, KERNEL_WORK, MACS_AN_ELEMENT = 1500, 30_000, 50
MAX_ELEMENTS, MAX_GROWTH = 10_000_000, 4  # a probe may compute this many elements, or this many times the usual
MAX_PAST_GUARDS = MAX_FAR = 3


def default_budget(flow: Dataflow | None, has_external_passes: bool) -> int:
    work, fewest = (WORK_WITH_EXTERNAL_PASSES, FEWEST_WITH_EXTERNAL_PASSES) if has_external_passes else (WORK, FEWEST)
    return MOST if flow is None else min(MOST, max(fewest, work // max(1, _work_of(flow))))


def is_affordable(module: Module, inputs: Arrays, usual: Dataflow, most: int) -> bool:
    """Tell whether a probe's sizes keep its tensors few enough: a long sequence squares the size of attention."""
    allowed = max(most, MAX_GROWTH * _elements(usual.runner.module, usual.sizes))
    return _elements(module, bind(module, inputs)) <= allowed


def _elements(module: Module, sizes: Bindings) -> int:
    ops = (op for function in module.functions.values() for op in function.ops if op.operands)
    counts = (product(value.type.shape) for op in ops for value in op.results)
    return sum(evaluate(count, sizes) for count in counts if names_in(count) <= sizes.keys())


def _work_of(flow: Dataflow) -> int:
    total = 0
    for term in (term for term in flow.terms if is_numeric(term.like)):
        step = term.made_by
        total += (KERNEL_WORK if step.kernel else STEP_WORK) + (term.like.size if step.operands else 0)
        if step.op.kind == "matmul":
            left = step.operands[0].like
            total += term.like.size * math.prod(left.shape[left.ndim - step.op.attrs["contract"] :]) // MACS_AN_ELEMENT
    return total


@dataclass
class ProbeChooser:
    variations: Variations
    coverage: CoverageMap
    budget: int
    has_external_passes: bool
    has_branches: bool

    def offer(self, admit: Callable[[Variation, bool], bool], taken: Sequence[Arrays]) -> None:
        """Offer candidates to `admit` until the budget is spent. Its second argument asks that a new case be taken."""
        taken, count = list(taken), 0
        for variation, is_steered in islice(self._candidates(), 4 * self.budget):
            if not any(_are_alike(variation.inputs, other) for other in taken) and admit(variation, is_steered):
                taken.append(variation.inputs)
                if (count := count + 1) == self.budget:
                    return

    def _candidates(self) -> Iterator[tuple[Variation, bool]]:
        """Yield each with whether it is steered. The others are for faults of scale or size, which take no new case."""
        yield from ((each, False) for each in self._likeliest())
        yield from ((each, True) for each in islice(self._steered(), self.budget // 4))
        yield from ((each, False) for each in self._less_likely())
        yield from ((each, True) for each in self._steered())
        yield from ((each, False) for each in self.variations.each_size(1))

    def _likeliest(self) -> Iterator[Variation]:
        variations = self.variations
        yield from variations.other_switches()
        yield from variations.other_sizes()
        yield variations.by_recipe(FIRST[0])
        yield from variations.other_defaults(self.coverage.snapshot.defaults())
        yield from map(variations.by_recipe, FIRST[1:])
        yield from variations.sizes_of_one()
        # Few graphs are meant for empty inputs, and sound rewrites often lose them. One that branches may well be.
        yield from islice(variations.past_guards(least=0 if self.has_branches else 1), MAX_PAST_GUARDS)

    def _less_likely(self) -> Iterator[Variation]:
        yield from self.variations.longer()
        if self.has_external_passes:
            yield from islice(self.variations.far(), MAX_FAR)
        yield from map(self.variations.by_recipe, LATER)

    def _steered(self) -> Iterator[Variation]:
        for size in (1, 0, 2):
            candidates = self.variations.each_size(size)
            while self.coverage.lacks_a_branch() and (variation := next(candidates, None)) is not None:
                yield variation
        for site in list(self.coverage.sites.values()):
            for case in list(site.unreached):
                if case in site.unreached and (inputs := steer(site, case)) is not None:
                    node = next(iter(site.step.origin), site.step.function.label(site.step.op))
                    yield Variation(f"values aimed at the {site.step.op.kind} of {node}: {case}", inputs)


def _are_alike(one: Arrays, other: Arrays) -> bool:
    return one.keys() == other.keys() and all(identical(value, other[name]) for name, value in one.items())
