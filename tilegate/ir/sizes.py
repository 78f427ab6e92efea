"""Symbolic sizes: integer polynomials over names, `//`, `%`, `min` and `max`.

A size that is a constant is always a plain `int`, and any other is an `Expr` in one canonical form,
so `==` means "provably equal". Every name stands for an integer that is at least 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True, order=True)
class Atom:
    """A name, or a function of sizes that does not simplify."""

    text: str
    kind: str = field(default="name", compare=False)
    args: tuple[Size, ...] = field(default=(), compare=False)


class Expr:
    """A size that is not a constant: a polynomial over atoms, in canonical form."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        # Positive terms first and the constant last, which is how people write them.
        self.terms = dict(sorted(terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])))
        self.text = _polynomial(self.terms, lambda atom: atom.text)

    @cached_property
    def names(self) -> frozenset[str]:
        atoms = [atom for monomial in self.terms for atom in monomial]
        nested = (names_in(arg) for atom in atoms for arg in atom.args)
        return frozenset(atom.text for atom in atoms if atom.kind == "name").union(*nested)

    @cached_property
    def outgrows(self) -> frozenset[str]:
        """The names that are only added to it, so that each can take it past any size which lacks that name."""
        added = {atoms[0].text: atoms for atoms, times in self.terms.items() if len(atoms) == 1 and times > 0}
        plain = {name: atoms for name, atoms in added.items() if atoms[0].kind == "name"}
        others = [Expr({atoms: 1}).names for atoms in self.terms if atoms not in plain.values()]
        return frozenset(plain).difference(*others)

    @cached_property
    def source(self) -> str:
        """Python that computes this size from a mapping `s`."""
        return _polynomial(self.terms, _atom_source)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is symbolic, so it is neither true nor false")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _add(self, other)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)


Size: TypeAlias = int | Expr
Monomial: TypeAlias = tuple[Atom, ...]


def symbol(name: str) -> Expr:
    """Make the size that a name stands for."""
    return Expr({(Atom(name),): 1})


def terms_of(size: Size) -> Mapping[Monomial, int]:
    """Get a size's monomials, each with its coefficient."""
    return size.terms if isinstance(size, Expr) else {(): size}


_NO_NAMES: frozenset[str] = frozenset()


def names_in(value: object) -> frozenset[str]:
    """Find the names in a size, or in nested tuples that hold sizes."""
    if isinstance(value, tuple):
        return _NO_NAMES.union(*[size.names for size in symbolic(value)])
    return value.names if isinstance(value, Expr) else _NO_NAMES


def symbolic(items: tuple[Any, ...]) -> list[Expr]:
    """List the sizes that are no plain integers, through nested tuples."""
    found = []
    for item in items:
        if type(item) is Expr:
            found.append(item)
        elif isinstance(item, tuple):
            found += symbolic(item)
    return found


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return ceil_div(size, multiple) * multiple


def minimum(*sizes: Size) -> Size:
    """Take the least of the sizes, leaving out those that provably cannot be it."""
    return _extreme("min", *sizes)


def maximum(*sizes: Size) -> Size:
    """Take the greatest of the sizes, leaving out those that provably cannot be it."""
    return _extreme("max", *sizes)


# What can be proved.

Interval: TypeAlias = tuple[float, float]
Ranges: TypeAlias = Mapping[str, Interval]
_ANY: Ranges = {}


def bounds(size: Size, ranges: Ranges = _ANY) -> Interval:
    """Find the least and greatest value, ends included. A name with no range is anything from 0 up."""
    if isinstance(size, int):
        return size, size
    low: float = 0
    high: float = 0
    for monomial, coefficient in size.terms.items():
        term: Interval = (coefficient, coefficient)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in term for b in _atom_bounds(atom, ranges)]
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    return low, high


