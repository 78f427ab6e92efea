"""Finds the values of a dataflow that look like a given one, whatever their names, shapes or order of axes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from tilegate.checks.numerics.comparison import is_numeric
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.steps import Term
from tilegate.ir.dtypes import Array

SAMPLED = 64  # elements by which two values are compared
MAX_MATCHES = 4
MAX_PERMUTED_AXES = 5
_HUGE = 1e300  # stands in for infinity, and half of it for NaN


@dataclass(frozen=True)
class Match:
    """A term, and how to lay a value out as that term is."""

    term: Term
    distance: float = 0.0  # the mean relative difference of the sampled elements, from 0 to 1
    axes: tuple[int, ...] | None = None  # None if the value is laid out alike

    def laid_out(self, value: Any) -> Any:
        return value if self.axes is None else np.transpose(value, self.axes).reshape(self.term.value.shape)

    def laid_back(self, value: Any, shape: tuple[int, ...]) -> Any:
        """Undo `laid_out`, for a value of this shape."""
        if self.axes is None or not isinstance(value, np.ndarray):
            return value
        return value.reshape([shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))


class Lookalikes:
    def __init__(self, flow: Dataflow) -> None:
        self._buckets: defaultdict[tuple[object, int], _Bucket] = defaultdict(_Bucket)
        for term in (*flow.inputs.values(), *flow.terms):
            if is_numeric(like := term.equivalence.like):
                self._buckets[like.dtype, like.size].terms.append(term)

    def near(self, value: Any, limit: float) -> list[Match]:
        """List the terms within this distance of a value, the nearest first."""
        if not is_numeric(value) or (bucket := self._buckets.get((value.dtype, value.size))) is None:
            return []
        found = list(bucket.near(value, tuple(range(value.ndim)), limit))
        if not found or min(match.distance for match in found) > 1e-3:
            found += (match for axes in _other_orders(value, bucket) for match in bucket.near(value, axes, limit))
        return sorted(found, key=lambda match: (match.distance, match.axes is not None))[:MAX_MATCHES]


class _Bucket:
    """The terms of one dtype and one number of elements."""

    def __init__(self) -> None:
        self.terms: list[Term] = []

    @cached_property
    def samples(self) -> Array:
        for term in self.terms:
            if term.equivalence.sample is None:
                term.equivalence.sample = _sample(term.value)
        return np.array([term.equivalence.sample for term in self.terms])

    @cached_property
    def shapes(self) -> set[tuple[int, ...]]:
        return {_squeezed(term.equivalence.like.shape) for term in self.terms}

    def near(self, value: Array, axes: tuple[int, ...], limit: float) -> Iterator[Match]:
        sample = _sample(value.transpose(axes))
        sizes = np.abs(self.samples) + np.abs(sample)
        apart = np.abs(self.samples - sample) / np.where(sizes > 0, sizes, 1)
        distances = apart.sum(axis=1) / np.maximum(1, np.count_nonzero(sizes, axis=1))
        is_in_order = axes == tuple(range(value.ndim))
        within = np.flatnonzero(distances <= limit)
        ranked = sorted(within, key=lambda k: (distances[k], self.terms[k].value.shape != value.shape))
        for index in ranked[:MAX_MATCHES]:
            term = self.terms[index]
            is_alike = is_in_order and term.value.shape == value.shape
            yield Match(term, float(distances[index]), None if is_alike else axes)


def _other_orders(value: Array, bucket: _Bucket) -> Iterator[tuple[int, ...]]:
    """Yield each transposition of a value that has the shape of some term."""
    long = tuple(axis for axis, size in enumerate(value.shape) if size != 1)
    short = tuple(axis for axis in range(value.ndim) if axis not in long)
    for order in permutations(long) if len(long) <= MAX_PERMUTED_AXES else ():
        if order != long and tuple(value.shape[axis] for axis in order) in bucket.shapes:
            yield short + order


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _sample(value: Array) -> Array:
    picked = np.asarray(value.flat[_positions(value.size)], np.float64)
    return np.clip(np.nan_to_num(picked, nan=_HUGE / 2), -_HUGE, _HUGE)


@lru_cache(maxsize=1 << 10)
def _positions(size: int) -> Array:
    return np.arange(size) if size <= SAMPLED else np.random.default_rng(size).integers(0, size, SAMPLED)
