"""How often a loop's body runs on one core."""

import math
from collections.abc import Sequence

from tilegate.ir import Function, Op
from tilegate.ir.sizes import bounds, product


def most_trips(kernel: Function, loops: Sequence[Op]) -> float:
    """Of the innermost of these nested loops, over the whole kernel. Infinite if a dynamic size decides it."""
    total: float = 1
    for loop in loops:
        trips = bounds(product(loop.attrs["trips"]))[1]
        if loop.attrs.get("spread") and math.isfinite(trips):
            trips = math.ceil(trips / kernel.attrs.get("cores", 1))
        total = total * trips if total and trips else 0
    return total


def always_runs(loop: Op) -> bool:
    return not loop.attrs.get("spread") and bounds(product(loop.attrs["trips"]))[0] >= 1
