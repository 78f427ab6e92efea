"""The sizes that a program is tuned for: those that the user gave, or else several from across each range."""

from collections import defaultdict
from typing import NamedTuple

from tilegate.ir import Module
from tilegate.ir.dims import Range, is_batch, ranges_of
from tilegate.ir.sizes import Bindings


class Spread(NamedTuple):
    """Three sizes of one dimension, each the same factor above the last."""

    small: int
    middle: int
    large: int


# What stands for a range that has no end.
USUAL_LENGTHS, USUAL_BATCHES = Range(32, 512), Range(1, 4)
# A batch and a length for each workload, the typical one first. Small ones abound, since a poor tile idles cores there.
MIXES = (("small", "middle"), ("small", "small"), ("middle", "small"), ("middle", "large"), ("large", "middle"))


def workloads_of(module: Module) -> list[Bindings]:
    """List the workloads, the typical one first. They are all equal if every dimension has a hint."""
    ranges, shapes = ranges_of(module), [param.type.shape for param in module.main.body.params]
    # A graph loop's variable may be in a kernel's shapes too, and counts as 0.
    workloads: list[defaultdict[str, int]] = [defaultdict(int) for _ in MIXES]
    for dim in module.dims:
        counts_a_batch = is_batch(dim, shapes)
        spread = _spread(ranges[dim.name], USUAL_BATCHES if counts_a_batch else USUAL_LENGTHS)
        for workload, (batch, length) in zip(workloads, MIXES, strict=True):
            workload[dim.name] = getattr(spread, batch if counts_a_batch else length) if dim.hint is None else dim.hint
    return list(workloads)


def typical_workload(module: Module) -> Bindings:
    return workloads_of(module)[0]


def _spread(range_: Range, usual: Range) -> Spread:
    assert usual.high is not None
    ratio = usual.high // usual.low
    large = max(usual.high, ratio * range_.low) if range_.high is None else range_.high
    small = range_.nearest(max(1, min(usual.low, large // ratio)))
    return Spread(small, round((small * large) ** 0.5), large)
