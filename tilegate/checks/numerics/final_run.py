"""Runs the last module whole, through its arena, and holds its outputs to the first run's."""

from dataclasses import dataclass
from typing import Any

from tilegate.cache import Kind, NoDigest
from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.baseline import FirstRun
from tilegate.checks.numerics.comparison import Comparison, compare, describe, identical, relative_bound
from tilegate.checks.numerics.differential import OUTPUTS_MATCH, OutputNoise
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.traps import trapped
from tilegate.checks.numerics.validator import Validator
from tilegate.checks.recorder import Row
from tilegate.checks.registry import Place
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.runtimes.simulated import WholeRun, run_whole
from tilegate.simulator import ExecutionError, Mode, bind
from tilegate.simulator.stream.unrolling import is_straight, launches_of


@dataclass
class FinalRun:
    """Each pass has been held to the one before it, with tensors passed by reference. This adds what is left."""

    validator: Validator
    first: FirstRun
    tolerance: Tolerance

    def run(self, module: Module, mode: Mode | None = None) -> WholeRun:
        """Raises `ExecutionError`."""
        context = self.validator.transitions.context
        inputs = self.first.input_set.taken_by(self.validator.rows[0].left)
        entry = context.cache.entry(Kind.WHOLE_RUNS, lambda: (_all_that_it_computes(module, inputs), mode))
        if entry.value is not None:
            outputs = dict(zip(module.output_names, entry.value, strict=True))
            return WholeRun(outputs, launches_of(module, bind(module, inputs)))
        ran = run_whole(module, inputs, context.target, mode)
        entry.keep(tuple(ran.outputs[name] for name in module.output_names))
        return ran

    def check(self, module: Module) -> WholeRun | None:
        """Run the module, and record what is wrong with its outputs."""
        try:
            ran = self.run(module)
        except ExecutionError as error:
            stop = trapped(self.validator.rows[-1].left, error)
            self._blame_the_arena(Outcome("the whole program", float("inf"), [stop]))
            return None
        self._judge(module, ran.outputs)
        return ran

    def _judge(self, module: Module, outputs: Arrays) -> None:
        assert self.first.outputs is not None
        noise = self.first.outputs.held_to(self.tolerance)
        found = {name: self._compare(noise, name, got) for name, got in outputs.items()}
        method = f"the whole program's outputs, {self.tolerance.wording}"
        apart = [name for name, each in found.items() if not each.agrees]
        if apart and module.has("allocated"):
            by_reference = self.run(module, Mode(by_reference=True)).outputs
            if moved := [name for name in apart if not identical(outputs[name], by_reference[name])]:
                difference = compare(outputs[moved[0]], by_reference[moved[0]])
                self._blame_the_arena(self._failure(moved[0], difference, "it is when no two tensors share memory"))
                return
        if apart and self.tolerance.rtol is None:
            found |= {name: noise.compare(name, outputs[name]).reversed() for name in apart}
        wrong = [name for name, each in found.items() if not each.agrees]
        if wrong and not self._may_add_up(noise):
            reordering = [row for row in self.validator.rows[:0:-1] if row.report.changed and not row.step.exact]
            culprit = max(reordering, key=lambda row: row.report.numerics.max_abs_error or 0, default=None)
            who = (
                self.first.believed.get(wrong[0], ("the first run",))[0]
                if self.tolerance.rtol is not None
                else "the first run"
            )
            self._record(culprit or self.validator.rows[-1], self._failure(wrong[0], found[wrong[0]], who))
            return
        notes = [f"{name} moves with rounding, so the passes were held to it layer by layer." for name in apart]
        if len(self.validator.rows) > 1:
            error = max(each.error for each in found.values())
            self._record(self.validator.rows[-1], Outcome(method, error, notes=notes))

    def _compare(self, noise: OutputNoise, name: str, got: Any) -> Comparison:
        if self.tolerance.rtol is None:
            return noise.settles(name, got).reversed()
        is_open = self.first.anchor.imported and (
            self.first.anchor.imported.random or self.first.anchor.imported.unordered
        )
        want = (
            noise.flow.outputs[name].own if is_open or name not in self.first.believed else self.first.believed[name][1]
        )
        return compare(got, want, relative_bound(want, self.tolerance.rtol))

    def _may_add_up(self, noise: OutputNoise) -> bool:
        """Tell whether passes that are each sound can together move an output past its bound."""
        if self.tolerance.rtol is not None:
            return False
        may_move = bool(self.validator.policy.options.pass_tolerance) or self.tolerance.precision == "int8"
        return may_move or noise.is_quantised

    def _blame_the_arena(self, outcome: Outcome) -> None:
        """Lay a fault to the first pass whose module does not give the same with and without its addresses."""
        for row in self.validator.rows:
            module = row.left.module
            if module is not None and module.has("allocated") and not self._is_sound_in_its_arena(module):
                self._record(row, outcome)
                return
        self._record(self.validator.rows[-1], outcome)

    def _is_sound_in_its_arena(self, module: Module) -> bool:
        try:
            in_arena, by_reference = self.run(module).outputs, self.run(module, Mode(by_reference=True)).outputs
        except ExecutionError:
            return False
        return all(identical(in_arena[name], value) for name, value in by_reference.items())

    def _failure(self, name: str, found: Comparison, who: str) -> Outcome:
        assert found.wrong is not None and self.first.outputs is not None
        mismatch = found.mismatch(name, self.first.input_set.index, localisation.pattern(found.wrong, None, None))
        step = self.first.outputs.flow.outputs[name].step
        place = Place(origin=step.origin if step else ())
        finding = OUTPUTS_MATCH.in_place(place, f"makes {name} unlike {who}: {describe(mismatch)}", mismatch=mismatch)
        return Outcome("the whole program's outputs", found.error, [finding])

    def _record(self, row: Row, outcome: Outcome) -> None:
        self.validator.record(row, outcome, self.first.input_set)


def can_be_kept(module: Module) -> bool:
    """Tell whether a module's text alone says which kernels a run calls, and the host has no part in it."""
    return module.has("allocated") and is_straight(module) and all(op.kind != "host" for op in module.main.ops)


def _all_that_it_computes(module: Module, inputs: Arrays) -> object:
    if not can_be_kept(module):
        raise NoDigest
    return module.digest, module.properties, [inputs[param.name] for param in module.main.body.params]
