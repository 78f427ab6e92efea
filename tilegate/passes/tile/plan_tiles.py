"""The `plan-tiles` pass."""

from dataclasses import replace

from tilegate.cache import Kind
from tilegate.ir import Function, Module
from tilegate.ir.rewrite import map_kernels
from tilegate.passes.tile.planning import plan, sizes_named
from tilegate.passes.tile.workloads import workloads_of
from tilegate.pipeline import Context, Pass
from tilegate.util.identity import passes_identity

MANY_SEARCHES = 6  # so many are worth a second process


class PlanTiles(Pass):
    """Chooses each kernel's tile sizes, loop order and reuse of operands by the cost model."""

    name = "plan-tiles"
    level = 1
    requires = ("inlined",)
    provides = "planned"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        def planned(kernel: Function) -> Function:
            entry = context.cache.entry(Kind.PLANS, lambda: _all_that_decides(kernel, module))
            if (schedules := entry.value) is None:
                schedules = tuple(each.as_attr() for each in plan(kernel, module, context.target, by_cost=True))
                entry.keep(schedules)
            return replace(kernel, attrs={**kernel.attrs, "plan": schedules})

        searched = [kernel for kernel in module.kernels if any(op.kind == "matmul" for op in kernel.ops)]
        with context.cache.ahead(lambda: list(map(planned, searched[::-1])), len(searched) >= MANY_SEARCHES):
            return replace(map_kernels(module, planned), target=context.target.name)


def _all_that_decides(kernel: Function, module: Module) -> object:
    workloads = [[each[name] for name in sizes_named(kernel)] for each in workloads_of(module)]
    return passes_identity(), kernel.digest, workloads
