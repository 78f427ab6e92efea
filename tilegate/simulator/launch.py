"""How a kernel's loops are shared among cores. Every core runs the whole body, and skips others' trips."""

import math
from collections.abc import Iterator
from itertools import islice, product

from tilegate.ir import Function, Op
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trap
from tilegate.ops.attributes import Loop, cores_of

MAX_TRIPS = 1 << 24


def active_cores(kernel: Function, sizes: Bindings) -> int:
    """Count the cores that a kernel starts. A core that would get no trip is not started."""
    spread = [math.prod(evaluate(Loop(op).trips, sizes)) for op in kernel.body.ops if Loop(op).spread]
    cores = cores_of(kernel)
    return max(1, min(cores, max(spread))) if spread else cores


def trips(loop: Op, counts: tuple[int, ...], sizes: dict[str, int], core: int, cores: int) -> Iterator[None]:
    """Set the loop's variables and counter in `sizes`, once for each trip that this core takes."""
    if max(math.prod(counts), *counts, 0) > MAX_TRIPS:
        raise Trap("too-many-trips", f"has {list(counts)} trips, past the limit of {MAX_TRIPS:,}")
    nest = Loop(loop)
    names, counter = nest.vars, nest.counter
    points = product(*map(range, counts))
    if counter:
        sizes.setdefault(counter, 0)
    for point in islice(points, core, None, cores) if nest.spread else points:
        if len(point) == len(names) == 1:  # as nearly every inner loop has
            sizes[names[0]] = point[0]
        else:
            sizes.update(zip(names, point, strict=True))
        yield
        if counter:
            sizes[counter] += 1
