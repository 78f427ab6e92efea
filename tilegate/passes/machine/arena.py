"""Lays out, in one arena of DDR, the tensors that pass between kernels.

Tensors are packed at their typical sizes. What is kept of that packing is its order: each lies on top of the others
that are live with it and were packed lower. So one layout is sound at every size.
"""

from collections import defaultdict
from dataclasses import replace

from tilegate.ir import Module, Size, Type, Value, symbol
from tilegate.ir.rewrite import Names, map_types, with_body
from tilegate.ir.sizes import Bindings, evaluate, maximum, round_up
from tilegate.ops.layout import tensor_bytes
from tilegate.passes.machine.lifetimes import Buffer, first_fit, lifetimes
from tilegate.targets import DDR, Target

MAX_TRIES = 24
CLOSE_ENOUGH = 1.02


def lay_out_arena(module: Module, target: Target, hints: Bindings, reuse: bool) -> Module:
    """Give an address in DDR to each tensor that a call writes."""
    main = module.main
    buffers = lifetimes(main, lambda op: op.kind == "call").buffers
    sizes = {buffer: round_up(tensor_bytes(buffer.first.type), target.tiers[DDR].alignment) for buffer in buffers}
    if reuse:
        below = _pack(buffers, {buffer: evaluate(size, hints) for buffer, size in sizes.items()})
    else:
        below = _stack(buffers)

    names, named = Names(dim.name for dim in module.dims), {}
    starts: dict[Buffer, Size] = {}
    addresses: dict[str, Size] = {}
    for buffer, under in below.items():
        start = maximum(0, *dict.fromkeys(starts[each] + sizes[each] for each in under))
        if not isinstance(start, int):  # named, so that the expressions stay short
            if start not in named:
                named[start] = names.fresh("at")
            start = symbol(named[start])
        starts[buffer] = start
        addresses |= dict.fromkeys(buffer.names, start)
        addresses |= {name: start + symbol(var) * tensor_bytes(main.types[name]) for name, var in buffer.rows.items()}

    def placed(value: Value) -> Type:
        return replace(value.type, tier=DDR, address=addresses[value.name]) if value.name in addresses else value.type

    functions = {**module.functions, main.name: with_body(main, map_types(main.body, placed))}
    return replace(module, functions=functions, derived=tuple((name, size) for size, name in named.items()))


def _stack(buffers: list[Buffer]) -> dict[Buffer, list[Buffer]]:
    return {buffer: buffers[max(0, index - 1) : index] for index, buffer in enumerate(buffers)}


def _pack(buffers: list[Buffer], sizes: dict[Buffer, int]) -> dict[Buffer, list[Buffer]]:
    """List each buffer, from the lowest up, with those that it must lie above."""
    neighbours: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    live: list[Buffer] = []
    peak = 0
    for buffer in sorted(buffers, key=lambda each: each.start):
        live = [each for each in live if each.end >= buffer.start]
        for each in live:
            neighbours[each].append(buffer)
        neighbours[buffer] += live
        live.append(buffer)
        peak = max(peak, sum(sizes[each] for each in live))

    def packed(order: list[Buffer]) -> dict[Buffer, int]:
        at: dict[Buffer, int] = {}
        for buffer in order:
            at[buffer] = first_fit(sizes[buffer], [(at[n], at[n] + sizes[n]) for n in neighbours[buffer] if n in at])
        return at

    def height(at: dict[Buffer, int]) -> int:
        return max((address + sizes[buffer] for buffer, address in at.items()), default=0)

    # Largest first. Then whatever stuck out above the peak of live bytes gets to choose earlier, and again.
    urgency = {buffer: float(size) for buffer, size in sizes.items()}
    tries: list[dict[Buffer, int]] = []
    while not tries or (len(tries) < MAX_TRIES and height(tries[-1]) > peak * CLOSE_ENOUGH):
        tries.append(packed(sorted(buffers, key=lambda buffer: -urgency[buffer])))
        for buffer, address in tries[-1].items():
            if address + sizes[buffer] > peak:
                urgency[buffer] *= 2.1
    at = min(tries, key=height)
    rank = {buffer: index for index, buffer in enumerate(sorted(buffers, key=lambda b: (at[b], sizes[b])))}
    return {buffer: [each for each in neighbours[buffer] if rank[each] < index] for buffer, index in rank.items()}
