"""The `allocate` pass."""

from dataclasses import replace

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Size, Type, Value
from tilegate.ir.rewrite import fill_slots, map_kernels, map_types, with_body
from tilegate.passes.machine.arena import lay_out_arena
from tilegate.passes.machine.buffers import Placed, overflow, place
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
    if worst := overflow(placed, target):
        raise Rejected(_too_large(kernel, module, target, placed, worst))
    addresses = {name: _address(each) for each in placed for name in each.buffer.names}

    def located(value: Value) -> Type:
        return replace(value.type, address=addresses.get(value.name))

    return with_body(kernel, map_types(kernel.body, located))


def _address(placed: Placed) -> Size:
    if placed.slots == 1:
        return placed.address
    return placed.address + placed.size * (trip_count(placed.buffer.loops[-1]) % placed.slots)


def _too_large(kernel: Function, module: Module, target: Target, placed: list[Placed], worst: Placed) -> str:
    capacity = target.tiers[worst.tier].capacity
    largest = max((each for each in placed if each.tier == worst.tier), key=lambda each: each.size)
    call = next(op for op in module.main.ops if op.callee == kernel.name)
    nodes = ", ".join(map(str, fill_slots(largest.buffer.definer.origin, call.origin)))
    return (
        f'Kernel {kernel.name} needs {worst.end:,} bytes of {worst.tier}, and target "{target.name}" has {capacity:,}: '
        f"{worst.end - capacity:,} too few. Largest: {largest.buffer.first.name} ({largest.size:,} bytes)"
        f"{f', from {nodes}' if nodes else ''}. Use a larger {worst.tier}."
    )
