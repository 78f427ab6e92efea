"""Picks a schedule for each nest: the best estimate that really fits, as the later passes will lay it out."""

import math
from collections.abc import Sequence

from tilegate.ir import Function, Module
from tilegate.ir.sizes import Bindings, names_in
from tilegate.passes.machine.buffers import Placed, overflow, place, require_room
from tilegate.passes.tile.assign_memory import assign
from tilegate.passes.tile.attention_search import AttentionSearch
from tilegate.passes.tile.generate_moves import generate
from tilegate.passes.tile.lowering import lower
from tilegate.passes.tile.matmul_search import MatmulSearch
from tilegate.passes.tile.nests import Nest, Schedule, nests_of
from tilegate.passes.tile.vector_search import Candidate, VectorSearch
from tilegate.passes.tile.workloads import typical_workload, workloads_of
from tilegate.targets import Target

NEAR = 1.02  # an estimate this close to the best is as good
FINALISTS = 48  # from each workload, which are then tried on the others


def sizes_named(kernel: Function) -> list[str]:
    """List the names in a kernel's shapes and attributes."""
    attrs = tuple(value for op in kernel.ops for value in op.attrs.values())
    return sorted(names_in((attrs, *(type_.shape for type_ in kernel.types.values()))))


def plan(kernel: Function, module: Module, target: Target, by_cost: bool) -> list[Schedule]:
    """Choose a schedule for each nest: by estimated cycles, or else simply by the fewest tiles."""
    used = sizes_named(kernel)
    workloads = workloads_of(module) if by_cost else [typical_workload(module)]
    distinct = {tuple(each[name] for name in used): each for each in workloads}.values()

    def laid_out(nest: Nest, schedule: Schedule, reuse: bool) -> list[Placed]:
        moved = generate(assign(lower(kernel, [(nest, schedule)], used), target), target)
        return place(moved, target, reuse)

    def search(nest: Nest, sizes: Bindings) -> VectorSearch:
        setting = kernel, nest, target, sizes, by_cost
        if nest.attention:
            return AttentionSearch(nest.attention, *setting)
        return MatmulSearch(nest.matmul, *setting) if nest.matmul else VectorSearch(*setting)

    def best(nest: Nest) -> Schedule:
        searches = [search(nest, sizes) for sizes in distinct]
        candidates = _across(searches) if searches[1:] else list(searches[0].candidates())
        ranked = _by_cost(candidates) if by_cost else sorted(candidates, key=lambda each: (each.steps, each.cycles))
        for candidate in ranked:
            if overflow(laid_out(nest, candidate.schedule, reuse=by_cost), target) is None:
                return candidate.schedule
        smallest = searches[0].smallest()
        # Refuse it now: tiles of one element would take long to check, only for `allocate` to refuse them.
        require_room(kernel, module, target, laid_out(nest, smallest, reuse=True))
        return smallest

    return [best(nest) for nest in nests_of(kernel)]


def _by_cost(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Rank by cycles. The estimate cannot tell near ties apart, and there fewer steps are fewer instructions."""
    ranked = sorted(candidates, key=lambda each: (each.cycles, each.steps))
    near = [each for each in ranked if each.cycles <= ranked[0].cycles * NEAR]
    return sorted(near, key=lambda each: each.steps) + ranked[len(near) :]


def _across(searches: Sequence[VectorSearch]) -> list[Candidate]:
    """Cost each workload's best schedules on all the workloads, as multiples of the least that each can take."""
    rankings = [sorted(search.candidates(), key=lambda each: each.cycles) for search in searches]
    schedules = dict.fromkeys(each.schedule for ranking in rankings for each in ranking[:FINALISTS])
    table = [[search.estimate(schedule) for search in searches] for schedule in schedules]
    least = [min(each.cycles for each in column) or 1.0 for column in zip(*table, strict=True)]

    def combined(schedule: Schedule, row: list[Candidate]) -> Candidate:
        regrets = [each.cycles / best for each, best in zip(row, least, strict=True)]
        return Candidate(schedule, sum(each.steps for each in row), math.hypot(*regrets))

    return list(map(combined, schedules, table))
