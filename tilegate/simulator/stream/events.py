"""Walks the entry function along the path that a run took, which its launches reveal."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Literal, NamedTuple

from tilegate.ir import Module, Op, Region
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import Trait, has
from tilegate.ops.attributes import GraphLoop
from tilegate.simulator.limits import MAX_LOOP_TRIPS
from tilegate.simulator.stream.unrolling import Launch


class Event(NamedTuple):
    """One step of the entry function, as the arena sees it."""

    # "host" reads `sources` outside any kernel. "bind" makes each of `names` stand for its source, and "stack" adds
    # its source to it as one more row. "return" reads once all cores have ended.
    kind: Literal["call", "barrier", "host", "bind", "stack", "return"]
    op: Op
    sizes: Bindings
    sources: Sequence[str] = ()
    names: Sequence[str] = ()


def events_of(module: Module, launches: Sequence[Launch]) -> Iterator[Event]:
    """Yield a run's events, in order. If the run was cut short, so are the events."""
    body, own = module.main.body, set(module.main.ops)
    walker = _Walker(module, [launch for launch in launches if launch[0] in own])
    if not walker.launches:
        return
    sizes = walker.launches[0][1]
    try:
        yield from walker.region(body, sizes, {})
    except _Ended:
        return
    makers = {value.name: op for op in body.ops for value in op.results}
    yield from (Event("return", makers[name], sizes, (name,)) for name in body.yields if name in makers)


class _Ended(Exception):
    """The launches have no more to say."""


class _Walker:
    """Goes through the entry function, in step with a run's launches."""

    def __init__(self, module: Module, launches: list[Launch]) -> None:
        self.kernels, self.launches, self.next = {kernel.name for kernel in module.kernels}, launches, 0
        self.inside = {region: set(region.walk()) for op in module.main.ops for region in op.regions}

    def region(self, region: Region, sizes: Bindings, trips: Bindings) -> Iterator[Event]:
        """Yield a region's events. `trips` has the variables of the loops around it."""
        for op in region.ops:
            results = [value.name for value in op.results]
            if self._launches(op):
                if self.next == len(self.launches) or self.launches[self.next][0] is not op:
                    raise _Ended
                self.next += 1
                yield Event("barrier" if op.kind == "barrier" else "call", op, sizes, op.operands, results)
            elif op.kind == "if":
                yield from self._branch(op, sizes, trips)
            elif op.kind == "loop":
                yield from self._loop(op, sizes, trips)
            elif has(op, Trait.RENAMES) and op.operands:
                yield Event("bind", op, sizes, op.operands, results)
            elif op.operands:
                yield Event("host", op, sizes, op.operands)

    def _launches(self, op: Op) -> bool:
        return op.kind == "barrier" or (op.kind == "call" and op.callee in self.kernels)

    def _next_is_in(self, region: Region, trips: Bindings) -> bool:
        if self.next == len(self.launches):
            return False
        op, sizes = self.launches[self.next]
        return op in self.inside[region] and all(sizes.get(var) == trip for var, trip in trips.items())

    def _branch(self, op: Op, sizes: Bindings, trips: Bindings) -> Iterator[Event]:
        yield Event("host", op, sizes, op.operands)
        entered = [region for region in op.regions if self._next_is_in(region, trips)]
        silent = [region for region in op.regions if not any(map(self._launches, region.ops))]
        if not entered and not silent:
            raise _Ended
        taken = (entered or silent)[0]
        yield from self.region(taken, sizes, trips)
        yield Event("bind", op, sizes, taken.yields, [value.name for value in op.results])

    def _loop(self, op: Op, sizes: Bindings, trips: Bindings) -> Iterator[Event]:
        loop = GraphLoop(op)
        body, var, limit = loop.body, loop.var, evaluate(loop.trips, sizes)
        params, results = ([value.name for value in values] for values in (body.params, op.results))
        carried = len(params)
        yield Event("bind", op, sizes, op.operands, params)
        yield Event("bind", op, sizes, [""] * len(results[carried:]), results[carried:])  # the stacks start empty
        for trip in count():
            if trip == MAX_LOOP_TRIPS or (limit is not None and trip >= limit):
                break
            inner = {**sizes, var: trip}
            if loop.conditional:
                yield Event("host", op, inner, params[:1])
                if not self._next_is_in(body, trips) or self.launches[self.next][1].get(var, -1) < trip:
                    break
            yield from self.region(body, inner, {**trips, var: trip})
            yield Event("stack", op, inner, body.yields[carried:], results[carried:])
            yield Event("bind", op, inner, body.yields[:carried], params)
        yield Event("bind", op, sizes, params, results[:carried])
