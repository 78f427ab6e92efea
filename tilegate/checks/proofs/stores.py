"""Claims that a kernel stores every element of each output.

That is "for each element there is a trip", which a solver finds hard. So the trip is worked out from the element, by
undoing the store's offset. If that trip misses the element, the loops are searched for another before any is blamed.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from tilegate.checks.proofs.claims import Breach, Claim, Clause, Topic, all_of, below, is_met, no_more
from tilegate.checks.proofs.effects import Effect
from tilegate.checks.sanitizers import NOT_FULLY_WRITTEN
from tilegate.ir import Expr, Function, Size, symbol
from tilegate.ir.sizes import Bindings, evaluate, maximum, names_in, substitute
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy

MAX_SEARCHED_TRIPS = 200_000


def store_claims(kernel: Function, effects: list[Effect]) -> Iterator[Claim]:
    by_output: dict[str, list[Effect]] = {}
    for effect in effects:
        if has(effect.op, Trait.STORES) and not has(effect.op, Trait.INDEXED):
            by_output.setdefault(effect.op.result.name, []).append(effect)
    for name, stores in by_output.items():
        shape = kernel.types[name].shape
        element = [symbol(f"element {axis}") for axis in range(len(shape))]  # no size's name has a space
        breach = (*all_of(map(below, element, shape)), *(_missed(store, element) for store in stores))
        yield Claim(Topic.STORES, breach, partial(_describe_gap, stores, element))


def _hits(store: Effect, element: Sequence[Expr]) -> list[Size]:
    """List the sizes that are all at least 0 where a trip writes an element.

    Where two of a tile's axes walk one of the tensor's, this says so of only some of the elements that it writes.
    """
    conditions = [below(0, count) for count in store.extent]
    for axis, (index, start) in enumerate(zip(element, Copy(store.op).offset, strict=True)):
        step, count = next(iter(store.walks(axis)), (1, 1))
        distance = index - start
        conditions += [no_more(0, distance // step), below(distance // step, count), -_absolute(distance % step)]
    return conditions


def _absolute(size: Size) -> Size:
    return maximum(size, -size)


def _missed(store: Effect, element: Sequence[Expr]) -> Clause:
    """Say that the trip which ought to write an element does not run, or does not write it."""
    trip = _trip_of(store, element)
    runs = [each for name, trips in store.loops for each in (trip[name], below(trip[name], substitute(trips, trip)))]
    return tuple(below(each, 0) for each in (*runs, *(substitute(each, trip) for each in _hits(store, element))))


def _trip_of(store: Effect, element: Sequence[Expr]) -> dict[str, Size]:
    trip: dict[str, Size] = {name: 0 for name, _ in store.loops}
    for index, start in zip(element, Copy(store.op).offset, strict=True):
        base = substitute(start, dict.fromkeys(trip, 0))
        strides = {name: substitute(start, {**dict.fromkeys(trip, 0), name: 1}) - base for name in trip}
        constant = {name: stride for name, stride in strides.items() if isinstance(stride, int) and stride > 0}
        rest = index - base
        for name, stride in sorted(constant.items(), key=lambda each: -each[1]):
            trip[name], rest = rest // stride, rest % stride
    return trip


def _describe_gap(stores: Sequence[Effect], element: Sequence[Expr], sizes: Bindings) -> Breach | None:
    output = stores[0].op.result
    if any(len(store.walks(axis)) > 1 for store in stores for axis in range(len(element))):
        return None
    if any(_may_write(store, element, sizes) for store in stores):
        return None
    index, shape = (list(evaluate(tuple(each), sizes)) for each in (element, output.type.shape))
    message = f"never writes element {index} of %{output.name}, whose shape is {shape}"
    return Breach(NOT_FULLY_WRITTEN.name, stores[0].op, message)


def _may_write(store: Effect, element: Sequence[Expr], sizes: Bindings) -> bool:
    """Tell whether some trip writes the element, or there are too many to be sure that none does."""
    hits = all_of(_hits(store, element))
    if not names_in(hits) <= {*sizes, *(name for name, _ in store.loops)}:
        return True
    trips = _trips(store.loops, sizes)
    return any(count >= MAX_SEARCHED_TRIPS or is_met(hits, trip) for count, trip in enumerate(trips))


def _trips(loops: Sequence[tuple[str, Size]], sizes: Bindings) -> Iterator[Bindings]:
    if not loops:
        yield sizes
        return
    (name, trips), *inner = loops
    for number in range(evaluate(trips, sizes)):
        yield from _trips(inner, {**sizes, name: number})
