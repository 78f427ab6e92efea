"""How much a run may repeat. A run that is certain to pass a limit is stopped before it has done the work."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tilegate.errors import PastLimit
from tilegate.ir import Module, Op, Region, Size
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import Trait, Trap, has
from tilegate.ops.attributes import GraphLoop
from tilegate.ops.layout import tensor_bytes
from tilegate.ops.typing import aliases, call_parts

MAX_LOOP_TRIPS = 100_000
MAX_NESTED_TRIPS = 1_000_000  # of a loop and those inside it
MAX_LOOP_BYTES = 16 << 30  # that those trips compute, all of which a check keeps
MAX_EXPANDED_OPS = 10_000_000
TOO_MANY_TRIPS = "too-many-trips"


@dataclass(frozen=True)
class Cost:
    trips: int = 0
    bytes: int = 0

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(self.trips + times * other.trips, self.bytes + times * other.bytes)


@dataclass(frozen=True)
class _Body:
    """What a loop's trips have in common."""

    new_bytes: tuple[Size, ...]  # of each value that every trip computes anew
    inner_loops: tuple[Op, ...]
    repeats_its_condition: bool


_BODIES: WeakKeyDictionary[Op, _Body] = WeakKeyDictionary()


class LoopBudget:
    """What one loop and those inside it have used. Its methods raise `Trap` at a limit."""

    def __init__(self) -> None:
        self.spent = Cost()

    def enter(self, loop: Op, sizes: Bindings) -> Cost:
        """Admit a loop, and return what each of its trips costs, apart from the loops inside it."""
        if (trips := _certain_trips(loop, sizes)) > MAX_LOOP_TRIPS:
            raise Trap(TOO_MANY_TRIPS, f"has {trips:,} trips, past the limit of {MAX_LOOP_TRIPS:,}")
        _require_affordable(self.spent.plus(_certain_cost(loop, sizes)))
        return _trip_cost(loop, sizes)

    def begin_trip(self, loop: Op, trip: int, cost: Cost, limit: int | None) -> None:
        if trip == MAX_LOOP_TRIPS:
            raise unending()
        if trip == 1 and _body(loop).repeats_its_condition and (limit is None or limit > MAX_LOOP_TRIPS):
            raise Trap(
                TOO_MANY_TRIPS,
                f"has a condition that stays true, so it cannot end within the limit of {MAX_LOOP_TRIPS:,} trips",
            )
        self.spent = self.spent.plus(cost)
        _require_affordable(self.spent)

    def may_reach_the_limit(self, cost: Cost, limit: int | None) -> bool:
        """Tell whether nothing but its condition can stop a loop before it has taken too many trips."""
        return (limit is None or limit > MAX_LOOP_TRIPS) and cost.bytes * MAX_LOOP_TRIPS <= MAX_LOOP_BYTES


def unending() -> Trap:
    return Trap(TOO_MANY_TRIPS, f"has not ended within the limit of {MAX_LOOP_TRIPS:,} trips")


def _require_affordable(cost: Cost) -> None:
    if cost.trips > MAX_NESTED_TRIPS:
        limit = f"the limit of {MAX_NESTED_TRIPS:,} for loops within loops"
        raise Trap(TOO_MANY_TRIPS, f"needs {cost.trips:,} trips or more, past {limit}")
    if cost.bytes > MAX_LOOP_BYTES:
        limit = f"the limit of {MAX_LOOP_BYTES >> 30} GiB for one loop"
        raise Trap(TOO_MANY_TRIPS, f"computes {cost.bytes / 2**30:,.1f} GiB or more over its trips, past {limit}")


def _certain_trips(loop: Op, sizes: Bindings) -> int:
    view = GraphLoop(loop)
    return 0 if view.conditional or view.trips is None else _if_known(view.trips, sizes)


def _certain_cost(loop: Op, sizes: Bindings) -> Cost:
    """Work out the least that a loop costs, whatever the values are."""
    each = _trip_cost(loop, sizes)
    for inner in _body(loop).inner_loops:
        each = each.plus(_certain_cost(inner, sizes))
    return Cost().plus(each, _certain_trips(loop, sizes))


def _trip_cost(loop: Op, sizes: Bindings) -> Cost:
    return Cost(1, sum(_if_known(size, sizes) for size in _body(loop).new_bytes))


def _if_known(size: Size, sizes: Bindings) -> int:
    return max(0, evaluate(size, sizes)) if names_in(size) <= sizes.keys() else 0


def _body(loop: Op) -> _Body:
    if loop not in _BODIES:
        view = GraphLoop(loop)
        body, changing = view.body, _changing_ops(view.body, view.var)
        computed = [op for op in changing if not op.regions and not has(op, Trait.MOVEMENT | Trait.RENAMES)]
        # A conditional loop carries its condition first, so that is true whenever the body runs.
        changed = {value.name for value in (*body.params[1:], *(each for op in changing for each in op.results))}
        _BODIES[loop] = _Body(
            tuple(tensor_bytes(value.type) for op in computed for value in op.results),
            tuple(op for op in body.ops if op.kind == "loop"),
            view.conditional and body.yields[0] not in changed,
        )
    return _BODIES[loop]


def _changing_ops(body: Region, var: str) -> list[Op]:
    """List the ops of a loop's body whose results can differ from trip to trip."""
    names, found = {param.name for param in body.params}, []
    for op in body.ops:
        inside = list(Region((), (op,)).walk())
        counts = any(var in names_in(tuple(each.attrs.values())) for each in inside)
        # A kernel may read the trip without naming it in its call.
        if counts or any(each.kind == "call" for each in inside) or not names.isdisjoint(op.reads):
            found.append(op)
            names.update(value.name for value in op.results)
    return found


def require_few_ops(module: Module) -> None:
    """Refuse a module whose calls expand to more ops than a run could go through."""
    counts: dict[str, int] = {}
    waiting = [(module.entry, False)]
    while waiting:
        name, is_ready = waiting.pop()
        if is_ready:
            counts[name] = len(module.functions[name].ops) + sum(counts[each] for each in _callees(module, name))
        elif name not in counts:
            counts[name] = 0
            waiting += [(name, True), *((each, False) for each in _callees(module, name))]
    if counts[module.entry] > MAX_EXPANDED_OPS:
        raise PastLimit(f"With its calls expanded, the graph is past the limit of {MAX_EXPANDED_OPS:,} ops.")


def _callees(module: Module, name: str) -> list[str]:
    function = module.functions[name]
    known = aliases(function)
    named = (call_parts(op, known)[0] for op in function.ops if op.kind == "call")
    return [callee for callee in named if callee is not None and callee in module.functions]
