"""Looks for the smallest sizes that meet a formula: by interval arithmetic where that settles it, and else with z3."""

import threading
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from tilegate.checks.proofs.claims import Formula
from tilegate.ir import Size
from tilegate.ir.sizes import Atom, Bindings, Monomial, Ranges, bounds, names_in, terms_of

# The solver is limited by its own count of steps, and not by seconds, so that a report can be repeated.
MAX_STEPS = 400_000
# Sizes divide as Python does, but give 0 for a divisor of 0. SMT-LIB rounds down only for a positive divisor.
_APPLIED = {
    "min": "(ite (<= a b) a b)",
    "max": "(ite (>= a b) a b)",
    "//": "(ite (> b 0) (div a b) (ite (= b 0) 0 (div (- a) (- b))))",
    "%": "(ite (> b 0) (mod a b) (ite (= b 0) 0 (- (mod (- a) (- b)))))",
}
_this_thread = threading.local()


class Answer(Enum):
    NO_SIZES = auto()
    UNKNOWN = auto()


@lru_cache(maxsize=1 << 12)  # most passes leave most claims as they were, and equal layers make equal claims
def smallest_sizes(formula: Formula, dims: tuple[str, ...]) -> Bindings | Answer:
    """Give each name a value from 0 up. The dims are made as small as they can be, one after another."""
    ranges = _ranges_in(formula)
    if any(all(bounds(size, ranges)[1] < 0 for size in clause) for clause in formula):
        return Answer.NO_SIZES
    # Products are first taken for free variables. What no such values can meet, no sizes can, and that is far easier.
    if _Query(formula, dims, is_first_try=True).check() is Answer.NO_SIZES:
        return Answer.NO_SIZES
    return _Query(formula, dims, is_first_try=False).smallest(dims)


def _ranges_in(formula: Formula) -> Ranges:
    """Read off the upper limits that stand alone, as those of a static loop's variables do."""
    ranges = {}
    for clause in (clause for clause in formula if len(clause) == 1):
        match list(terms_of(clause[0]).items()):
            case [((), int(limit)), ((atom,), -1)] if atom.kind == "name":
                ranges[atom.text] = 0, limit
    return ranges


class _Query:
    """A formula in SMT-LIB, which z3 reads many times faster than its Python classes build one."""

    def __init__(self, formula: Formula, dims: Sequence[str], is_first_try: bool) -> None:
        import z3

        self.is_linear = is_first_try
        self.variables = {name: f"v{number}" for number, name in enumerate(sorted(names_in(formula).union(dims)))}
        self._products: dict[Monomial, str] = {}
        clauses = [f"(or {' '.join(f'(>= {self._term(size)} 0)' for size in clause)})" for clause in formula]
        declared = [*self.variables.values(), *self._products.values()]
        text = [f"(declare-const {name} Int) (assert (>= {name} 0))" for name in declared]
        # A context costs more than most queries do, so first tries share one. The last word is had in a fresh one,
        # where it cannot depend on earlier queries.
        if not hasattr(_this_thread, "context"):
            _this_thread.context = z3.Context()
        self.z3, self.solver = z3, z3.SimpleSolver(ctx=_this_thread.context if is_first_try else z3.Context())
        self.solver.set("rlimit", MAX_STEPS)
        self.solver.from_string("\n".join([*text, *(f"(assert {clause})" for clause in clauses)]))

    def smallest(self, dims: Sequence[str]) -> Bindings | Answer:
        if isinstance(found := self.check(), Answer):
            return found
        for dim in dims:
            low = 0
            while low < found[dim]:
                middle = (low + found[dim]) // 2
                if isinstance(smaller := self.check(self._variable(dim) <= middle), Answer):
                    low = middle + 1
                else:
                    found = smaller
            self.solver.add(self._variable(dim) == found[dim])
        return found

    def check(self, *assumptions: Any) -> Bindings | Answer:
        result = self.solver.check(*assumptions)
        if result != self.z3.sat:
            return Answer.NO_SIZES if result == self.z3.unsat else Answer.UNKNOWN
        model = self.solver.model()
        return {name: model.eval(self._variable(name), model_completion=True).as_long() for name in self.variables}

    def _variable(self, name: str) -> Any:
        return self.z3.Int(self.variables[name], self.solver.ctx)

    def _term(self, size: Size) -> str:
        terms = (f"(* {_number(times)} {self._product(monomial)})" for monomial, times in terms_of(size).items())
        return f"(+ 0 {' '.join(terms)})"

    def _product(self, monomial: Monomial) -> str:
        if self.is_linear and len(monomial) > 1 and all(atom.kind == "name" for atom in monomial):
            return self._products.setdefault(monomial, f"p{len(self._products)}")
        return f"(* 1 1 {' '.join(map(self._atom, monomial))})"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "name":
            return self.variables[atom.text]
        first, *others = map(self._term, atom.args)
        for other in others:
            first = f"(let ((a {first}) (b {other})) {_APPLIED[atom.kind]})"
        return first


def _number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"
