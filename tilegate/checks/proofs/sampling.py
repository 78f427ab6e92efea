"""Chooses a few cheap sizes that between them take all of a kernel's cases."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from tilegate.checks.proofs.cases import Case
from tilegate.checks.proofs.claims import Formula, all_of, below
from tilegate.checks.proofs.domain import Domain
from tilegate.checks.proofs.effects import Effect
from tilegate.checks.proofs.sites import Path
from tilegate.checks.proofs.solver import Answer
from tilegate.ir import Size, symbol
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import Bindings, evaluate_each, maximum, substitute
from tilegate.ops.attributes import Matmul

# Each dim is tried at all of these while the others stay small, and then all together at random.
LADDER = np.unique(np.concatenate([np.arange(1100), np.geomspace(1100, 1 << 20, 120).astype(np.int64)]))
MIXED = 1500
THRIFT = 1.3  # sizes that cost this much more than a case needs are worth it if they take other cases too
# Work is counted in elements, which the simulator takes about a nanosecond for.
OP_WORK, MACS_AN_ELEMENT = 4000, 25


@dataclass(frozen=True)
class Sample:
    sizes: Bindings | None  # None for cases that the solver could neither find sizes for nor rule out
    cases: int  # that no costlier sample takes
    work: float


def work_of(effects: Sequence[Effect], value: Callable[[Size], Any], of_values: bool = True) -> Any:
    """Estimate what it costs to run a kernel, or only to unroll it. `value` gives a size as a number, or as many."""
    total = 0.0
    for effect in effects:
        first_trip = dict.fromkeys(dict(effect.loops), 0)

        def count(sizes: Sequence[Size], first_trip: Bindings = first_trip) -> Any:
            return reduce(np.multiply, (np.maximum(value(substitute(size, first_trip)), 0) for size in sizes), 1.0)

        elements = count(effect.extent) if of_values else 0
        if effect.op.kind == "matmul" and of_values:
            depth = count(effect.source[len(effect.source) - Matmul(effect.op).contract :])
            elements = elements * (1 + depth / MACS_AN_ELEMENT)
        total = total + count([trips for _, trips in effect.loops]) * (OP_WORK + elements)
    return total


class Points(dict[str, Array]):
    """Many sizes at once, as an array for each name. One that is defined by others is worked out on demand."""

    def __init__(self, columns: dict[str, Array], defined: dict[str, Size]) -> None:
        super().__init__(columns)
        self.defined, self.count = defined, len(next(iter(columns.values()), [0]))
        self._values: dict[Size, Array] = {}

    def __missing__(self, name: str) -> Array:
        return self.value(self.defined.get(name, 0))  # a counter is taken at its start

    def value(self, size: Size) -> Array:
        if size not in self._values:
            with np.errstate(all="ignore"):
                self._values[size] = np.broadcast_to(evaluate_each(size, self), self.count)
        return self._values[size]

    def meet(self, formula: Formula) -> Array:
        met = np.ones(self.count, bool)
        for clause in formula:
            met &= np.any([self.value(size) >= 0 for size in clause], axis=0)
        return met


def work_at(sizes: Bindings, work: Callable[..., Any]) -> float:
    """Apply an estimate of work to one set of sizes, in floats, since they may be huge."""
    point = Points({name: np.array([float(size)]) for name, size in sizes.items()}, {})
    return float(np.max(work(point.value)))


class Sampler:
    """Looks for sizes among a few thousand that the domain allows, and asks the solver only for what those miss."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._points: dict[Path, Points] = {}

    def samples(self, cases: Sequence[Case], path: Path, needs: Formula, work: Callable[..., Any]) -> list[Sample]:
        """Cover the cases, the costliest first. `work` is `work_of`, given all but its `value`."""
        if path not in self._points:
            self._points[path] = Points(self._columns, self._defined | _last_trips(path))
        points = self._points[path]
        costs = np.broadcast_to(work(points.value), points.count)
        is_allowed = points.meet((*path.facts, *needs))
        # At a size of 1 too much is equal by accident, and at 0 nothing is computed.
        least = np.min([points[name] for name in self._free], axis=0) if self._free else np.full(points.count, 2)
        taking, samples = [], []
        for case in cases:
            takers = is_allowed & np.any([points.meet(way) for way in case], axis=0)
            if takers.any():
                taking.append(next(best for floor in (2, 1, 0) if (best := takers & (least >= floor)).any()))
            else:
                samples += self._solved(case, (*path.facts, *needs), work)
        for index, taken in _cover(taking, costs):
            names = (*self.domain.dims, *dict(path.loops))
            sizes = self.domain.completed({name: int(points[name][index]) for name in names})
            samples.append(Sample(sizes, taken, float(costs[index])))
        return sorted(samples, key=lambda sample: sample.work)

    def _solved(self, case: Case, facts: Formula, work: Callable[..., Any]) -> list[Sample]:
        answers = [self.domain.smallest((*facts, *way)) for way in case]
        for sizes in (each for each in answers if not isinstance(each, Answer)):
            return [Sample(sizes, 1, work_at(sizes, work))]
        return [Sample(None, 1, np.inf)] if Answer.UNKNOWN in answers else []

    @cached_property
    def _free(self) -> list[str]:
        return [name for name in self.domain.dims if name not in self.domain.ties]

    @property
    def _defined(self) -> dict[str, Size]:
        return {**dict(self.domain.module.derived), **self.domain.ties}

    @cached_property
    def _columns(self) -> dict[str, Array]:
        base = self.domain.smallest(all_of(below(1, symbol(name)) for name in self._free))
        if isinstance(base, Answer):
            base = self.domain.smallest(())
        if isinstance(base, Answer) or not self._free:
            return {}
        scans = [
            self._allowed({name: LADDER if name == moving else np.full_like(LADDER, base[name]) for name in self._free})
            for moving in self._free
        ]
        random, mixed = np.random.default_rng(0), {}
        for name, scan in zip(self._free, scans, strict=True):
            values = np.append(scan[name], base[name])
            mixed[name] = values[(len(values) ** random.random(MIXED)).astype(int) - 1]  # small ones are the likelier
        return {name: np.concatenate([part[name] for part in (*scans, self._allowed(mixed))]) for name in self._free}

    def _allowed(self, columns: dict[str, Array]) -> dict[str, Array]:
        is_allowed = Points(columns, self._defined).meet((*self.domain.conditions, *all_of(self.domain.ties.values())))
        return {name: column[is_allowed] for name, column in columns.items()}


def _last_trips(path: Path) -> dict[str, Size]:
    return {name: 0 if trips is None else maximum(0, trips - 1) for name, trips in path.loops}


def _cover(taking: list[Array], costs: Array) -> Iterator[tuple[int, int]]:
    """Yield points until every case is taken, each with how many it takes. Each case has a mask of its points."""
    left = sorted(taking, key=lambda takers: -costs[takers].min())
    while left:
        affordable = left[0] & (costs <= THRIFT * costs[left[0]].min())
        gains = np.where(affordable, np.sum(left, axis=0), 0)
        index = int(np.argmin(np.where(gains == gains.max(), costs, np.inf)))
        yield index, int(gains[index])
        left = [takers for takers in left if not takers[index]]
