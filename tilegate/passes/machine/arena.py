"""Lays out the tensors that pass between kernels, in one arena that spans the shared memories.

Tensors are packed at their typical sizes. What is kept of that packing is its order: each lies on top of the others
that are live with it and were packed lower. So one layout is sound at every size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tilegate.ir import Function, Module, Size, Type, Value, symbol
from tilegate.ir.dims import ranges_of
from tilegate.ir.rewrite import Names, map_types, with_body
from tilegate.ir.sizes import Bindings, bounds, evaluate, maximum, round_up
from tilegate.ops.layout import tensor_bytes
from tilegate.ops.units import memory_of
from tilegate.passes.machine.lifetimes import Buffer, Lifetimes, first_fit, lifetimes
from tilegate.targets import Target

MAX_TRIES = 24
CLOSE_ENOUGH = 1.02


def tensor_buffers(main: Function) -> Lifetimes:
    """Find the buffers of the tensors that calls write."""
    return lifetimes(main, lambda op: op.kind == "call")


def upper_sizes(buffers: Iterable[Buffer], module: Module, alignment: int) -> dict[Buffer, int]:
    """Count the most bytes that each buffer can need. One that nothing bounds is left out."""
    ranges = {name: each.interval for name, each in ranges_of(module).items()}
    most = {buffer: bounds(round_up(tensor_bytes(buffer.first.type), alignment), ranges)[1] for buffer in buffers}
    return {buffer: int(size) for buffer, size in most.items() if math.isfinite(size)}


def height_of(sizes: dict[Buffer, int]) -> int:
    """Count the bytes that these buffers take, once packed."""
    starts = _starts(_pack(list(sizes), sizes), sizes, 0, lambda start: start)
    return max((evaluate(starts[buffer], {}) + size for buffer, size in sizes.items()), default=0)


def _starts(
    below: dict[Buffer, list[Buffer]], sizes: Mapping[Buffer, Size], base: int, named: Callable[[Size], Size]
) -> dict[Buffer, Size]:
    starts: dict[Buffer, Size] = {}
    for buffer, under in below.items():
        starts[buffer] = named(maximum(base, *dict.fromkeys(starts[each] + sizes[each] for each in under)))
    return starts


def lay_out_arena(module: Module, target: Target, hints: Bindings, reuse: bool) -> Module:
    """Give each tensor that a call writes an address in its memory."""
    main, names, derived = module.main, Names(dim.name for dim in module.dims), dict[Size, str]()

    def named(start: Size) -> Size:  # so that the expressions stay short
        if not isinstance(start, int) and start not in derived:
            derived[start] = names.fresh("at")
        return start if isinstance(start, int) else symbol(derived[start])

    starts: dict[Buffer, Size] = {}
    every = tensor_buffers(main).buffers
    for memory, base in target.bases.items():
        buffers = [buffer for buffer in every if memory_of(buffer.first.type, target) == memory]
        alignment = target.tiers[memory].alignment
        sizes = {buffer: round_up(tensor_bytes(buffer.first.type), alignment) for buffer in buffers}
        if memory != target.off_chip:
            sizes |= upper_sizes(buffers, module, alignment)
        if reuse or memory != target.off_chip:
            below = _pack(buffers, {buffer: evaluate(size, hints) for buffer, size in sizes.items()})
        else:
            below = _stack(buffers)
        starts |= _starts(below, sizes, base, named)
    addresses: dict[str, Size] = {}
    for buffer, start in starts.items():
        addresses |= dict.fromkeys(buffer.names, start)
        addresses |= {name: start + symbol(var) * tensor_bytes(main.types[name]) for name, var in buffer.rows.items()}

    def placed(value: Value) -> Type:
        if value.name not in addresses:
            return value.type
        return replace(value.type, tier=memory_of(value.type, target), address=addresses[value.name])

    functions = {**module.functions, main.name: with_body(main, map_types(main.body, placed))}
    return replace(module, functions=functions, derived=tuple((name, size) for size, name in derived.items()))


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
