"""Claims that a kernel's accesses to one element of an output are all on one pipe of one core, and so in order."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

from tilegate.checks.proofs.claims import Claim, Formula, Topic, all_of, below, equal, no_more, unequal
from tilegate.checks.proofs.effects import Effect
from tilegate.ir import Function, Size, symbol
from tilegate.ir.sizes import substitute
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Indexed, Loop, cores_of, named_pipe


def core_claims(kernel: Function, effects: list[Effect]) -> Iterator[Claim]:
    for output in dict.fromkeys(each.op.result.name for each in effects if has(each.op, Trait.STORES)):
        accesses = [each for each in effects if output in each.op.operands or _stores(each, output)]
        for first, second in combinations_with_replacement(accesses, 2):
            is_on_one_pipe = named_pipe(first.op) == named_pipe(second.op)
            if (_stores(first, output) or _stores(second, output)) and (cores_of(kernel) > 1 or not is_on_one_pipe):
                yield _apart(kernel, first, second, is_on_one_pipe)


def _stores(effect: Effect, output: str) -> bool:
    return has(effect.op, Trait.STORES) and effect.op.result.name == output


def _apart(kernel: Function, first: Effect, second: Effect, is_on_one_pipe: bool) -> Claim:
    """Claim that two accesses never meet. The second has loop variables of its own."""
    counters = (Loop(nest).counter for nest in second.nests)
    own = {name: symbol(f"other {name}") for name in (*dict(second.loops), *filter(None, counters))}

    def other(size: Size) -> Size:
        return substitute(size, own)

    runs = *_touches_something(first), *(tuple(map(other, clause)) for clause in _touches_something(second))
    breach = [*runs]
    if Copy(first.op).has_box and Copy(second.op).has_box:
        (low, high), (other_low, other_high) = first.corners(), second.corners()
        indexed = {Indexed(each.op).axis for each in (first, second) if has(each.op, Trait.INDEXED)}
        for axis in (axis for axis in range(len(low)) if axis not in indexed):
            breach += all_of([no_more(low[axis], other(other_high[axis])), no_more(other(other_low[axis]), high[axis])])
            if len(steps := {step for each in (first, second) for step, _ in each.walks(axis)}) == 1:
                breach += equal((low[axis] - other(other_low[axis])) % other(steps.pop()), 0)
    if not is_on_one_pipe:
        return Claim(Topic.CORES, tuple(breach))
    if first.nests[:1] == second.nests[:1] and first.nests and Loop(first.nests[0]).spread:
        breach.append(tuple(each for name in Loop(first.nests[0]).vars for each in unequal(symbol(name), own[name])))
    on_two_cores = below(0, (_turn(first) - other(_turn(second))) % cores_of(kernel))
    return Claim(Topic.CORES, tuple(breach), narrowings=[all_of([on_two_cores])])


def _touches_something(effect: Effect) -> Formula:
    return *effect.domain, *all_of(below(0, count) for count in effect.extent)


def _turn(effect: Effect) -> Size:
    """Number the trip of the loop that is spread, as cores take them."""
    turn: Size = 0
    for loop in (Loop(nest) for nest in effect.nests[:1] if Loop(nest).spread):
        for name, trips in zip(loop.vars, loop.trips, strict=True):
            turn = turn * trips + symbol(name)
    return turn
