"""The ways in which a float tensor can be known in terms of integer ones."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilegate.ir import Op
from tilegate.ir.dtypes import Array


class NotInteger(Exception):
    """A float cannot be had from integers, at least not as closely as float arithmetic gives it."""


def require(holds: object) -> None:
    if not holds:
        raise NotInteger


def compact(values: Any) -> Array:
    """Cut each axis along which nothing changes down to 1. The same number throughout becomes a scalar."""
    array = np.asarray(values, np.float64)
    require(array.size and np.isfinite(array).all())
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array.reshape(()) if array.size == 1 else array


def scalar(values: Array) -> float:
    require(values.size == 1)
    return float(values.item())


@dataclass(frozen=True, eq=False)
class Term:
    """`scale × (value − zero)`, where `value` names integers between `low` and `high`. The rest broadcast to it."""

    value: str
    low: int
    high: int
    scale: Array = field(default_factory=lambda: np.ones(()))
    zero: Array = field(default_factory=lambda: np.zeros(()))
    is_rounded: bool = False  # its integers are fixed-point numbers, each off by up to 1

    @property
    def reach(self) -> int:
        """The greatest size of `value − zero`."""
        return int(max(self.high - self.zero.min(), self.zero.max() - self.low))

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.zero.size == 1


@dataclass(frozen=True, eq=False)
class Affine:
    """A sum of terms and an offset, held between `low` and `high`, and then rearranged by `moves`.

    Moves are put off so that accumulators are requantised where they are made, and only narrow integers are moved.
    """

    terms: tuple[Term, ...]
    offset: Array = field(default_factory=lambda: np.zeros(()))
    low: float = -math.inf
    high: float = math.inf
    moves: tuple[Op, ...] = ()
    only_for_max: bool = False  # its least integer may stand for a padding of -inf

    @property
    def is_clamped(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    @property
    def term(self) -> Term:
        """Its one term, if it is nothing else."""
        require(len(self.terms) == 1 and not (self.is_clamped or self.moves or self.offset.any() or self.only_for_max))
        return self.terms[0]

    def times(self, factor: Array) -> "Affine":
        low, high = self.low, self.high
        if self.is_clamped:
            require(scalar(factor))
            low, high = sorted((low * scalar(factor), high * scalar(factor)))
        terms = tuple(replace(term, scale=compact(term.scale * factor)) for term in self.terms)
        return replace(self, terms=terms, offset=compact(self.offset * factor), low=low, high=high)

    def plus(self, addend: Array) -> "Affine":
        if self.is_clamped:
            shift = scalar(addend)
            return replace(self, offset=self.offset + shift, low=self.low + shift, high=self.high + shift)
        [first, *others] = self.terms
        if not others and (first.scale == 1).all() and not self.offset.any() and (addend == np.rint(addend)).all():
            return replace(self, terms=(replace(first, zero=compact(first.zero - addend)),))
        return replace(self, offset=compact(self.offset + addend))


@dataclass(frozen=True, eq=False)
class Rounded:
    """An affine form, rounded to the nearest even integer, plus `zero`, and held between `low` and `high`."""

    steps: Affine
    zero: int = 0
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False)
class Table:
    """A function of one tensor of integers, with its value for each of them from `start` on."""

    index: str
    start: int
    entries: Array
