"""Questions about symbolic sizes. What cannot be proved is decided by the input sets, and kept as a guard.

One program serves every input set that meets its guards. The others get a program of their own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from tilegate.ir import Guard, Size
from tilegate.ir.sizes import Bindings, at_most, differ, evaluate, maximum, minimum, names_in, substitute, symbol
from tilegate.ops import IllTyped
from tilegate.simulator.binding import holds, value_digest


class NotStatic(Exception):
    """The answer changes from one trip of a loop to the next, so that loop has to be unrolled."""


class Unequal(IllTyped):
    """Two sizes that the graph needs to be equal are not, on the lead input set."""

    def __init__(self, message: str, a: Size, b: Size) -> None:
        super().__init__(message)
        self.difference = a - b


@dataclass(frozen=True)
class Example:
    """One input set, with the sizes that it gives the dimensions."""

    inputs: Mapping[str, Any]
    sizes: Bindings


class Assumptions:
    """The guards and pinned inputs of a program under construction, and the input sets that still meet them."""

    def __init__(self, examples: Sequence[Example]) -> None:
        # The largest leads: at size 1, too many things are equal by accident.
        self.examples = sorted(examples, key=lambda example: -sum(example.sizes.values()))
        self.guards: dict[tuple[Size, str, Size], Guard] = {}
        self.pinned: dict[str, str] = {}
        self.notes: list[str] = []
        self.node = ""  # the node being imported, which guards and notes name
        self.trips: dict[str, Size | None] = {}  # the counters of the loops being built

    @property
    def lead(self) -> Example:
        return self.examples[0]

    def checkpoint(self) -> Callable[[], None]:
        """Make a function that forgets all that is assumed after now."""
        saved = self.examples, dict(self.guards), dict(self.pinned), list(self.notes)

        def restore() -> None:
            self.examples, self.guards, self.pinned, self.notes = saved

        return restore

    @contextmanager
    def counting(self, counter: str, trips: Size | None) -> Iterator[None]:
        self.trips[counter] = trips
        try:
            yield
        finally:
            del self.trips[counter]

    def at_most(self, a: Size, b: Size) -> bool:
        if at_most(a, b) or at_most(b + 1, a):
            return at_most(a, b)
        if counters := names_in(b - a) & self.trips.keys():
            return self._on_every_trip(b - a, max(counters))
        if self._now(a) <= self._now(b):
            self._assume(a, "<=", b)
            return True
        self._assume(b + 1, "<=", a)
        return False

    def _on_every_trip(self, slack: Size, counter: str) -> bool:
        """Decide whether `0 <= slack`. If it is linear in the counter, the first and the last trip decide for all."""
        trips, first = self.trips[counter], substitute(slack, {counter: 0})
        slope = substitute(slack, {counter: 1}) - first
        if trips is not None and slack == first + slope * symbol(counter):
            answer = self.at_most(0, first)
            if answer == self.at_most(0, first + slope * maximum(trips - 1, 0)):
                return answer
        raise NotStatic(f"the sign of {slack} depends on a loop's trip")

    def minimum(self, a: Size, b: Size) -> Size:
        """Take the less of two sizes.

        It is plainly one of them if that holds on every input set, which keeps later sizes simple.
        """
        if at_most(a, b) or at_most(b, a):
            return minimum(a, b)
        if names_in((a, b)) & self.trips.keys():
            return a if self.at_most(a, b) else b
        for low, high in ((a, b), (b, a)):
            if all(self._now(low, example) <= self._now(high, example) for example in self.examples):
                self._assume(low, "<=", high)
                return low
        return minimum(a, b)

    def maximum(self, a: Size, b: Size) -> Size:
        least = self.minimum(a, b)
        return b if least == a else a if least == b else maximum(a, b)

    def equal(self, a: Size, b: Size) -> bool:
        if a == b or differ(a, b):
            return a == b
        if self._now(a) == self._now(b):
            self._assume(a, "==", b)
            return True
        if self.at_most(a, b):  # these are asked for their guards, which keep the two sizes apart
            self.at_most(b, a)
        return False

    def same(self, a: Size, b: Size) -> Size:
        """Choose the simpler of two sizes that the graph needs to be equal."""
        if not self.equal(a, b):
            raise Unequal(f"the sizes {a} and {b} must be equal{self.where(a, b)}", a, b)
        return min(a, b, key=lambda size: (not isinstance(size, int), len(str(size)), str(size)))

    def broadcast(self, a: Size, b: Size) -> tuple[Size, Size]:
        """Rewrite two sizes so that they are equal, or one is a literal 1."""
        if a == b or 1 in (a, b):
            return a, b
        readings: list[tuple[Size, Size]] = [(a, b), (a, 1), (b, 1)]
        for examples in (self.examples, self.examples[:1]):
            for left, right in readings:
                if all(self._now(left, example) == self._now(right, example) for example in examples):
                    size = self.same(left, right)
                    return (size, size) if (left, right) == (a, b) else (1, b) if left == a else (a, 1)
        raise Unequal(f"the sizes {a} and {b} do not broadcast{self.where(a, b)}", a, b)

    def static(self, size: Size) -> int:
        """Specialise the program on this size."""
        if isinstance(size, int):
            return size
        value = self._now(size)
        if (size, "==", value) not in self.guards:
            self._assume(size, "==", value)
            self.notes.append(f"Specialised on {size} = {value}, for {self.node}.")
        return value

    def pin(self, name: str) -> Any:
        """Specialise the program on this input's value."""
        if name not in self.pinned:
            self.pinned[name] = digest = value_digest(self.lead.inputs[name])
            self.examples = [example for example in self.examples if value_digest(example.inputs[name]) == digest]
            self.notes.append(f"Specialised on the values of the input {name!r}, for {self.node}.")
        return self.lead.inputs[name]

    def where(self, *sizes: Size) -> str:
        """Write the end of a message about these sizes: what the dims in them are."""
        dims = [f"{name}={size}" for name, size in self.lead.sizes.items() if name in names_in(sizes)]
        return f", with {', '.join(dims)}" if dims else ""

    def _now(self, size: Size, example: Example | None = None) -> int:
        if not names_in(size) <= self.lead.sizes.keys():
            raise NotStatic(f"{size} depends on a loop's trip")
        value: int = evaluate(size, (example or self.lead).sizes)
        return value

    def _assume(self, left: Size, relation: Literal["==", "<="], right: Size) -> None:
        guard = self.guards.setdefault((left, relation, right), Guard(left, relation, right, f"for {self.node}"))
        self.examples = [example for example in self.examples if holds(guard, example.sizes)]
