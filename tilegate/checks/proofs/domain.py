"""The sizes that a module accepts, and the smallest of them that meet a formula."""

from collections.abc import Callable, Sequence
from functools import cached_property

from tilegate.cache import digest_of
from tilegate.checks.proofs.claims import Formula, all_of, below, equal, is_met, no_more
from tilegate.checks.proofs.solver import Answer, smallest_sizes
from tilegate.ir import Module, Size, symbol
from tilegate.ir.dims import slacks_of
from tilegate.ir.sizes import Bindings, arguments_of, evaluate, names_in, substitute
from tilegate.simulator.binding import derive


class Domain:
    """All that a module's guards allow. `needs` are further sizes that must be at least 0."""

    def __init__(self, module: Module, needs: Sequence[Size] = ()) -> None:
        self.module = module
        self.dims = tuple(dim.name for dim in module.dims)
        slacks = (slack for guard in module.guards for slack in slacks_of(guard))
        self.conditions = all_of(dict.fromkeys([*slacks, *needs]))

    def smallest(self, formula: Formula) -> Bindings | Answer:
        """Give a value to each dim, derived size and name of the formula. A dim is 0 only if it has to be."""
        if () in formula or self._is_ruled_out_by_stacking(formula):
            return Answer.NO_SIZES
        found = smallest_sizes(self._spelled_out(formula), self.dims)
        if not isinstance(found, Answer) and not all(found[name] for name in self.dims):
            none_is_empty = all_of(below(0, symbol(name)) for name in self.dims)
            larger = smallest_sizes(self._spelled_out((*none_is_empty, *formula)), self.dims)
            found = found if isinstance(larger, Answer) else larger
        return found if isinstance(found, Answer) else self.completed(found)

    def completed(self, sizes: Bindings) -> dict[str, int]:
        """Work out the dims that others decide, and then the derived sizes."""
        return derive(self.module, {**sizes, **{name: evaluate(size, sizes) for name, size in self.ties.items()}})

    def lowered(self, sizes: Bindings, shows: Callable[[Bindings], bool]) -> Bindings:
        """Lower each dim in turn by bisection, as far as the sizes still show something."""
        for name in (name for name in self.dims if name not in self.ties):
            low = trial = 1
            while low < sizes[name]:
                smaller = self.completed({**sizes, name: trial})
                if min(smaller.values()) >= 0 and is_met(self.conditions, smaller) and shows(smaller):
                    sizes = smaller
                else:
                    low = trial + 1
                trial = (low + sizes[name]) // 2
        return sizes

    def by_label(self, sizes: Bindings) -> dict[str, int]:
        return {dim.label: sizes[dim.name] for dim in self.module.dims}

    @cached_property
    def digest(self) -> str:
        return digest_of(self.dims, self.conditions, self.module.derived)

    @cached_property
    def ties(self) -> dict[str, Size]:
        """The dims that an equality decides, each in terms of those that are free."""
        ties: dict[str, Size] = {}
        for guard in (guard for guard in self.module.guards if guard.relation == "=="):
            difference = substitute(guard.left - guard.right, ties)
            solutions = ((name, symbol(name) + sign * difference) for name in self.dims[::-1] for sign in (1, -1))
            for name, size in solutions:
                if name in names_in(difference) and names_in(size) <= set(self.dims) - {name}:
                    ties = {other: substitute(each, {name: size}) for other, each in ties.items()} | {name: size}
                    break
        return ties

    def _is_ruled_out_by_stacking(self, formula: Formula) -> bool:
        """Try knowing of each derived size only that it is at least each argument of its `max`.

        An address is the greatest end of the tensors below it. With whole chains of those, the solver gets lost.
        """
        used = names_in(formula)
        derived = {name: size for name, size in self.module.derived if name in used}
        floors = ((name, floor) for name, size in derived.items() for floor in arguments_of("max", size))
        facts = [no_more(floor, symbol(name)) for name, floor in floors]
        return bool(derived) and smallest_sizes((*all_of(facts), *formula), ()) is Answer.NO_SIZES

    def _spelled_out(self, formula: Formula) -> Formula:
        """Add to a formula what the module asks of its dims, and the meaning of each derived size in it."""
        facts, used = list(self.conditions), names_in((formula, self.conditions))
        for name, size in reversed(self.module.derived):
            if name in used:
                facts += equal(symbol(name), size)
                used |= names_in(size)
        return *facts, *formula
