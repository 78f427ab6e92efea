"""The `plan-tiles` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module
from tilegate.ir.rewrite import map_kernels
from tilegate.passes.tile.planning import plan
from tilegate.pipeline import Context, Pass


class PlanTiles(Pass):
    """Chooses each kernel's tile sizes, loop order and reuse of operands by the cost model."""

    name = "plan-tiles"
    level = 1
    requires = ("inlined",)
    provides = "planned"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        def planned(kernel: Function) -> Function:
            schedules = plan(kernel, module, context.target, by_cost=True)
            return replace(kernel, attrs={**kernel.attrs, "plan": tuple(each.as_attr() for each in schedules)})

        return replace(map_kernels(module, planned), target=context.target.name)
