"""Claims that each copy stays inside its tensor, and that each valid shape stays inside its tile."""

from collections.abc import Iterator
from functools import partial

from tilegate.checks.numerics.traps import EXCEEDS_TILE, OUT_OF_BOUNDS
from tilegate.checks.proofs.claims import Claim, all_of, at_most, below
from tilegate.checks.proofs.effects import Effect
from tilegate.ir import Function, Shape, Size
from tilegate.ir.sizes import Bindings, evaluate, maximum, minimum
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Shaped
from tilegate.ops.boxes import Box
from tilegate.ops.tiles import unread_temporaries


def access_claims(kernel: Function, effects: list[Effect]) -> Iterator[Claim]:
    unread = unread_temporaries(kernel)
    for effect in effects:
        op = effect.op
        if Copy(op).has_box and Copy(op).fill is None:
            yield _in_bounds(kernel, effect)
        # Any other op's extent is one of its operands'.
        if Shaped(op).has_shape and op.result.name not in unread and effect.extent != op.result.type.shape:
            yield _within_its_tile(kernel, effect)


def _in_bounds(kernel: Function, effect: Effect) -> Claim:
    op = effect.op
    shape = op.result.type.shape if has(op, Trait.STORES) else effect.source
    low, high = _corners(effect)
    outside = *(below(first, 0) for first in low), *map(at_most, shape, high)
    is_not_empty = all_of(below(0, count) for count in effect.extent)
    breach = (*effect.domain, *is_not_empty, outside)
    return Claim(OUT_OF_BOUNDS, kernel, op, breach, partial(_describe_stray, effect, shape))


def _corners(effect: Effect) -> tuple[list[Size], list[Size]]:
    """Return the least and the greatest index that a box touches on each axis, unless it is empty."""
    offset, axes, steps = Copy(effect.op).box
    low, high = list(offset), list(offset)
    for axis, step, count in zip(axes, steps, effect.extent, strict=True):
        if step != 0:
            low[axis] += minimum(step, 0) * (count - 1)
            high[axis] += maximum(step, 0) * (count - 1)
    return low, high


def _describe_stray(effect: Effect, shape: Shape, sizes: Bindings) -> str:
    box = Box(*evaluate((*Copy(effect.op).box, effect.extent), sizes))
    return str(box.outside(evaluate(shape, sizes)))


def _within_its_tile(kernel: Function, effect: Effect) -> Claim:
    tile = effect.op.result.type.shape

    def describe(sizes: Bindings) -> str:
        return f"has valid shape {list(evaluate(effect.extent, sizes))} in a tile of {list(evaluate(tile, sizes))}"

    breach = (*effect.domain, tuple(map(below, tile, effect.extent)))
    return Claim(EXCEEDS_TILE, kernel, effect.op, breach, describe)
