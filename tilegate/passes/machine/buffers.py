"""Lays a kernel's tiles out in their tiers."""

from collections.abc import Collection
from dataclasses import dataclass

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Op
from tilegate.ir.rewrite import fill_slots
from tilegate.ops import Trait, has
from tilegate.ops.layout import tile_bytes
from tilegate.passes.machine.lifetimes import Buffer, Lifetimes, first_fit, lifetimes
from tilegate.targets import Target


@dataclass(frozen=True)
class Placed:
    """A buffer with its address."""

    buffer: Buffer
    tier: str
    address: int
    size: int  # of one slot
    slots: int
    life: tuple[int, int]

    @property
    def end(self) -> int:
        return self.address + self.size * self.slots


def tile_lifetimes(kernel: Function) -> Lifetimes:
    """Find the buffers of a kernel's tiles, and when each is in use."""

    def is_tile(op: Op) -> bool:
        return not has(op, Trait.ALIAS | Trait.STORES)

    return lifetimes(kernel, is_tile)


def place(kernel: Function, target: Target, reuse: bool) -> list[Placed]:
    """Lay out a kernel's tiles, each with the slots that its type asks for."""
    found = tile_lifetimes(kernel)
    return lay_out(found, target, reuse, [buffer for buffer in found.buffers if buffer.first.type.slots > 1])


def lay_out(found: Lifetimes, target: Target, reuse: bool, rotating: Collection[Buffer]) -> list[Placed]:
    """Place the buffers, largest first, each at the lowest address that is free for its whole life."""
    stores = [span for op, span in found.spans.items() if has(op, Trait.STORES)]
    wanted = []
    for buffer in found.buffers:
        type_, life = buffer.first.type, (buffer.start, buffer.end)
        if buffer.loops and (buffer in rotating or not reuse):
            life = found.spans[buffer.loops[0]]  # one trip's slot is still in use during the next
        if not reuse:  # only between one nest and the next
            life = life[0], next((end for _, end in stores if end >= life[1]), life[1])
        size = tile_bytes(type_, target.row_alignment(str(type_.tier)))
        size += -size % target.tiers[str(type_.tier)].alignment
        wanted.append((buffer, str(type_.tier), size, max(2, type_.slots) if buffer in rotating else 1, life))
    placed: list[Placed] = []
    for buffer, tier, size, slots, life in sorted(wanted, key=lambda each: -each[2] * each[3]):
        taken = [(p.address, p.end) for p in placed if p.tier == tier and p.life[0] <= life[1] and life[0] <= p.life[1]]
        placed.append(Placed(buffer, tier, first_fit(size * slots, taken), size, slots, life))
    return placed


def overflow(placed: list[Placed], target: Target) -> Placed | None:
    """Find the buffer that reaches furthest past the end of its tier, if any does."""
    outside = [each for each in placed if each.end > target.tiers[each.tier].capacity]
    return max(outside, key=lambda each: each.end - target.tiers[each.tier].capacity, default=None)


def require_room(kernel: Function, module: Module, target: Target, placed: list[Placed]) -> None:
    """Refuse a kernel whose tiles do not fit, saying which tier is short and by how much."""
    if (worst := overflow(placed, target)) is None:
        return
    capacity = target.tiers[worst.tier].capacity
    largest = max((each for each in placed if each.tier == worst.tier), key=lambda each: each.size)
    call = next(op for op in module.main.ops if op.callee == kernel.name)
    nodes = ", ".join(map(str, fill_slots(largest.buffer.definer.origin, call.origin)))
    raise Rejected(
        f'Kernel {kernel.name} needs {worst.end:,} bytes of {worst.tier}, and target "{target.name}" has {capacity:,}: '
        f"{worst.end - capacity:,} too few. Largest: {largest.buffer.first.name} ({largest.size:,} bytes)"
        f"{f', from {nodes}' if nodes else ''}. Use a larger {worst.tier}."
    )
