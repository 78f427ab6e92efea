"""The `place-tensors` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module, Op, Type, Value
from tilegate.ir.rewrite import Names, map_ops, map_types, with_attrs, with_body
from tilegate.ops import Trait, has
from tilegate.passes.machine.arena import height_of, tensor_buffers, upper_sizes
from tilegate.passes.machine.lifetimes import Buffer
from tilegate.passes.memory.in_place import with_calls_in_place
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


class PlaceTensors(Pass):
    """Keeps the tensors between kernels in shared on-chip memory, as many as fit, with elementwise results in place.

    A tensor of a dynamic size is placed only if a range bounds it.
    """

    name = "place-tensors"
    level = 1
    requires = ("inlined", "carried")
    provides = "placed"
    exact = True

    def suits(self, target: Target) -> bool:
        return bool(target.shared_on_chip)

    def run(self, module: Module, context: Context) -> Module:
        target = context.target
        kept_off = _off_the_chip(module, target)
        module = with_calls_in_place(module, kept_off)
        found, tiers = tensor_buffers(module.main), dict[str, str]()
        waiting = [buffer for buffer in found.buffers if kept_off.isdisjoint(buffer.names)]
        for tier in target.shared_on_chip:
            chosen = _fitting(upper_sizes(waiting, module, target.tiers[tier].alignment), target.tiers[tier].capacity)
            tiers |= {name: tier for name, buffer in found.of.items() if buffer in chosen}
            waiting = [buffer for buffer in waiting if buffer not in chosen]

        def placed(value: Value) -> Type:
            return replace(value.type, tier=tiers[value.name]) if value.name in tiers else value.type

        main = with_body(module.main, map_types(module.main.body, placed))
        return replace(_with_kernels_to_match(module, main), target=target.name)


def _off_the_chip(module: Module, target: Target) -> set[str]:
    """Find the tensors that the host reads, and those that an indexed copy has no path to."""
    main, vector = module.main, target.vector.tier
    names = set(main.body.yields)
    is_direct = all(target.path(tier, vector) and target.path(vector, tier) for tier in target.shared_on_chip)
    for op in main.ops:
        if op.kind == "call":
            if not is_direct and any(has(each, Trait.INDEXED) for each in module.functions[str(op.callee)].ops):
                names.update(op.operands, (value.name for value in op.results))
        elif not has(op, Trait.CONTROL | Trait.RENAMES):
            names.update(op.operands)
    found = tensor_buffers(main)
    buffers = {found.of[name] for name in names if name in found.of}
    return {name for name, buffer in found.of.items() if buffer in buffers}


def _fitting(sizes: dict[Buffer, int], capacity: int) -> set[Buffer]:
    """Drop buffers until the rest fit: of those live at the peak, the one that holds the most for the longest."""
    sizes = {buffer: size for buffer, size in sizes.items() if size <= capacity}
    while sizes:
        crowds = ([each for each in sizes if each.start <= buffer.start <= each.end] for buffer in sizes)
        peak = max(crowds, key=lambda crowd: sum(map(sizes.__getitem__, crowd)))
        if sum(map(sizes.__getitem__, peak)) <= capacity and height_of(sizes) <= capacity:
            break
        del sizes[max(peak, key=lambda each: sizes[each] * (each.end - each.start + 1))]
    return set(sizes)


def _with_kernels_to_match(module: Module, main: Function) -> Module:
    """Give each way of placing a kernel's tensors a kernel of its own."""
    names, kernels = Names(module.functions), dict[tuple[str, tuple[str | None, ...]], Function]()

    def matched(op: Op) -> list[Op]:
        if op.kind != "call":
            return [op]
        kernel = module.functions[str(op.callee)]
        tiers = tuple(main.types[name].tier for name in (*op.operands, op.result.name))
        if (kernel.name, tiers) not in kernels:
            is_first = all(name != kernel.name for name, _ in kernels)
            kernels[kernel.name, tiers] = _placed(kernel, tiers, kernel.name if is_first else names.fresh(kernel.name))
        return [with_attrs(op, callee=kernels[kernel.name, tiers].name)]

    main = with_body(main, map_ops(main.body, matched))
    return replace(module, functions={main.name: main} | {kernel.name: kernel for kernel in kernels.values()})


def _placed(kernel: Function, tiers: tuple[str | None, ...], name: str) -> Function:
    ends = dict(zip((*(param.name for param in kernel.body.params), *kernel.body.yields), tiers, strict=True))
    body = map_types(kernel.body, lambda value: replace(value.type, tier=ends.get(value.name)))
    return replace(kernel, name=name, body=body)
