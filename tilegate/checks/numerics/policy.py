"""The one tolerance policy: how far a pass, a witness or a device may move a value."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from tilegate.checks.numerics.comparison import Bound, holds_floats, parts_of, relative_bound
from tilegate.ir.dtypes import DTYPES
from tilegate.options import CheckOptions, Precision
from tilegate.pipeline import Pass

_CEILINGS = {8: 1e-10, 4: 1e-4, 2: 2e-2}  # by a float's bytes
_COARSEST_LAST: tuple[Precision | None, ...] = (None, "float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class Tolerance:
    """By default, each element may move by its own rounding noise. Integers move only where a rounding is in doubt."""

    exact: bool = False  # not one bit may move
    rtol: float | None = None  # the user's: `|got − want| ≤ rtol × (|want| + RMS of want)` takes the noise's place
    precision: Precision | None = None  # the noise is that of this type

    def allowing(self, precision: Precision | None) -> "Tolerance":
        """Return this tolerance, with the noise of at least so coarse a type."""
        return replace(self, precision=max(self.precision, precision, key=_COARSEST_LAST.index))

    @property
    def wording(self) -> str:
        if self.exact:
            return "bit for bit"
        if self.rtol is not None:
            return f"to {self.rtol:g}"
        return f"to the noise of {self.precision}" if self.precision else "to their rounding noise"


def ceiling(want: Any, precision: Precision | None = None) -> Bound:
    """Return the bound that a value gets from its type alone.

    Noise is never let excuse more than this without a look at the layers, and it is all there is to go by for a graph
    that has no form in our IR.
    """
    if (parts := parts_of(want)) is not None:
        return [ceiling(part, precision) for part in parts]
    if not holds_floats(want):
        return 0.0
    width = min(want.itemsize, max(2, DTYPES[precision].bits // 8)) if precision else want.itemsize
    return relative_bound(want, _CEILINGS.get(width, 0.0))


@dataclass(frozen=True)
class Policy:
    options: CheckOptions

    def precision_of(self, step: Pass) -> Precision | None:
        return self.options.precision.get(step.name, step.precision)

    def for_passes(self, steps: Iterable[Pass]) -> Tolerance:
        """Return what these passes, one after another, are held to."""
        steps, options = list(steps), self.options
        precision = self._coarsest(steps)
        if all(step.exact for step in steps) and not precision and not options.pass_tolerance:
            return Tolerance(exact=True)
        rtol = options.tolerance if options.pass_tolerance is None else options.pass_tolerance
        return Tolerance(rtol=rtol, precision=precision)

    def for_outputs(self, steps: Iterable[Pass] = ()) -> Tolerance:
        """Return what the outputs are held to, against a witness, once these passes have run."""
        return Tolerance(rtol=self.options.tolerance, precision=self._coarsest(steps))

    def _coarsest(self, steps: Iterable[Pass]) -> Precision | None:
        return max(map(self.precision_of, steps), key=_COARSEST_LAST.index, default=None)
