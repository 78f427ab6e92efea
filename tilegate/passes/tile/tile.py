"""The `tile` pass."""

from dataclasses import replace

from tilegate.ir import Function, Guard, Module
from tilegate.ir.rewrite import map_kernels
from tilegate.ops.domains import needs_of_every_run
from tilegate.passes.tile.lowering import lower
from tilegate.passes.tile.nests import nests_of, schedules_of
from tilegate.passes.tile.planning import plan, sizes_named
from tilegate.pipeline import Context, Pass


class Tile(Pass):
    """Turns each kernel into loops over tiles: as planned, or else the largest that fit."""

    name = "tile"
    requires = ("inlined", "carried")
    provides = "tiled"

    def run(self, module: Module, context: Context) -> Module:
        def tile(kernel: Function) -> Function:
            schedules = schedules_of(kernel) or plan(kernel, module, context.target, by_cost=False)
            reserved = [*sizes_named(kernel), *(dim.name for dim in module.dims)]
            return lower(kernel, list(zip(nests_of(kernel), schedules, strict=True)), reserved)

        # A copy checks nothing, so the program has to refuse the sizes at which a whole-tensor op would have stopped.
        needs = (Guard(0, "<=", need, "for each op to have an answer") for need in needs_of_every_run(module))
        return replace(map_kernels(module, tile), target=context.target.name, guards=(*module.guards, *needs))
