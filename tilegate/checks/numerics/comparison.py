"""How two values differ. NaN and infinity must match in place, and integers exactly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.ir.dtypes import Array, dtype_name, is_float
from tilegate.report.model import Mismatch

CHUNK = 1 << 20  # elements widened at a time, so that comparing costs little memory
HEAT_CELLS = 24


@dataclass(frozen=True)
class Comparison:
    error: float = 0.0  # the largest absolute difference; infinite if only one side is finite somewhere
    identical: bool = True
    wrong: Array | None = None  # where the difference is past the tolerance, if anywhere
    worst: tuple[int, ...] = ()
    got: str = ""
    want: str = ""

    @property
    def agrees(self) -> bool:
        return self.wrong is None

    def mismatch(self, tensor: str, input_set: int, pattern: str | None = None) -> Mismatch:
        assert self.wrong is not None
        count, size = int(np.count_nonzero(self.wrong)), self.wrong.size
        where = {"tensor": tensor, "input_set": input_set, "index": list(self.worst)}
        picture = {"shape": list(self.wrong.shape), "heat": _heat(self.wrong), "pattern": pattern}
        return Mismatch(**where, **picture, count=count, size=size, got=self.got, want=self.want)


def _heat(wrong: Array) -> list[list[float]]:
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    rows, columns = (np.linspace(0, size, min(size, HEAT_CELLS) + 1).astype(int) for size in grid.shape)
    counts = np.add.reduceat(np.add.reduceat(grid, rows[:-1], 0, np.int64), columns[:-1], 1)
    shares: list[list[float]] = (np.ceil(100 * counts / np.outer(np.diff(rows), np.diff(columns))) / 100).tolist()
    return shares


def describe(mismatch: Mismatch) -> str:
    values = f"{mismatch.count:,} of {mismatch.size:,} values differ"
    worst = f"at {mismatch.index} it has {mismatch.got} for {mismatch.want}"
    return f"{values}; {worst}" + (f" ({mismatch.pattern})" if mismatch.pattern else "")


def compare(got: Any, want: Any, share: float = 0.0, floor: float = 0.0) -> Comparison:
    """A float agrees if `|got − want| ≤ share × (|want| + RMS of want) + floor`."""
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return _compare_objects(got, want, share)
    if got.shape != want.shape or dtype_name(got.dtype) != dtype_name(want.dtype):
        return _unlike(*(f"{dtype_name(x.dtype)}{list(x.shape)}" for x in (got, want)))
    if got is want or np.array_equal(got, want):
        return Comparison()
    if is_float(dtype_name(want.dtype)) or want.dtype.kind == "c":
        return _compare_floats(got, want, share, floor)
    wrong = np.asarray(got != want)
    worst = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    error = math.inf if want.dtype.kind in "OUS" else np.abs(got.astype(np.float64) - want.astype(np.float64)).max()
    return Comparison(float(error), False, wrong, worst, str(got[worst]), str(want[worst]))


def _compare_floats(got: Array, want: Array, share: float, floor: float) -> Comparison:
    slack = share * _rms(want) + floor if share else floor
    wrong, error, furthest, worst = np.zeros(want.size, bool), 0.0, 0.0, 0
    with np.errstate(all="ignore"):
        for start, a, b in zip(range(0, want.size, CHUNK), _chunks(got), _chunks(want), strict=True):
            distance = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
            distance[np.isnan(distance)] = np.inf
            wrong[start : start + CHUNK] = past = np.isinf(distance) | (distance > share * np.abs(b) + slack)
            error = max(error, distance.max())
            if (far := distance[past].max(initial=0)) > furthest:
                furthest, worst = far, start + int(np.argmax(past & (distance == far)))
    if not furthest:
        return Comparison(float(error), identical=not error)
    at = tuple(map(int, np.unravel_index(worst, want.shape)))
    return Comparison(float(error), False, wrong.reshape(want.shape), at, str(got[at]), str(want[at]))


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, CHUNK):
        yield flat[start : start + CHUNK].astype(np.complex128 if flat.dtype.kind == "c" else np.float64)


def _rms(array: Array) -> float:
    """Of the finite elements. `hypot` keeps the squares of huge values from overflowing."""
    norm, count = 0.0, 0
    for chunk in _chunks(array):
        sizes = np.abs(chunk[np.isfinite(chunk)])
        if largest := sizes.max(initial=0):
            norm = math.hypot(norm, largest * float(np.linalg.norm(sizes / largest)) / math.sqrt(array.size))
        count += sizes.size
    return norm * math.sqrt(array.size / count) if count else 0.0


def _compare_objects(got: Any, want: Any, share: float) -> Comparison:
    """Sequences, maps and optionals, from the host."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        got, want = [np.asarray(got[key]) for key in want], [np.asarray(value) for value in want.values()]
    if isinstance(got, list | tuple) and isinstance(want, list | tuple) and len(got) == len(want):
        parts = [compare(a, b, share) for a, b in zip(got, want, strict=True)]
        return max(parts, key=lambda part: (not part.agrees, part.error), default=Comparison())
    return Comparison() if got is want else _unlike(f"{got!r:.40}", f"{want!r:.40}")


def _unlike(got: str, want: str) -> Comparison:
    return Comparison(math.inf, False, np.ones((), bool), (), got, want)


def is_vacuous(value: Any) -> bool:
    """Whether agreeing with it says next to nothing: it is empty, or all zero or NaN."""
    return (
        isinstance(value, np.ndarray) and value.dtype.kind not in "OUS" and not ((value != 0) & (value == value)).any()
    )
