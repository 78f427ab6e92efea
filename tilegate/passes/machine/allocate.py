"""The `allocate` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module, Size, Type, Value
from tilegate.ir.rewrite import map_kernels, map_types, with_body
from tilegate.passes.machine.arena import lay_out_arena
from tilegate.passes.machine.buffers import Placed, overflow, place, require_room
from tilegate.passes.machine.loops import trip_count
from tilegate.passes.tile.workloads import typical_workload
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


class Allocate(Pass):
    """Gives addresses to tiles in their tiers, and to tensors in DDR. Above -O0, dead buffers' bytes are reused."""

    name = "allocate"
    requires = ("shaped",)
    provides = "allocated"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        target, reuse = context.target, context.opt_level > 0
        tiled = map_kernels(module, lambda kernel: _allocate(kernel, module, target, reuse))
        return lay_out_arena(tiled, target, typical_workload(module), reuse)


def _allocate(kernel: Function, module: Module, target: Target, reuse: bool) -> Function:
    placed = place(kernel, target, reuse)
    if not reuse and overflow(placed, target):  # tiles that were planned with reuse need it
        placed = place(kernel, target, reuse=True)
    require_room(kernel, module, target, placed)
    addresses = {name: _address(each) for each in placed for name in each.buffer.names}

    def located(value: Value) -> Type:
        return replace(value.type, address=addresses.get(value.name))

    return with_body(kernel, map_types(kernel.body, located))


def _address(placed: Placed) -> Size:
    if placed.slots == 1:
        return placed.address
    return placed.address + placed.size * (trip_count(placed.buffer.loops[-1]) % placed.slots)
