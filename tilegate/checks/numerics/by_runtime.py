"""Compares two snapshots by what one runtime makes of both. This serves where our IR cannot stand for a snapshot."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilegate.checks.interface import INTERFACE_KEPT
from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.blame import VALUES_UNCHANGED
from tilegate.checks.numerics.comparison import (
    Bound,
    Comparison,
    all_finite,
    compare,
    describe,
    holds_floats,
    relative_bound,
)
from tilegate.checks.numerics.differential import OutputNoise
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.jitter import Jitter
from tilegate.checks.numerics.oracle import Oracle
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.registry import Place
from tilegate.frontends.source import Arrays
from tilegate.report import Finding
from tilegate.runtimes import NoAnswer, Runtime, Unimplemented


@dataclass
class RuntimeComparison:
    """`noise` is that of the earlier snapshot's outputs, if it has a form in our IR."""

    before: Oracle
    after: Oracle
    input_set: InputSet
    tolerance: Tolerance
    noise: OutputNoise | None

    def no_longer_runs(self) -> list[Finding]:
        """Report a snapshot that the runtime of the earlier one refuses, other than for an op that it lacks."""
        old, new = next(self._pairs(), (None, None))
        if old is None or new is None:
            return []
        answer = self.after.answer(new, self.input_set)
        if not isinstance(answer, NoAnswer) or isinstance(answer, Unimplemented):
            return []
        return [self.after.snapshot.validity.finding(f"{new.name} ran the graph before, and now cannot: {answer}")]

    def new_results(self) -> list[Finding]:
        """Report what a compiler's snapshot returns or overwrites, and the earlier one did not.

        Its signature need not show that, and no comparison of the earlier one's outputs would.
        """
        old, new = next(self._pairs(), (None, None))
        if old is None or new is None or not self.after.snapshot.shows_steps:
            return []
        want, got = self.before.answer(old, self.input_set), self.after.answer(new, self.input_set)
        if isinstance(want, NoAnswer) or isinstance(got, NoAnswer):
            return []
        return [INTERFACE_KEPT.finding(f"It has a new result: {name}.") for name in got if name not in want]

    def outcome(self) -> Outcome:
        if broken := self.no_longer_runs() or self.new_results():
            return Outcome("a run of the graph", findings=broken)
        for old, new in self._pairs():
            self.tolerance = self.tolerance.allowing(old.precision)
            self.noise = self.noise and self.noise.held_to(self.tolerance)
            want, got = self.before.answer(old, self.input_set), self.after.answer(new, self.input_set)
            if not isinstance(got, NoAnswer) and not isinstance(want, NoAnswer):
                return self._compare(old, new, got, want)
        return Outcome("nothing can run both it and the graph before it", compared=False)

    def _pairs(self) -> Iterator[tuple[Runtime, Runtime]]:
        for old in self.before.runtimes:
            new = self.after.named(old.name)
            if new is not None and not isinstance(self.before.answer(old, self.input_set), NoAnswer):
                yield old, new

    def _compare(self, old: Runtime, new: Runtime, got: Arrays, want: Arrays) -> Outcome:
        names = [name for name in want if all_finite(want[name]) or not self.input_set.probe]
        jitter = self._jitter(old)
        found = {name: self._of_output(name, got.get(name), want[name], jitter) for name in names}
        random = []
        if not all(each.agrees for each in found.values()):
            again = old.run(self.input_set.taken_by(self.before.snapshot))
            random = [name for name in found if not compare(again[name], want[name]).agrees]
        if not (found := {name: each for name, each in found.items() if name not in random}):
            return Outcome("its outputs are random, or not finite", compared=False, random=random)
        findings = [
            self._finding(name, each, got.get(name), want[name]) for name, each in found.items() if not each.agrees
        ]
        if findings:
            inner = next(self._inner_differences(old, new), None)
            findings = [inner, findings[0]] if inner and inner.message != findings[0].message else findings[:1]
        has_a_bound = self.noise is not None or self.tolerance.rtol is not None or self.tolerance.exact
        how = self.tolerance.wording if has_a_bound else "to the tolerance of their type, for want of a form in our IR"
        how = how if jitter is None else "to the noise that a rounding of the inputs gives them"
        error = max(each.error for each in found.values())
        return Outcome(f"the outputs, by {new.name}, {how}", error, findings, witness=new.name, random=random)

    def _jitter(self, runtime: Runtime) -> Jitter | None:
        """Return a measure of noise for a compiler's snapshot that our IR cannot stand for, if it has float inputs."""
        before = self.before.snapshot
        inputs = self.input_set.taken_by(before)
        is_wanted = before.shows_steps and self.noise is None and self.tolerance == Tolerance()
        return Jitter(runtime, inputs) if is_wanted and any(map(holds_floats, inputs.values())) else None

    def _of_output(self, name: str, got: Any, want: Any, jitter: Jitter | None) -> Comparison:
        found = compare(got, want)
        if found.agrees or found.types_differ or self.tolerance.exact:
            return found
        if jitter is not None:
            return compare(got, want, jitter.bound(name, want))
        if self.noise is None or self.tolerance.rtol is not None:
            return compare(got, want, self._bound_by_type(want))
        self.noise.compare(name, got)  # so that a near miss earns more samples
        return compare(got, want, self.noise.bound(name))

    def _bound_by_type(self, want: Any) -> Bound:
        rtol = self.tolerance.rtol
        return ceiling(want, self.tolerance.precision) if rtol is None else relative_bound(want, rtol)

    def _inner_differences(self, old: Runtime, new: Runtime) -> Iterator[Finding]:
        """Yield a finding for each inner value that kept its name and differs."""
        before, after = self.before.snapshot, self.after.snapshot
        shared = [name for name in after.inner_values() if name in before.inner_values()]
        try:
            want = old.run(self.input_set.taken_by(before), shared)
            answer = new.run(self.input_set.taken_by(after), shared)
        except NoAnswer:
            return
        got = {name: answer[name] for name in shared if name in answer}
        for name, found in localisation.same_named_differences(got, want, self._bound_by_type):
            yield self._finding(name, found, got[name], want[name])

    def _finding(self, name: str, found: Comparison, got: Any, want: Any) -> Finding:
        assert found.wrong is not None
        mismatch = found.mismatch(name, self.input_set.index, localisation.pattern(found.wrong, got, want))
        place = self.after.snapshot.inner_values().get(name, Place())
        return VALUES_UNCHANGED.in_place(place, f"changes {name}: {describe(mismatch)}", mismatch=mismatch)
