"""Valid shapes: the conditions after `infer-dyn-shape`."""

import math
from collections.abc import Iterator
from itertools import islice, product

from tilegate.checks.registry import Subject, Violation, rule
from tilegate.checks.rules.types import values
from tilegate.ir import Expr, Size
from tilegate.ir.sizes import Interval, Ranges, bounds, evaluate, names_in
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Shaped, loops_in

MAX_CORNERS = 256


@rule("copy-has-valid-shape", "OP_NULL_POINTER", on="kernel", since="shaped")
def copy_has_valid_shape(subject: Subject) -> Iterator[Violation]:
    """Each copy-in has a `valid` attribute, which is its destination's valid shape.

    The copy engine is told how much to move by that attribute, so the two must agree.
    """
    for op in (op for op in subject.function.ops if has(op, Trait.COPY) and Shaped(op).has_shape):
        if (valid := Copy(op).valid) is None:
            yield Violation(op, "has no valid shape for its destination")
        elif op.result.type.valid not in (None, valid):
            yield Violation(op, f"copies {list(valid)} into a tile that has {op.result.type}")


@rule("result-has-valid-shape", "TENSOR_INVALID_VALID_SHAPE", on="kernel", since="shaped")
def result_has_valid_shape(subject: Subject) -> Iterator[Violation]:
    """Each op's output has a valid shape, of the tensor's rank.

    A pass that adds an op after `infer-dyn-shape` must give its result one.
    """
    for op, value in values(subject.function):
        if op is not None and value.type.valid is None:
            yield Violation(op, f"gives %{value.name} no valid shape")
        elif value.type.valid is not None and len(value.type.valid) != value.type.rank:
            yield Violation(op, f"gives %{value.name} a valid shape of another rank: {value.type}")


@rule("valid-shape-within-tile", "TENSOR_SHAPE_MISMATCH", on="kernel", since="shaped")
def valid_shape_within_tile(subject: Subject) -> Iterator[Violation]:
    """No valid extent exceeds its static dimension, as far as the ranges of loops and dimensions decide that.

    Clamp it with `min`. An extent that the ranges leave open is checked as the program runs. A temporary that nothing
    reads is exempt from both checks, and no more of it is written than its tile holds.
    """
    ranges, exact = _ranges(subject)
    for op, value in values(subject.function):
        if subject.uses.is_read(value.name):
            for axis, (extent, size) in enumerate(zip(value.type.valid or (), value.type.shape, strict=False)):
                if isinstance(size, int) and (reached := _reaches(extent, ranges, exact)) > size:
                    yield Violation(
                        op, f"has a valid extent of {extent}, up to {reached}, in axis {axis} of size {size}"
                    )


def _ranges(subject: Subject) -> tuple[Ranges, set[str]]:
    """Find the range of each loop variable and guarded dimension, and which of them surely reach both its ends."""
    ranges: dict[str, Interval] = {}
    for guard in subject.module.guards:
        for size, limit, is_upper in ((guard.left, guard.right, True), (guard.right, guard.left, False)):
            if isinstance(size, Expr) and size.text.isidentifier() and isinstance(limit, int):
                low, high = ranges.get(size.text, (0, math.inf))
                if guard.relation == "==":
                    ranges[size.text] = limit, limit
                else:
                    ranges[size.text] = (low, limit) if is_upper else (limit, high)
    exact = {name for name, (low, high) in ranges.items() if low == high}
    for loop in loops_in(subject.function):
        for name, trips in zip(loop.vars, loop.trips, strict=True):
            fewest, most = bounds(trips, ranges)
            repeated = name in ranges  # two loops may use one name
            ranges[name] = 0, max(most - 1, ranges.get(name, (0, 0))[1])
            if fewest == most > 0 and not repeated:
                exact.add(name)
            else:
                exact.discard(name)
    return ranges, exact


def _reaches(extent: Size, ranges: Ranges, exact: set[str]) -> float:
    """Find a value that the extent is sure to reach."""
    names = sorted(names_in(extent) & exact)
    if len(names) == len(names_in(extent)):
        corners = islice(product(*(map(int, ranges[name]) for name in names)), MAX_CORNERS)
        return max(int(evaluate(extent, dict(zip(names, corner, strict=True)))) for corner in corners)
    return bounds(extent, ranges)[0]