def at_most(a: Size, b: Size, ranges: Ranges = _ANY, depth: int = 3) -> bool:
    """Tell whether `a <= b` can be proved. False means "not proved", not "greater"."""
    if not ranges and isinstance(a, Expr) and not a.outgrows <= names_in(b):
        return False
    slack = b - a
    if bounds(slack, ranges)[0] >= 0:
        return True
    for monomial, coefficient in terms_of(slack).items():
        if depth and len(monomial) == 1 and monomial[0].kind in ("min", "max"):
            rest = slack - Expr({monomial: coefficient})
            cases = (at_most(0, rest + coefficient * arg, ranges, depth - 1) for arg in monomial[0].args)
            return all(cases) if (monomial[0].kind == "min") == (coefficient > 0) else any(cases)
    return False


def differ(a: Size, b: Size) -> bool:
    """Tell whether `a != b` can be proved."""
    return a != b and (at_most(a + 1, b) or at_most(b + 1, a))


# Evaluation.

Bindings: TypeAlias = Mapping[str, int]


def evaluator(value: object) -> Callable[[Bindings], Any]:
    """Compile a size, or nested tuples of sizes, into a function of the names' values."""
    return _compile(_source(value))


def evaluate(value: Any, bindings: Bindings) -> Any:
    """Make every size in `value` an integer, through nested tuples. Anything else is kept."""
    if isinstance(value, tuple):
        return tuple(evaluate(item, bindings) for item in value)
    return _compile(value.source)(bindings) if isinstance(value, Expr) else value


def evaluate_each(size: Size, columns: Mapping[str, Any]) -> Any:
    """Evaluate a size at many points at once, given an array of values for each name."""
    return _compile(size.source, on_arrays=True)(columns) if isinstance(size, Expr) else size


def atoms_in(size: Size) -> Iterator[Atom]:
    """Yield a size's atoms, and those in their arguments."""
    for atom in (atom for monomial in terms_of(size) for atom in monomial):
        yield atom
        for arg in atom.args:
            yield from atoms_in(arg)


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """Put sizes in place of names."""
    if not names_in(size) & values.keys():
        return size
    total: Size = 0
    for monomial, coefficient in terms_of(size).items():
        total += coefficient * product(_substitute_atom(atom, values) for atom in monomial)
    return total


def _substitute_atom(atom: Atom, values: Mapping[str, Size]) -> Size:
    if atom.kind == "name":
        return values.get(atom.text, symbol(atom.text))
    return _FUNCTIONS[atom.kind](*(substitute(arg, values) for arg in atom.args))


@lru_cache(maxsize=1 << 14)
def _compile(source: str, on_arrays: bool = False) -> Callable[[Bindings], Any]:
    # The source is ours alone: integers, operators, and names only as quoted keys.
    scope: dict[str, object] = {"__builtins__": {}, "min": min, "max": max, "div": _divide, "mod": _remainder}
    if on_arrays:
        scope |= {"div": np.floor_divide, "mod": np.remainder}  # which also give 0 for a divisor of 0
        scope |= {"min": lambda *args: reduce(np.minimum, args), "max": lambda *args: reduce(np.maximum, args)}
    function: Callable[[Bindings], Any] = eval(f"lambda s: {source}", scope)
    return function


def _source(value: object) -> str:
    if isinstance(value, tuple):
        return f"({''.join(_source(item) + ',' for item in value)})"
    if isinstance(value, Expr):
        return value.source
    if value is None or isinstance(value, int):
        return repr(value)
    raise TypeError(f"{value!r} is not a size")


def _atom_source(atom: Atom) -> str:
    if atom.kind == "name":
        return f"s[{atom.text!r}]"
    args = [_source(arg) for arg in atom.args]
    if atom.kind in ("min", "max"):
        return f"{atom.kind}({', '.join(args)})"
    if isinstance(atom.args[1], int):
        return f"(({args[0]}) {atom.kind} {args[1]})"
    return f"{'div' if atom.kind == '//' else 'mod'}({args[0]}, {args[1]})"


# Canonical form. A model has few sizes, which meet again in every layer, pass and proof.


@lru_cache(maxsize=1 << 15)
def _add(a: Expr, b: Size) -> Size:
    return _collect([*a.terms.items(), *terms_of(b).items()])


@lru_cache(maxsize=1 << 15)
def _multiply(a: Expr, b: Size) -> Size:
    pairs = ((left, right) for left in a.terms.items() for right in terms_of(b).items())
    return _collect((tuple(sorted(m + n)), c * d) for (m, c), (n, d) in pairs)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    return Expr(total) if any(total) else total.get((), 0)


