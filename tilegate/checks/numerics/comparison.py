"""Compares two values, each element to a bound of its own. NaN and infinity must match in place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilegate.ir.dtypes import Array, dtype_name, is_float
from tilegate.report.model import Mismatch

CHUNK = 1 << 20  # elements widened at a time, so that comparing costs little memory
HEAT_CELLS = 24

# A number for every element, an array with one for each, or for a sequence or a map a list of bounds.
Bound = Any


@dataclass(frozen=True)
class Comparison:
    error: float = 0.0  # the largest absolute difference; infinite if only one side is finite somewhere
    excess: float = 0.0  # the largest difference, as a multiple of its bound
    wrong: Array | None = None  # where the difference is past the bound, if anywhere
    worst: tuple[int, ...] = ()
    got: str = ""
    want: str = ""
    bound: float | None = None  # the worst element's
    types_differ: bool = False  # then `got` and `want` are the types

    @property
    def agrees(self) -> bool:
        return self.wrong is None

    @property
    def share_wrong(self) -> float:
        return 0.0 if self.wrong is None else np.count_nonzero(self.wrong) / self.wrong.size

    def reversed(self) -> "Comparison":
        return replace(self, got=self.want, want=self.got)

    def mismatch(self, tensor: str, input_set: int, pattern: str | None = None) -> Mismatch:
        assert self.wrong is not None
        return Mismatch(
            tensor=tensor,
            input_set=input_set,
            kind="type" if self.types_differ else "values",
            count=int(np.count_nonzero(self.wrong)),
            size=self.wrong.size,
            index=list(self.worst),
            got=self.got,
            want=self.want,
            bound=self.bound,
            pattern=None if self.types_differ else pattern,
            shape=list(self.wrong.shape),
            heat=_heat(self.wrong),
        )


def describe(mismatch: Mismatch) -> str:
    if mismatch.kind == "type":
        return f"it is {mismatch.got}, and should be {mismatch.want}"
    values = f"it has {mismatch.got} for {mismatch.want}"
    if mismatch.bound:
        values += f", where ±{mismatch.bound:.2g} is allowed"
    if mismatch.index:
        values = f"{mismatch.count:,} of {mismatch.size:,} values differ; at {mismatch.index} {values}"
    return values + (f" ({mismatch.pattern})" if mismatch.pattern else "")


def compare(got: Any, want: Any, bound: Bound = 0.0) -> Comparison:
    """Find where `|got − want|` is past the bound. An infinite bound excuses anything."""
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return _compare_objects(got, want, bound)
    if got.shape != want.shape or dtype_name(got.dtype) != dtype_name(want.dtype):
        return _unlike(got, want)
    if got is want or np.array_equal(got, want):
        return Comparison()
    if not is_numeric(want):
        wrong = np.asarray(got != want)
        at = _index(int(np.argmax(wrong)), wrong.shape)
        return Comparison(math.inf, math.inf, wrong, at, repr(str(got[at])), repr(str(want[at])))
    return _compare_numbers(got, want, np.broadcast_to(bound, want.shape))


def identical(got: Any, want: Any) -> bool:
    """Tell whether two values are equal, counting NaN as equal to NaN."""
    if got is want:
        return True
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return _compare_objects(got, want, 0.0).agrees
    if got.shape != want.shape or dtype_name(got.dtype) != dtype_name(want.dtype):
        return False
    unequal = got != want
    return not unequal.any() or not (unequal & ((got == got) | (want == want))).any()


def relative_bound(want: Any, rtol: float) -> Bound:
    """Return `rtol × (|want| + RMS of want)` for floats, and 0 for all else."""
    if (parts := parts_of(want)) is not None:
        return [relative_bound(part, rtol) for part in parts]
    if not holds_floats(want):
        return 0.0
    sizes = np.abs(want.astype(np.float64))
    return rtol * (np.where(np.isfinite(sizes), sizes, 0) + rms(want))


def rms(array: Array) -> float:
    """Return the root mean square of the finite elements. `hypot` keeps the squares of huge ones from overflowing."""
    norm, count = 0.0, 0
    for chunk in _chunks(array):
        sizes = np.abs(chunk[np.isfinite(chunk)].astype(np.float64))
        if largest := sizes.max(initial=0):
            norm = math.hypot(norm, largest * float(np.linalg.norm(sizes / largest)) / math.sqrt(array.size))
        count += sizes.size
    return norm * math.sqrt(array.size / count) if count else 0.0


def largest_finite(value: Any) -> float:
    sizes = np.abs(np.asarray(value, np.float64))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUS"


def are_numbers_of_one_type(got: Any, want: Any) -> bool:
    return is_numeric(got) and is_numeric(want) and (got.shape, got.dtype) == (want.shape, want.dtype)


def holds_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(dtype_name(value.dtype))


def all_finite(value: Any) -> bool:
    return not holds_floats(value) or bool(np.isfinite(value).all())


def is_vacuous(value: Any) -> bool:
    """Tell whether agreeing with a value says next to nothing: it is empty, or all zero or NaN."""
    return is_numeric(value) and not ((value != 0) & (value == value)).any()


def parts_of(value: Any) -> list[Any] | None:
    """Return what a sequence or a map of the host's holds, and None for any other value."""
    if isinstance(value, dict):
        return [np.asarray(value[key], np.float32) for key in sorted(value)]
    return list(value) if isinstance(value, list | tuple) else None


