"""Which job of one build stands for which job of another.

Jobs pair by name and target. Where a build has several of those, they pair by `dims`, and then by the closest request.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

from tilegate.store.history.models import SetMeasures
from tilegate.store.history.results import Entry, by_model

T = TypeVar("T")
Pair = tuple[Entry | None, Entry | None]


class Distance(NamedTuple):
    """How two requests differ, the weightiest first."""

    other_dims: bool
    other_graph: bool
    other_target: bool
    sizes_apart: float
    other_files: int
    other_options: int
    other_input_names: bool


def pairs(before: Iterable[Entry], after: Iterable[Entry]) -> Iterator[Pair]:
    """Yield each job of either side once, with its counterpart if it has one.

    A job with a `pass_limit` checked only part of the pipeline, so it never stands for a whole one.
    """
    old, new = by_model(before), by_model(after)
    for model in sorted(old.keys() | new.keys()):
        olds, news = old.get(model, []), new.get(model, [])
        if is_plain(olds, news):
            yield olds[0], news[0]
            continue
        for bisects in (False, True):
            yield from _closest_first(*([job for job in side if job.bisects == bisects] for side in (olds, news)))


def is_plain(olds: Sequence[Entry], news: Sequence[Entry]) -> bool:
    """Tell whether a model has one job on each side, and those two pair, as is nearly always so."""
    return len(olds) == len(news) == 1 and olds[0].bisects == news[0].bisects


def counterparts(subjects: Iterable[Entry], others: Iterable[Entry]) -> dict[str, Entry]:
    """Give the counterpart of each subject that has one, by the subject's id."""
    return {subject.job_id: other for other, subject in pairs(others, subjects) if other and subject}


def distance(one: Entry, other: Entry) -> Distance:
    differing = {facet for facet, _ in one.facets.items() ^ other.facets.items()}
    files = differing & {"file", "weights", "inputs", "expected"}
    return Distance(
        other_dims="dims" in differing,
        other_graph="graph" in differing,
        other_target="target" in differing,
        sizes_apart=_sizes_apart(one.request.options.dims, other.request.options.dims),
        other_files=len(files),
        other_options=len(differing - files),
        other_input_names=[each.name for each in one.request.inputs] != [each.name for each in other.request.inputs],
    )


def input_sets(olds: Sequence[SetMeasures], news: Sequence[SetMeasures]) -> list[tuple[SetMeasures, int]]:
    """Pair two jobs' input sets, by file and then by sizes. Each old one comes with the new one's position."""
    if [(each.file, each.dims) for each in olds] == [(each.file, each.dims) for each in news]:
        return list(zip(olds, range(len(news)), strict=True))
    chosen = _match(olds, news, lambda old, new: (_sizes_apart(old.dims, new.dims), old.file != new.file), {})
    return [(olds[k], j) for j, k in sorted(chosen.items())]


def _closest_first(olds: Sequence[Entry], news: Sequence[Entry]) -> Iterator[Pair]:
    """Pair one model's jobs. Sizes that both sides have pair only with each other."""
    shared = {job.facets.get("dims") for job in olds} & {job.facets.get("dims") for job in news}

    def apart(old: Entry, new: Entry) -> tuple[Any, ...] | None:
        between = distance(old, new)
        if between.other_dims and shared & {old.facets.get("dims"), new.facets.get("dims")}:
            return None
        # Where the requests cannot tell which job is which, a failure must not find its own excuse.
        return (*between, old.fault == new.fault)

    places = {job.identity: k for k, job in enumerate(olds)} if news else {}
    equal = {j: places[job.identity] for j, job in enumerate(news) if places and job.identity in places}
    chosen = _match(olds, news, apart, equal)
    for j, job in enumerate(news):
        yield olds[chosen[j]] if j in chosen else None, job
    for k in sorted(set(range(len(olds))) - set(chosen.values())):
        yield olds[k], None


def _match(
    olds: Sequence[T], news: Sequence[T], apart: Callable[[T, T], tuple[Any, ...] | None], settled: Mapping[int, int]
) -> dict[int, int]:
    """Extend a map from new positions to old ones, the closest pairs first.

    A tie goes by position. `apart` gives None for two that may not pair.
    """
    chosen, free = dict(settled), set(range(len(olds))) - set(settled.values())
    candidates = product(free, (j for j in range(len(news)) if j not in settled))
    for _, k, j in sorted((gap, k, j) for k, j in candidates if (gap := apart(olds[k], news[j])) is not None):
        if k in free and j not in chosen:
            chosen[j] = k
            free.remove(k)
    return chosen


def _sizes_apart(one: Mapping[str, int], other: Mapping[str, int]) -> float:
    return sum(abs(math.log1p(one.get(dim, 0)) - math.log1p(other.get(dim, 0))) for dim in sorted({*one, *other}))