def _polynomial(terms: Mapping[Monomial, int], spell: Callable[[Atom], str]) -> str:
    text = ""
    for monomial, coefficient in terms.items():
        factors = [spell(atom) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + "*".join(factors)
    return text


def _binary(kind: str, a: Size, b: Size) -> Expr:
    left, right = (str(size) if str(size).replace("_", "").isalnum() else f"({size})" for size in (a, b))
    return Expr({(Atom(f"({left} {kind} {right})", kind, (a, b)),): 1})


@lru_cache(maxsize=1 << 12, typed=True)
def _divide(a: Size, b: Size) -> Size:
    """Divide, rounding down. By zero it gives 0, so that the sizes of empty tensors stay defined."""
    if isinstance(b, Expr):
        quotient = _exact_quotient(a, b)
        return _binary("//", a, b) if quotient is None else quotient
    if b == 0 or isinstance(a, int):
        return a // b if b else 0
    if b < 0:
        return _divide(-a, -b)
    whole = _collect((monomial, c // b) for monomial, c in a.terms.items() if c % b == 0 or not monomial)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(c for monomial, c in rest.terms.items() if monomial))
    return whole + _binary("//", _collect((monomial, c // common) for monomial, c in rest.terms.items()), b // common)


def _remainder(a: Size, b: Size) -> Size:
    if isinstance(b, Expr):
        return _binary("%", a, b) if _exact_quotient(a, b) is None else 0
    if b == 0 or isinstance(a, int):
        return a % b if b else 0
    rest = _collect((monomial, c % b) for monomial, c in a.terms.items())
    return rest if isinstance(rest, int) else _binary("%", rest, b)


def _exact_quotient(a: Size, b: Expr) -> Size | None:
    """Divide two polynomials, or give None if that leaves a remainder."""
    quotient: Size = 0
    divisor, scale = max(b.terms.items(), key=_degree)
    for _ in range(64):
        if a == 0:
            return quotient
        monomial, coefficient = max(terms_of(a).items(), key=_degree)
        atoms = list(monomial)
        for atom in divisor:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if coefficient % scale:
            return None
        step = _collect([(tuple(atoms), coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return None


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


@lru_cache(maxsize=1 << 12, typed=True)
def _extreme(kind: str, *sizes: Size) -> Size:
    def beats(a: Size, b: Size) -> bool:
        return at_most(a, b) if kind == "min" else at_most(b, a)

    kept: list[Size] = []
    for size in (arg for each in sizes for arg in arguments_of(kind, each)):
        if not any(beats(other, size) for other in kept):
            kept = [*(other for other in kept if not beats(size, other)), size]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=str)
    return Expr({(Atom(f"{kind}({', '.join(map(str, kept))})", kind, tuple(kept)),): 1})


def arguments_of(kind: str, size: Size) -> tuple[Size, ...]:
    """List what a `min` or a `max` chooses among. Any other size is its own one choice."""
    match list(terms_of(size).items()):
        case [((atom,), 1)] if atom.kind == kind:
            return atom.args
    return (size,)


def _atom_bounds(atom: Atom, ranges: Ranges) -> Interval:
    if atom.kind == "name":
        return ranges.get(atom.text, (0, math.inf))
    lows, highs = zip(*(bounds(arg, ranges) for arg in atom.args), strict=True)
    if atom.kind in ("min", "max"):
        return (min(lows), min(highs)) if atom.kind == "min" else (max(lows), max(highs))
    if lows[1] < 0:
        return -math.inf, math.inf
    if atom.kind == "%":
        return 0, max(0, min(highs[1] - 1, highs[0] if lows[0] >= 0 else math.inf))
    if lows[1] == highs[1] > 0:
        low, high = (end if math.isinf(end) else end // lows[1] for end in (lows[0], highs[0]))
        return low, high
    return min(0, lows[0]), max(0, highs[0])


_FUNCTIONS: dict[str, Callable[..., Size]] = {"min": minimum, "max": maximum, "//": _divide, "%": _remainder}
