"""Ends a validation: runs the last module whole, and says what was shown."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tilegate.checks.numerics.baseline import FirstRun
from tilegate.checks.numerics.comparison import holds_floats, is_vacuous, rms
from tilegate.checks.numerics.final_run import FinalRun, can_be_kept
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.validator import Validator
from tilegate.frontends.source import Imported
from tilegate.ir import Module
from tilegate.options import Precision
from tilegate.report.model import Coverage
from tilegate.runtimes.simulated import WholeRun
from tilegate.simulator import ExecutionError


@dataclass(frozen=True)
class Assessment:
    input_sets: Sequence[int]  # those that are no probes
    first: Imported | None  # if the snapshots were our IR: the first that could run
    last: Module | None
    runs: Mapping[int, WholeRun]  # of the last, by input set
    witnessed: Mapping[str, Mapping[int, set[str]]]  # by witness and input set: the outputs that it agreed with
    later_witnesses: Sequence[str]  # the runtimes that agreed with later snapshots
    host_witnesses: Mapping[str, str | None]
    tolerances: Mapping[str, float]
    precisions: Mapping[str, Precision]  # those that passes declare
    coverage: Coverage
    says_something: bool  # some output of some input set was neither empty, zero nor NaN
    random: Sequence[str]  # outputs that differ from run to run, and so were not compared
    notes: Sequence[str]

    @property
    def is_program(self) -> bool:
        return self.first is not None


def assess(validator: Validator) -> Assessment:
    baseline, last = validator.baseline, validator.rows[-1].left.module
    runs = [run for run in baseline.runs if run.outputs is not None]
    passes = [row for row in validator.rows[1:] if row.report.changed]
    first = baseline.snapshot.imported(baseline.runs[0].input_set.taken_by(baseline.snapshot)) if last else None
    flows = [track.verified.flow for track in validator.tracks]
    outputs = (term.value for flow in flows if flow for term in flow.outputs.values())
    return Assessment(
        input_sets=[run.input_set.index for run in baseline.runs],
        first=first,
        last=last,
        runs=_final_runs(validator, runs, last) if last else {},
        witnessed=baseline.witnessed(),
        later_witnesses=list(validator.witnesses),
        host_witnesses=baseline.hosted.witnesses,
        tolerances=_tolerances(runs),
        precisions={row.step.name: each for row in passes if (each := validator.policy.precision_of(row.step))},
        coverage=validator.coverage,
        says_something=None in flows or not all(map(is_vacuous, outputs)),
        random=validator.random,
        notes=[*(first.notes if first else ()), *baseline.oracle.refusals, *baseline.hosted.notes, *validator.notes],
    )


def rehearse_final_runs(validator: Validator) -> None:
    """Make the whole runs for the cache alone."""
    module = validator.rows[-1].left.module
    if module is not None and can_be_kept(module):
        for run in validator.baseline.runs:
            with suppress(ExecutionError):
                FinalRun(validator, run, Tolerance()).run(module)


def _final_runs(validator: Validator, runs: Sequence[FirstRun], module: Module) -> dict[int, WholeRun]:
    tolerance = validator.policy.for_outputs(row.step for row in validator.recorder.rows if row.report.changed)
    found: dict[int, WholeRun] = {}
    for run in runs:
        final = FinalRun(validator, run, tolerance)
        if not validator.recorder.has_failed:
            ran = final.check(module)
        elif module.has("allocated") and validator.rows[-1].is_verified:
            ran = None
            with suppress(ExecutionError):  # what a faulty program gives is of use too
                ran = final.run(module)
        else:
            ran = None
        found |= {run.input_set.index: ran} if ran else {}
    return found


def _tolerances(runs: Sequence[FirstRun]) -> dict[str, float]:
    """Put each float output's bounds in the terms of `--tolerance`: the median of `bound ÷ (|value| + RMS)`."""
    found: dict[str, float] = {}
    for outputs in (run.outputs for run in runs if run.outputs is not None):
        for name, term in outputs.flow.outputs.items():
            if not holds_floats(term.own):
                continue
            share = outputs.tolerance.rtol
            if share is None:
                with np.errstate(all="ignore"):
                    shares = np.asarray(outputs.bound(name) / (np.abs(term.own.astype(np.float64)) + rms(term.own)))
                shares = shares[np.isfinite(shares)]
                share = float(f"{np.median(shares):.2g}") if shares.size else 0.0
            found[name] = max(found.get(name, 0.0), share)
    return found
