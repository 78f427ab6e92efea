"""Claims that each copy stays inside its tensor, each valid shape inside its tile, and each tile inside its tier."""

from collections.abc import Iterator

from tilegate.checks.numerics.traps import EXCEEDS_TILE, OUT_OF_BOUNDS, OVER_CAPACITY
from tilegate.checks.proofs.claims import Breach, Claim, Topic, all_of, below, no_more, unequal
from tilegate.checks.proofs.effects import Effect
from tilegate.ir import Expr, Function, symbol
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Shaped
from tilegate.ops.boxes import Box
from tilegate.ops.layout import tile_bytes
from tilegate.ops.tiles import unread_temporaries
from tilegate.targets import Target


def access_claims(kernel: Function, effects: list[Effect], target: Target) -> Iterator[Claim]:
    unread = unread_temporaries(kernel)
    for effect in effects:
        op = effect.op
        if Copy(op).has_box and Copy(op).fill is None:
            yield _in_bounds(effect)
        if op.kind != "for" and isinstance(op.result.type.address, Expr):  # a rule has judged any other
            yield _within_its_tier(kernel, effect, target)
        if op.kind == "for" or op.result.name not in unread:
            yield from _shapes_agree(effect)
            # Any other op's extent is one of its operands'.
            if Shaped(op).has_shape and effect.extent != op.result.type.shape:
                yield _within_its_tile(effect)


def _in_bounds(effect: Effect) -> Claim:
    op = effect.op
    shape = op.result.type.shape if has(op, Trait.STORES) else effect.source

    def describe(sizes: Bindings) -> Breach:
        box = Box(*evaluate((*Copy(op).box, effect.extent), sizes))
        return Breach(OUT_OF_BOUNDS.name, op, str(box.outside(evaluate(shape, sizes))))

    low, high = effect.corners()
    outside = *(below(first, 0) for first in low), *map(no_more, shape, high)
    is_not_empty = all_of(below(0, count) for count in effect.extent)
    return Claim(Topic.BOUNDS, (*effect.domain, *is_not_empty, outside), describe)


def _within_its_tile(effect: Effect) -> Claim:
    tile = effect.op.result.type.shape

    def describe(sizes: Bindings) -> Breach | None:
        extent = evaluate(effect.extent, sizes)
        message = f"has valid shape {list(extent)} in a tile of {list(evaluate(tile, sizes))}"
        return None if min(extent) < 0 else Breach(EXCEEDS_TILE.name, effect.op, message)

    misfits = *map(below, tile, effect.extent), *(below(count, 0) for count in effect.extent)
    return Claim(Topic.SHAPES, (*effect.domain, misfits), describe)


def _shapes_agree(effect: Effect) -> Iterator[Claim]:
    for a, b in effect.must_agree:
        neither_stretches = unequal(a, 1), unequal(b, 1)  # numpy would let an extent of 1 pass for any
        yield Claim(Topic.SHAPES, (*effect.domain, unequal(a, b)), narrowings=[neither_stretches])


def _within_its_tier(kernel: Function, effect: Effect, target: Target) -> Claim:
    name, type_ = effect.op.result.name, effect.op.result.type
    tier = str(type_.tier)
    start, capacity = type_.start, target.tiers[tier].capacity
    end = start + tile_bytes(type_, target.row_alignment(tier))

    def describe(sizes: Bindings) -> Breach:
        first, last = evaluate((start, end), sizes)
        message = f"puts %{name} at bytes {first:,} to {last:,} of {tier}, which has {capacity:,}"
        return Breach(OVER_CAPACITY.name, effect.op, message)

    counted = all_of(below(symbol(counter), count) for counter, count in effect.counters(kernel).items())
    return Claim(Topic.CAPACITY, (*effect.domain, *counted, (below(start, 0), below(capacity, end))), describe)