def distance(got: Array, want: Array) -> Array:
    """Return `|got − want|` in floats: 0 where they are equal or both NaN, and infinite where just one is NaN."""
    working = np.float32 if want.dtype.itemsize <= 2 or want.dtype == np.float32 else np.float64
    with np.errstate(all="ignore"):
        a: Array = np.asarray(got, working)
        b: Array = np.asarray(want, working)
        apart = np.asarray(np.abs(a - b))
        if not holds_floats(want):  # float64 cannot tell all large integers apart
            return np.asarray(np.maximum(apart, got != want))
        if np.isnan(apart).any():
            alike = (a == b) | (np.isnan(a) & np.isnan(b))
            apart = np.where(alike, 0, np.where(np.isnan(apart), np.inf, apart))
    return apart


def hypot(a: Array, b: Array) -> Array:
    """Return `np.hypot`, several times faster for float32, whose squares always fit a float64."""
    if a.dtype != np.float32 or b.dtype != np.float32:
        return np.asarray(np.hypot(a, b))
    return np.asarray(np.sqrt(np.square(a, dtype=np.float64) + np.square(b, dtype=np.float64)), np.float32)


def _compare_numbers(got: Array, want: Array, bounds: Array) -> Comparison:
    wrong, error, excess, worst = np.zeros(want.size, bool), 0.0, 0.0, (0.0, 0.0, 0)
    chunks = zip(range(0, want.size, CHUNK), _chunks(got), _chunks(want), _chunks(bounds), strict=True)
    for start, a, b, bound in chunks:
        apart = distance(a, b)
        wrong[start : start + CHUNK] = past = apart > bound
        with np.errstate(all="ignore"):
            multiples = apart / bound
        most = float(np.fmax.reduce(multiples, initial=0))  # 0 ÷ 0 counts as 0
        counted = apart if (is_bounded := np.isfinite(bound)).all() else apart[is_bounded]
        error, excess = max(error, float(counted.max(initial=0))), max(excess, most)
        if past.any():
            furthest = np.flatnonzero(past & (multiples == most))
            at = int(furthest[np.argmax(apart[furthest])]) if furthest.size else int(np.argmax(past))
            worst = max(worst, (float(multiples[at]), float(apart[at]), start + at))
    if not wrong.any():
        return Comparison(error, excess)
    place = _index(worst[2], want.shape)
    allowed = float(bounds[place])
    return Comparison(error, excess, wrong.reshape(want.shape), place, str(got[place]), str(want[place]), allowed)


def _compare_objects(got: Any, want: Any, bound: Bound) -> Comparison:
    """Compare sequences, maps and optionals, which come from the host."""
    ours, theirs = parts_of(got), parts_of(want)
    same_keys = not isinstance(want, dict) or (isinstance(got, dict) and got.keys() == want.keys())
    if ours is None or theirs is None or len(ours) != len(theirs) or not same_keys:
        return Comparison() if got is want else _unlike(got, want)
    bounds = bound if isinstance(bound, list) else [bound] * len(theirs)
    parts = [compare(*each) for each in zip(ours, theirs, bounds, strict=True)]
    return max(parts, key=lambda part: (not part.agrees, part.error), default=Comparison())


def _unlike(got: Any, want: Any) -> Comparison:
    return Comparison(math.inf, math.inf, np.ones((), bool), (), _type_of(got), _type_of(want), types_differ=True)


def _type_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    if isinstance(value, dict):
        return f"a map with the keys {', '.join(map(str, sorted(value)))}"[:80]
    return f"a sequence of {len(value)}" if isinstance(value, list | tuple) else "missing"


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def _index(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def _heat(wrong: Array) -> list[list[float]]:
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    rows, columns = (np.linspace(0, size, min(size, HEAT_CELLS) + 1).astype(int) for size in grid.shape)
    counts = np.add.reduceat(np.add.reduceat(grid, rows[:-1], 0, np.int64), columns[:-1], 1)
    shares: list[list[float]] = (np.ceil(100 * counts / np.outer(np.diff(rows), np.diff(columns))) / 100).tolist()
    return shares
