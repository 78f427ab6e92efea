"""The `double-buffer` pass."""

from collections import defaultdict
from dataclasses import replace

from tilegate.ir import Function, Module, Op, Type, Value
from tilegate.ir.rewrite import Names, map_kernels, map_ops, map_types, with_attrs, with_body
from tilegate.ops.attributes import Loop, loops_in, named_pipe
from tilegate.passes.machine.buffers import lay_out, overflow, tile_lifetimes
from tilegate.passes.machine.lifetimes import Buffer
from tilegate.passes.machine.loops import most_trips
from tilegate.passes.tile.planning import sizes_named
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


class DoubleBuffer(Pass):
    """Gives two slots to each buffer that one pipe fills and another reads in a loop, as far as there is room.

    Pipes run ahead by themselves, so that is all it takes for one trip's copies to overlap the last one's compute.
    """

    name = "double-buffer"
    level = 1
    requires = ("shaped",)
    provides = "rotating"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_kernels(module, lambda kernel: _double(kernel, context.target))


def _double(kernel: Function, target: Target) -> Function:
    rotating = _worth_rotating(kernel, target)
    if not rotating:
        return kernel
    names = Names([*sizes_named(kernel), *(name for loop in loops_in(kernel) for name in loop.vars)])
    counted = {Loop(buffer.loops[-1]).vars for buffer in rotating}
    doubled = {name for buffer in rotating for name in buffer.names}

    def count(op: Op) -> list[Op]:
        uncounted = op.kind == "for" and Loop(op).vars in counted and Loop(op).counter is None
        return [with_attrs(op, counter=names.fresh("trip")) if uncounted else op]

    def slots(value: Value) -> Type:
        return replace(value.type, slots=2) if value.name in doubled else value.type

    return with_body(kernel, map_types(map_ops(kernel.body, count), slots))


def _worth_rotating(kernel: Function, target: Target) -> list[Buffer]:
    found = tile_lifetimes(kernel)
    pipes: defaultdict[Buffer, set[str]] = defaultdict(set)
    for op in kernel.ops:
        if (pipe := named_pipe(op)) is None:
            continue
        for name in (*op.operands, op.result.name):
            if name in found.of:
                pipes[found.of[name]].add(pipe)
    rotating = [buffer for buffer in found.buffers if len(pipes[buffer]) > 1 and most_trips(kernel, buffer.loops) > 1]
    while worst := overflow(placed := lay_out(found, target, True, rotating), target):
        crowding = [each for each in placed if each.tier == worst.tier and each.slots > 1]
        if not crowding:
            return []
        # The buffer that turns over least often gains least.
        rotating.remove(min(crowding, key=lambda each: (len(each.buffer.loops), -each.size)).buffer)
    return rotating
