"""The cases of a tiled kernel: the sizes at which its own expressions, and its loops, behave differently."""

from collections.abc import Iterator
from itertools import combinations
from typing import TypeAlias

from tilegate.checks.proofs.claims import Formula, all_of, below, equal, no_more
from tilegate.checks.proofs.effects import Effect, effects_of
from tilegate.ir import Expr, Function, Size, symbol
from tilegate.ir.sizes import Atom, atoms_in, bounds, ceil_div, maximum, names_in, product, substitute, symbolic
from tilegate.ops.attributes import Loop, cores_of
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis

Case: TypeAlias = tuple[Formula, ...]  # sizes take it if they meet any of these, which name no variable of the kernel

MANY = 3
MORE_TRIPS = (4, 5, 6, 8, 16, 32, 64)


@analysis("value-cases")
def value_cases(kernel: Function, context: Context) -> list[Case]:
    """List the cases that may change what a kernel computes."""
    by_nests: dict[object, tuple[Effect, list[Expr]]] = {}
    for effect in context.analyse(effects_of, kernel):
        sizes = symbolic((tuple(effect.op.attrs.values()), effect.extent))
        by_nests.setdefault(effect.nests, (effect, []))[1].extend(sizes)
    cases = [case for effect, sizes in by_nests.values() for case in _cases(kernel, effect, sizes)]
    cases += [(equal(symbol(name), 1),) for name in sorted(names_in(_shapes(kernel)))]
    return [case for case in dict.fromkeys(cases) if case]


@analysis("schedule-cases")
def schedule_cases(kernel: Function, context: Context) -> list[Case]:
    """List the cases of a kernel's addresses and flag ids, and those in which one core takes up to many trips."""
    cases = list(context.analyse(value_cases, kernel, context))
    flags = [op.attrs["id"] for op in kernel.ops if "id" in op.attrs]
    places = symbolic((*flags, *(type_.address for type_ in kernel.types.values())))
    for effect in (each for each in context.analyse(effects_of, kernel) if each.op.kind == "for"):
        loop, around = Loop(effect.op), {*dict(effect.loops), *(Loop(nest).counter for nest in effect.nests)}
        cases += _cases(kernel, effect, [size for size in places if names_in(size) & around])
        trips = ceil_div(product(loop.trips), cores_of(kernel) if loop.spread else 1)
        for count in (1, 2, MANY, *MORE_TRIPS):
            cases.append(_on_some_trip(kernel, effect, all_of([no_more(count, trips)]), effect.nests[:-1]))
    return [case for case in dict.fromkeys(cases) if case]


def _shapes(kernel: Function) -> tuple[object, ...]:
    return tuple(type_.shape for type_ in kernel.types.values())


def _cases(kernel: Function, effect: Effect, sizes: list[Expr]) -> Iterator[Case]:
    """Yield the cases of sizes that stand in an effect's loops, and of the innermost of those loops."""
    moving = {*dict(effect.loops), *(Loop(nest).counter for nest in effect.nests)}
    for atom in dict.fromkeys(atom for size in sizes for atom in atoms_in(size)):
        for formula in _of_atom(atom, is_moving=bool(names_in(atom.args) & moving)):
            yield _on_some_trip(kernel, effect, formula, effect.nests)
    for trips in symbolic(Loop(effect.nests[-1]).trips) if effect.nests else ():
        for formula in (all_of([-trips]), equal(trips, 1), equal(trips, 2), all_of([no_more(MANY, trips)])):
            yield _on_some_trip(kernel, effect, formula, effect.nests[:-1])
    # What one round of an inner loop leaves behind shows only if there is another.
    each_repeats = all_of(below(1, trips) for _, trips in effect.loops if isinstance(trips, Expr))
    yield _on_some_trip(kernel, effect, each_repeats, effect.nests)


def _of_atom(atom: Atom, is_moving: bool) -> Iterator[Formula]:
    if atom.kind in ("min", "max"):
        sign = 1 if atom.kind == "min" else -1
        for winner in atom.args:
            yield all_of(below(sign * winner, sign * other) for other in atom.args if other != winner)
        yield from (equal(*pair) for pair in combinations(atom.args, 2))
    elif atom.kind != "name":
        dividend, divisor = atom.args
        has_wrapped = all_of([no_more(divisor, dividend)])
        yield has_wrapped
        if not is_moving:  # the trips before the last have had the other remainders
            yield all_of([below(dividend, divisor)])
            yield from ((*has_wrapped, *equal(dividend % divisor, rest)) for rest in (0, divisor - 1))


def _on_some_trip(kernel: Function, effect: Effect, formula: Formula, nests: tuple[object, ...]) -> Case:
    """Ask that a formula hold on the first trip of these nests, or on their last. Empty if sizes have no say in it."""
    around = Effect(effect.op, effect.nests[: len(nests)])
    first: dict[str, Size] = dict.fromkeys(filter(None, (Loop(nest).counter for nest in effect.nests)), 0)
    last = first | {name: maximum(0, count - 1) for name, count in around.counters(kernel).items()}
    for name, trips in around.loops:
        first[name], last[name] = 0, substitute(trips, last) - 1
    ways = []
    for trip in (first, last):
        runs = (below(0, trips) for _, trips in around.loops)
        clauses = [tuple(substitute(size, trip) for size in clause) for clause in (*all_of(runs), *formula)]
        if all(any(bounds(size)[1] >= 0 for size in clause) for clause in clauses):
            ways.append(tuple(dict.fromkeys(each for each in clauses if all(bounds(size)[0] < 0 for size in each))))
    return () if () in ways else tuple(dict.fromkeys(ways))
