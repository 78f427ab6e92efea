"""Numerics after each pass: run only what the pass changed, on the values kept from before it.

A value keeps its name from pass to pass, and with it its meaning. Since every op is given kept operands, an error
cannot cascade, and the first pass that moves a value is the culprit.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilegate.checks.numerics import locating
from tilegate.checks.numerics.baseline import Baseline, run_whole
from tilegate.checks.numerics.comparison import Comparison, compare, describe
from tilegate.checks.numerics.strangers import first_stranger
from tilegate.checks.numerics.tolerances import QUANTISED, tolerances
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.numerics.versions import Version
from tilegate.checks.registry import reported
from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import dtype_name, is_float
from tilegate.ir.rewrite import fill_slots
from tilegate.pipeline import Pass
from tilegate.report import Finding
from tilegate.simulator import Stopped
from tilegate.simulator.stream.unrolling import is_straight
from tilegate.targets import Target

WIDE_SHARE = 1e-9  # sound reorderings agree to about 1e-15 in float64
WIDE_FLOOR = 1e-12  # for results that cancel to nothing; scaled down for small operands

VALUES_UNCHANGED = reported(
    "values-unchanged",
    "NUMERIC_MISMATCH",
    """A pass changed what the program computes.

    A pass that leaves arithmetic and tile shapes alone must be bit-exact. One that may reorder arithmetic is judged
    with both sides run in float64. The finding gives the tensor, the worst element and any pattern; compare the op in
    the `Before` and `After` snapshots. A plug-in or another compiler's pass is held to the outputs' tolerances.""",
)


@dataclass
class Outcome:
    method: str = "nothing that is computed changed"
    error: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    whole: bool = False  # the baselines are now whole runs of this very module


class Stepwise:
    """`share` is how far any pass may move a float. With `every_call`, a kernel is run for more than its first call."""

    def __init__(
        self, module: Module, baselines: list[Baseline], target: Target, share: float = 0.0, every_call: bool = False
    ) -> None:
        self.current, self.baselines = Version(module, target), baselines
        self.share, self.every_call = share, every_call

    def step(self, module: Module, step: Pass) -> Outcome:
        """Hold the module that a pass gave against the current one, and make it the current one."""
        before, after, outcome = self.current, Version(module, self.current.target), Outcome()
        self.current = after
        if step.foreign and module.functions == before.module.functions and module.digest == before.module.digest:
            return outcome
        changes = [] if step.foreign else list(after.changes(before, self.every_call))
        # A kernel can be judged alone if nothing but kernels changed. Allocated calls share memory otherwise.
        alone = module.has("tiled") and not self.every_call and _only_kernels_changed(before, after, changes)
        outcome.whole = step.foreign or (module.has("allocated") and not (alone and is_straight(module)))
        if not outcome.whole and not changes and before.main is after.main:
            return outcome
        for index, baseline in enumerate(self.baselines):
            try:
                if baseline.since is not None and (outcome.whole or not alone):
                    baseline = run_whole(before.module, baseline.case, before.target)
                trial = _Trial(before, after, baseline, outcome, step.exact, self.share)
                if alone and not outcome.whole:
                    self.baselines[index] = trial.kernels(changes)
                elif not outcome.whole:
                    self.baselines[index] = trial.changed(changes)
                else:
                    self.baselines[index] = trial.by_outputs() if step.foreign else trial.whole()
            except Stopped as stopped:
                outcome.findings.append(trapped(module, stopped, baseline.case.index))
            if outcome.findings:
                break
        return outcome


def _only_kernels_changed(before: Version, after: Version, changes: list[tuple[Op, Op | None]]) -> bool:
    alike = (old is not None and after.callee(op) and before.frame(old) == after.frame(op) for op, old in changes)
    return before.main.body.yields == after.main.body.yields and all(alike)


@dataclass
class _Trial:
    """One pass, on one input set."""

    before: Version
    after: Version
    baseline: Baseline
    outcome: Outcome
    exact: bool
    share: float

    def kernels(self, changes: list[tuple[Op, Any]]) -> Baseline:
        """No call's result is passed on, so the program need not run whole, though its roundings may have moved."""
        baseline, made = self.baseline, {}
        if changes and "float64" not in self.outcome.method:
            self.outcome.method = f"{len(changes)} changed kernels, bit for bit"
        for op, old in changes:
            results = zip(op.results, self.after.run(op, baseline), self._made_by(old), strict=True)
            for index, (value, got, want) in enumerate(results):
                made[value.name, self.after.code(self.after.callee(op))] = got
                if not self._settles(value.name, op, old, got, want):
                    self.outcome.method = f"{len(changes)} changed kernels, in float64"
                    self._widened(op, old, index)
        if made:
            replaced = {name for name, _ in made}
            baseline.since = {key: x for key, x in (baseline.since or {}).items() if key[0] not in replaced} | made
        return baseline

    def _made_by(self, old: Op) -> list[Any]:
        since, code = self.baseline.since, self.before.code(self.before.callee(old))
        if since is None:
            return [self.baseline.values[value.name] for value in old.results]
        if all((value.name, code) in since for value in old.results):
            return [since[value.name, code] for value in old.results]
        return self.before.run(old, self.baseline)

    def changed(self, changes: list[tuple[Op, Op | None]]) -> Baseline:
        values, unsettled = self.baseline.values, False
        if changes and "float64" not in self.outcome.method:
            self.outcome.method = f"{len(changes)} changed ops, bit for bit"
        for op, old in changes:
            for index, (value, got) in enumerate(zip(op.results, self.after.run(op, self.baseline), strict=True)):
                if value.name not in self.before.main.types or value.name not in values:
                    values[value.name] = got
                elif self._settles(value.name, op, old, got, values[value.name]):
                    pass
                elif old is None:
                    unsettled = True
                else:
                    self.outcome.method = f"{len(changes)} changed ops, in float64"
                    self._widened(op, old, index)
        returned = zip(
            self.after.module.output_names, self.before.main.body.yields, self.after.main.body.yields, strict=False
        )
        for name, was, new in returned:
            unsettled |= was != new and not self._settles(name, self.after.ops.get(new), None, values[new], values[was])
        if unsettled and not self.outcome.findings:
            self.outcome.method = "the whole program, in float64"
            case = self.baseline.case
            then, now = (run_whole(each.module, case, each.target, wide=True) for each in (self.before, self.after))
            self._first_difference(then, now, max(WIDE_SHARE, self.share), _floor(case.inputs.values()))
        if changes and (self.share or not self.exact) and not self.outcome.findings:
            # Values may have moved, and later passes are held to these bit for bit.
            return run_whole(self.after.module, self.baseline.case, self.after.target)
        self.baseline.values = {name: value for name, value in values.items() if name in self.after.main.types}
        return self.baseline

    def whole(self) -> Baseline:
        # Tiers hold values at their own width, so here a pass that reorders cannot be judged in float64.
        share = self.share if self.exact else max(self.share, *tolerances(self.after.module).values())
        self.outcome.method = f"the whole program, {f'to {share:g}' if share else 'bit for bit'}"
        rerun = run_whole(self.after.module, self.baseline.case, self.after.target)
        self._first_difference(self.baseline, rerun, share=share, floor=0.0)
        return rerun

    def by_outputs(self) -> Baseline:
        """A name may mean something else by now, so inner values only say where a difference in the outputs begins."""
        old, new = self.baseline, run_whole(self.after.module, self.baseline.case, self.after.target)
        given = self.share or (0.0 if self.exact else None)
        loose, tight = (
            {name: share if given is None else given for name, share in tolerances(self.before.module, each).items()}
            for each in (QUANTISED, 0.0)
        )
        self.outcome.method = f"the outputs, {'bit for bit' if given == 0 else 'to their tolerances'}"
        ends = zip(self.before.main.body.yields, self.after.main.body.yields, old.outputs, new.outputs, strict=True)
        for tensor, (was, name, want, got) in zip(self.after.module.output_names, ends, strict=True):
            if not compare(got, want, tight[was]).agrees:
                self._first_namesake(old, new, loose)
            self._note(compare(got, want, loose[was]), tensor, self.after.ops.get(name), None, got, want)
            if self.outcome.findings:
                break
        return new

    def _first_namesake(self, old: Baseline, new: Baseline, shares: dict[str, float]) -> None:
        for op in self.after.live:
            for name in (value.name for value in op.results if value.name in old.values and value.name in shares):
                got, want = new.values[name], old.values[name]
                if np.shape(got) == np.shape(want) and not (found := compare(got, want, shares[name])).agrees:
                    self._note(found, name, op, self.before.ops.get(name), got, want)
                    return

    def _settles(self, tensor: str, op: Op | None, old: Op | None, got: Any, want: Any) -> bool:
        """Compare in the values' own type. False if they differ in a way that a reordering might explain."""
        found = compare(got, want, self.share)
        if found.agrees or self.exact:
            self._note(found, tensor, op, old, got, want)
        return found.agrees or self.exact

    def _widened(self, op: Op, old: Op, index: int) -> None:
        got = self.after.run(op, self.baseline, wide=True)[index]
        want = self.before.run(old, self.baseline, wide=True)[index]
        floor = _floor(self.baseline.values.get(name) for name in op.reads)
        self._note(compare(got, want, max(WIDE_SHARE, self.share), floor), op.results[index].name, op, old, got, want)

    def _first_difference(self, old: Baseline, new: Baseline, share: float, floor: float) -> None:
        """Of two whole runs. Later values would only repeat its error."""
        after, known = self.after, self.before.ops.keys() & old.values.keys()
        names = [value.name for op in after.live for value in op.results if value.name in known]
        pairs = [(name, name, new.values[name], old.values[name]) for name in names]
        pairs += zip(after.module.output_names, after.main.body.yields, new.outputs, old.outputs, strict=False)
        for tensor, name, got, want in pairs:
            found = compare(got, want, share, floor)
            self._note(found, tensor, after.ops.get(name), self.before.ops.get(name), got, want)
            if self.outcome.findings:
                return

    def _note(self, found: Comparison, tensor: str, op: Op | None, old: Op | None, got: Any, want: Any) -> None:
        self.outcome.error = max(self.outcome.error, found.error)
        if found.wrong is None:
            return
        function, culprit, origin, now = self.after.main, op, None, None
        kernel = self.after.callee(op) if op else None
        if op and kernel and kernel.primitive and kernel.ops:
            now, then = self._record(self.after, op), self._record(self.before, old)
            function, culprit = kernel, locating.first_difference(kernel, then, now)
            traced = then.values.keys() & now.values.keys()
            origin = (traced and fill_slots(culprit.origin, op.origin)) or op.origin
            if not traced and old is not None and (stranger := self._stranger(kernel, op, old)):
                culprit, origin = stranger, tuple(dict.fromkeys([*fill_slots(stranger.origin, op.origin), *op.origin]))
        mismatch = found.mismatch(tensor, self.baseline.case.index, locating.pattern(found.wrong, got, want, now))
        message = f"changes {tensor}: {describe(mismatch)}"
        if not (culprit and culprit.origin) and old is not None:  # a plug-in's new op may not say where it came from
            origin = origin or old.origin
        finding = VALUES_UNCHANGED.at(self.after.module, function, culprit, message, mismatch=mismatch, origin=origin)
        self.outcome.findings.append(finding)

    def _stranger(self, kernel: Function, op: Op, old: Op) -> Op | None:
        values = self.baseline.values
        if (
            self.before.module.has("tiled")
            or not self.after.module.has("tiled")
            or not values.keys() >= {*old.reads, *op.reads}
        ):
            return None
        return first_stranger(
            kernel,
            (values[name] for name in old.reads),
            lambda observer: self.before.run(old, self.baseline, wide=True, observer=observer),
            lambda observer: self.after.run(op, self.baseline, wide=True, observer=observer),
        )

    def _record(self, version: Version, op: Op | None) -> locating.Recording:
        if op is None or not all(name in self.baseline.values or name in version.aliases for name in op.reads):
            return locating.Recording()
        return locating.record(lambda observer: version.run(op, self.baseline, observer=observer))


def _floor(operands: Iterable[Any]) -> float:
    floats = (x for x in operands if isinstance(x, np.ndarray) and x.size and is_float(dtype_name(x.dtype)))
    largest = max((float(np.abs(x).max()) for x in floats), default=1.0)
    return WIDE_FLOOR * (largest if largest < 1 else 1.0)
