"""Picks a schedule for each nest: the best estimate that really fits, as the later passes will lay it out."""

from collections import defaultdict

from tilegate.ir import Function, Module
from tilegate.ir.sizes import names_in
from tilegate.passes.machine.buffers import overflow, place
from tilegate.passes.tile.assign_memory import assign
from tilegate.passes.tile.emitter import lower
from tilegate.passes.tile.generate_moves import generate
from tilegate.passes.tile.matmul_search import MatmulSearch
from tilegate.passes.tile.nests import Nest, Schedule, nests_of
from tilegate.passes.tile.vector_search import VectorSearch
from tilegate.targets import Target

TYPICAL_SIZE = 64  # for a dimension with no hint
NEAR = 1.1  # an estimate this close to the best is as good


def sizes_named(kernel: Function) -> list[str]:
    """List the names in a kernel's shapes and attributes."""
    attrs = tuple(value for op in kernel.ops for value in op.attrs.values())
    return sorted(names_in((attrs, *(type_.shape for type_ in kernel.types.values()))))


def hints_of(module: Module) -> dict[str, int]:
    """Get a typical value for each dimension."""
    return defaultdict(int, {dim.name: TYPICAL_SIZE if dim.hint is None else dim.hint for dim in module.dims})


def plan(kernel: Function, module: Module, target: Target, by_cost: bool) -> list[Schedule]:
    """Choose a schedule for each nest: by estimated cycles, or else simply by the fewest tiles."""

    def fits(nest: Nest, schedule: Schedule) -> bool:
        moved = generate(assign(lower(kernel, [(nest, schedule)], sizes_named(kernel)), target), target)
        return overflow(place(moved, target, reuse=by_cost), target) is None

    def best(nest: Nest) -> Schedule:
        setting = kernel, nest, target, hints_of(module), by_cost
        search = MatmulSearch(nest.matmul, *setting) if nest.matmul else VectorSearch(*setting)
        ranked = sorted(search.candidates(), key=lambda c: (c.cycles, c.steps) if by_cost else (c.steps, c.cycles))
        if by_cost and ranked:  # the estimate cannot tell near ties apart, and fewer steps are fewer instructions
            near = [each for each in ranked if each.cycles <= ranked[0].cycles * NEAR]
            ranked[: len(near)] = sorted(near, key=lambda each: each.steps)
        # If even the smallest does not fit, `allocate` says which tier is short, and by how much.
        return next((each.schedule for each in ranked if fits(nest, each.schedule)), search.smallest())

    return [best(nest) for nest in nests_of(kernel)]
