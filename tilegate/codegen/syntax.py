"""How numbers, sizes, types and comments are spelled in C.

Nothing that a user wrote is copied into code. Identifiers are made here, from a stem of ours and a number, and text
reaches a comment only through `comment`.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from tilegate.errors import Rejected
from tilegate.ir import Expr, Size
from tilegate.ir.dtypes import DTYPES, is_float
from tilegate.ir.sizes import Atom
from tilegate.ops.elementwise import cast

MAX_RANK = 16  # TG_MAX_RANK
MAX_COMMENT = 100

_FUNCTIONS = {"min": "tg_min", "max": "tg_max", "//": "tg_div", "%": "tg_mod"}


class Identifiers:
    """The C identifiers of one function's values and sizes."""

    def __init__(self, sizes: Mapping[str, str]) -> None:
        self.sizes, self.values = dict(sizes), dict[str, str]()
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem] - 1}"

    def size(self, size: Size) -> str:
        if not isinstance(size, Expr):
            return integer(size)
        text = ""
        for monomial, coefficient in size.terms.items():
            factors = [self._atom(atom) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, integer(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text

    def listed(self, sizes: Iterable[Size]) -> str:
        return ", ".join(map(self.size, sizes))

    def shape(self, sizes: tuple[Size, ...]) -> str:
        if len(sizes) > MAX_RANK:
            raise Rejected(f"The program has a value of rank {len(sizes)}, and the C runtime holds up to {MAX_RANK}.")
        return f"SHAPE({self.listed(sizes)})" if sizes else "SCALAR"

    def scalar(self, value: float | Expr, of: str) -> str:
        """Write a number as the type `of` holds it."""
        if isinstance(value, Expr):
            return f"INTEGER({self.size(value)})"
        with np.errstate(all="ignore"):
            held = cast(np.asarray(value), of)
        if not is_float(of):
            return f"INTEGER({integer(int(cast(held, 'int64')))})"
        number = float(cast(held, "float64"))
        special = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
        return f"REAL({number if math.isfinite(number) else special})"

    def _atom(self, atom: Atom) -> str:
        if atom.kind == "name":
            return self.sizes[atom.text]
        *others, text = map(self.size, atom.args)
        for other in reversed(others):
            text = f"{_FUNCTIONS[atom.kind]}({other}, {text})"
        return text


def integer(value: int) -> str:
    """Write an integer as a C literal. Raises `Rejected` if it needs more than 64 bits."""
    if not -(2**63) <= value < 2**63:
        raise Rejected(f"The program has the size {value}, which does not fit in 64 bits.")
    return "INT64_MIN" if value == -(2**63) else f"{value:d}"


def dtype(name: str) -> str:
    """Name a dtype as the C runtime does. Raises `Rejected` for one that only the host holds."""
    if name not in DTYPES:
        raise Rejected(f"The program has a value of type {name}, which only the host can hold, so it has no C form.")
    return f"TG_{name.upper()}"


def comment(text: str) -> str:
    """Write text as a comment.

    Without `*`, `?`, a backslash or a line break, no text can end a comment or reach the line after it.
    """
    plain = re.sub(r"[^A-Za-z0-9_ .,:/#\[\]-]", "_", text)
    return f"/* {plain if len(plain) <= MAX_COMMENT else plain[: MAX_COMMENT - 3] + '...'} */"
