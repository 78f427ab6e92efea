"""Finds the op at fault in a kernel that has just been tiled, where no value has a namesake to be held to.

Partial sums apart, each element of each tile is also an element of some tensor of the untiled kernel. So the first op
to make a number that the untiled kernel never saw is the one that went wrong, or the first to compute on elements
that were read from the wrong place.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from tilegate.ir import Function, Op
from tilegate.ir.dtypes import Array
from tilegate.ops import Trait, has
from tilegate.simulator import Stopped
from tilegate.simulator.functional.interpreter import Observer

MAX_ELEMENTS = 1 << 25
NEAR = 1e-9  # both sides are run in float64
NAN = -1e300  # stands in for it, since it equals nothing

Run = Callable[[Observer], object]


def first_stranger(kernel: Function, operands: Iterable[Any], untiled: Run, tiled: Run) -> Op | None:
    seen = [each for each in operands if isinstance(each, np.ndarray)]
    partial, strangers = _partial(kernel), set[Op]()

    def look(op: Op, tile: Array) -> None:
        if op not in partial and op not in strangers and not _among(_numbers(tile), known):
            strangers.add(op)

    with suppress(Stopped):
        untiled(Observer(inside=lambda _, value: seen.append(value)))
        if sum(each.size for each in seen) > MAX_ELEMENTS:
            return None
        known = np.unique(np.concatenate([[0.0], *map(_numbers, seen)]))
        tiled(Observer(inside=look))
    # A loop's result is known only after its body has run.
    order = sorted(strangers, key=lambda op: kernel.ops.index([op, *(o for r in op.regions for o in r.walk())][-1]))
    if order and order[0].regions:
        return next((op for op in order[0].regions[0].walk() if op in partial and has(op, Trait.COMPUTE)), order[0])
    return order[0] if order else None


def _partial(kernel: Function) -> set[Op]:
    """What a loop starts from, and whatever it has summed so far."""
    found = {op for op in kernel.ops if has(op, Trait.GENERATOR)}
    for loop in (op for op in kernel.ops if op.regions and op.operands):
        names = {param.name for param in loop.regions[0].params}
        for op in loop.regions[0].walk():
            if op.kind in ("matmul", "reduce", "scan") or names.intersection(op.operands):
                found.add(op)
                names.update(value.name for value in op.results)
    return found


def _numbers(array: Array) -> Array:
    return np.empty(0) if array.dtype.kind in "OUS" else np.nan_to_num(np.asarray(array, np.float64).ravel(), nan=NAN)


def _among(numbers: Array, known: Array) -> bool:
    above = np.minimum(np.searchsorted(known, numbers), known.size - 1)
    distance = np.minimum(np.abs(known[above] - numbers), np.abs(known[above - 1] - numbers))
    return bool((distance <= NEAR * (np.abs(numbers) + NEAR)).all())
