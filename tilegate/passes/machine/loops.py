"""How often a loop's body runs on one core."""

import math
from collections.abc import Sequence

from tilegate.ir import Expr, Function, Op, symbol
from tilegate.ir.sizes import bounds, product
from tilegate.ops.attributes import Loop, cores_of


def most_trips(kernel: Function, loops: Sequence[Op]) -> float:
    """Bound the trips of the innermost of these nested loops, over the whole kernel.

    It is infinite if a dynamic size decides it.
    """
    total: float = 1
    for loop in loops:
        trips = bounds(product(Loop(loop).trips))[1]
        if Loop(loop).spread and math.isfinite(trips):
            trips = math.ceil(trips / cores_of(kernel))
        total = total * trips if total and trips else 0
    return total


def always_runs(loop: Op) -> bool:
    """Tell whether every core takes at least one trip, at any sizes."""
    return not Loop(loop).spread and bounds(product(Loop(loop).trips))[0] >= 1


def trip_count(loop: Op) -> Expr:
    """Make the size that counts a loop's finished trips. The rules see that a loop with rotating buffers has one."""
    if (counter := Loop(loop).counter) is None:
        raise ValueError("a loop with rotating buffers has no counter")
    return symbol(counter)
