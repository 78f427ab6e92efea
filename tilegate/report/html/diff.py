"""Two texts of a function, line against line. Ops are renumbered by any change, so their numbers do not count."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal, NamedTuple

from tilegate.report.html.listing import Line

MAX_SEARCH = 20_000  # pairs of lines in one gap; `difflib` is quadratic


class Row(NamedTuple):
    """One line of a diff."""

    kind: Literal["same", "removed", "added"]
    line: Line
    other: Line | None = None  # the same op on the other side


def diff(before: Sequence[Line], after: Sequence[Line]) -> list[Row]:
    rows: list[Row] = []
    i = j = 0
    for next_i, next_j in [*_matches(list(map(_key, before)), list(map(_key, after))), (len(before), len(after))]:
        rows += [Row("removed", line) for line in before[i:next_i]] + [Row("added", line) for line in after[j:next_j]]
        if next_i < len(before):
            old, new = before[next_i], after[next_j]
            same = old.code == new.code
            rows += [Row("same", new, old)] if same else [Row("removed", old, new), Row("added", new, old)]
        i, j = next_i + 1, next_j + 1
    return rows


def _key(line: Line) -> str:
    """Make the key that a line is matched by.

    An op is known by its result, so that one whose type or attributes changed still meets its earlier self.
    """
    code = line.code.lstrip()
    if code.startswith("%"):
        return code.partition(" ")[0].rstrip(":,")
    if code.startswith(("func ", "kernel ", "for(")):
        return code.partition("(")[0]
    return "module" if code.startswith("module ") else line.code


def _matches(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    """Pair the equal keys of two sides, in order.

    Keys that each side has once are the anchors. In SSA that is most of them, so only small gaps need a search.
    """
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *_anchors(old, new), (len(old), len(new))]):
        if i >= 0:
            yield i, j
        a, b = old[i + 1 : next_i], new[j + 1 : next_j]
        if a == b:
            yield from ((i + 1 + k, j + 1 + k) for k in range(len(a)))
        elif 0 < len(a) * len(b) <= MAX_SEARCH:
            for block in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
                yield from ((i + 1 + block.a + k, j + 1 + block.b + k) for k in range(block.size))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Find the longest run of keys that each side has once, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {key: j for j, key in enumerate(new) if in_new[key] == in_old[key] == 1}
    pairs = [(i, places[key]) for i, key in enumerate(old) if key in places]
    ends: list[int] = []  # for each length, the pair that ends a run of it soonest
    previous: list[int | None] = []
    for number, (_, j) in enumerate(pairs):
        length = bisect_left(ends, j, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [number]
    run, at = [], ends[-1] if ends else None
    while at is not None:
        run.append(pairs[at])
        at = previous[at]
    return run[::-1]
