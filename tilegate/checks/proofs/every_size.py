"""Follows a dynamic program's passes for all the sizes that it accepts, and lays each counterexample to a pass.

Claims are settled after every pass. As with probes, the runs of single kernels are put off across our own passes, until
the next external one or the end.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from tilegate.checks.numerics.validator import Validator
from tilegate.checks.proofs.claims import from_sizes
from tilegate.checks.proofs.guards import changes_of_guards
from tilegate.checks.proofs.kernel_runs import Change, kernel_runs
from tilegate.checks.proofs.prover import Counterexample, Prover
from tilegate.checks.proofs.trials import TooLarge, Trials
from tilegate.checks.recorder import Row
from tilegate.ir import Module
from tilegate.ir.sizes import Bindings
from tilegate.report import Finding
from tilegate.report.model import Proofs, SizeRuns

WORK, WORK_FOR_AN_EXTERNAL_PASS = 8e8, 2e10  # that the runs of single kernels may take, as `sampling` counts it
MAX_COUNTEREXAMPLES = 8  # of one pass
MAX_PROBES = 6  # of the whole graph, for kernels that cannot be judged alone


class EverySize:
    def __init__(self, validator: Validator) -> None:
        self.validator, self.rows, self.recorder = validator, validator.rows, validator.recorder
        self.options = validator.policy.options
        self.trials = Trials(validator.transitions, self.options.seed)
        self.proofs = Proofs()  # of the latest row
        self.size_runs = SizeRuns()
        self._provers: dict[int, Prover] = {}  # by position, for the rows that are tiled and were checked
        self._untiled: Module | None = None
        self._reference: int | None = None  # the position of the last row whose kernels are known to be right
        self._probes_left = MAX_PROBES

    def follow(self, row: Row) -> None:
        """Take in the validator's latest row, which has met the rules."""
        position, module = len(self.rows) - 1, row.left.module
        if module is None or not module.dims:  # the runs have covered a static program
            return
        if position and (given := self.rows[-2].left.module) is not None and self.rows[-2].is_verified:
            self.recorder.add(row, list(changes_of_guards(given, module)))
        if not module.has("tiled"):
            self._untiled, self._reference = module, position
            return
        self._provers[position] = Prover(module, self.trials, self._untiled)
        self._prove(position)
        if self._reference is None:
            self._run_kernels(position)
        elif not row.keeps_names and self.options.numerics != "end-to-end":
            self._run_kernels(position - 1)
            self._run_kernels(position)

    def conclude(self) -> None:
        self._run_kernels(max(self._provers, default=0))

    def _prove(self, position: int) -> None:
        prover, row = self._provers[position], self.rows[position]
        found = prover.counterexamples()
        while counterexamples := list(islice(found, MAX_COUNTEREXAMPLES)):
            self._run_kernels(position - 1)  # an earlier pass may be the cause
            for each in counterexamples:
                if self._convicts(each, position):
                    prover.claims[each.topic].refuted += 1
                else:
                    prover.claims[each.topic].unknown += 1
            if self.recorder.has_failed:
                break
        row.report.claims = {str(topic): proofs for topic, proofs in prover.claims.items()}
        self.proofs = row.report.proofs

    def _convicts(self, counterexample: Counterexample, position: int) -> bool:
        if counterexample.is_certain:
            self._blame(position, [counterexample.finding], counterexample.sizes)
            return True
        return self._is_shown_by_the_graph(position, counterexample.sizes)

    def _run_kernels(self, position: int) -> None:
        start, prover = self._reference, self._provers.get(position)
        if prover is None or self.recorder.has_failed or (start is not None and start >= position):
            return
        self._reference = position
        rows = self.rows[0 if start is None else start + 1 : position + 1]
        budget = WORK if all(row.keeps_names for row in rows) else WORK_FOR_AN_EXTERNAL_PASS
        for change, sample in kernel_runs(prover, None if start is None else self.rows[start].left.module, rows):
            if self.recorder.has_failed or (sample.sizes and not prover.fits_in_ddr(sample.sizes)):
                continue
            budget -= sample.work
            is_judged = False
            if sample.sizes is not None and budget >= 0:
                with suppress(TooLarge):
                    is_judged = self._judge(change, sample.sizes, position)
                    self.size_runs.runs += 1
            self.size_runs.cases += sample.cases
            self.size_runs.not_run += 0 if is_judged else sample.cases

    def _judge(self, change: Change, sizes: Bindings, position: int) -> bool:
        """Make one run, and blame a pass for what it shows. Return whether it came to an answer."""
        found = change.faults(self.trials, sizes)
        if not found and change.before is None and change.rows[0] is not self.rows[0]:
            return self._probe(position, sizes)  # the kernel is new, so only the whole graph says what it should give
        if not found:
            return found is not None
        # Passes that are each within their noise may be further apart together.
        step = next((each for each in change.steps(self.trials) if each.faults(self.trials, sizes)), None)
        return step is None or self._pursue(step, sizes)

    def _pursue(self, step: Change, sizes: Bindings) -> bool:
        position = self.rows.index(step.rows[-1])
        domain = self._provers[position].domain
        # A kernel that differs at sizes where the whole graph agreed may be right for all of its real operands.
        differs_anyway = step.faults(self.trials, {**sizes, **domain.completed(self.validator.first_sizes)})
        if differs_anyway or (step.before is None and step.after.path.depends_on_values):
            return self._probe(position, sizes)
        sizes = domain.lowered(sizes, lambda smaller: bool(step.faults(self.trials, smaller)))
        if not self._is_shown_by_the_graph(position, sizes):
            self._blame(position, step.faults(self.trials, sizes) or (), sizes)
        return True

    def _probe(self, position: int, sizes: Bindings) -> bool:
        """Judge by the whole graph, as long as there are probes to spare. Return whether it was."""
        self._probes_left -= 1
        return self._probes_left >= 0 and self.validator.probe_at(sizes, position)

    def _is_shown_by_the_graph(self, position: int, sizes: Bindings) -> bool:
        if self.recorder.has_failed or self._probes_left <= -MAX_PROBES:
            return False
        self._probes_left -= 1
        by_label = self._provers[position].domain.by_label(sizes)
        self.validator.probe_at(sizes, position, lambda finding: from_sizes(finding, by_label))
        return self.recorder.has_failed

    def _blame(self, position: int, findings: Sequence[Finding], sizes: Bindings) -> None:
        """Add findings to a row, with an input of the whole graph at their sizes, for the reproducer."""
        row, by_label = self.rows[position], self._provers[position].domain.by_label(sizes)
        input_set = None if self.recorder.has_failed else self.validator.input_set_at(sizes)
        shown = {"input_set": input_set.index, "probe": input_set.probe} if input_set else {}
        findings = [from_sizes(finding, by_label).model_copy(update=shown) for finding in findings]
        self.recorder.add(row, findings, blames_input=row.is_as_submitted)
