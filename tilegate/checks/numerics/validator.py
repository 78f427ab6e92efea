"""Decides which snapshots are compared, on which input sets, and which pass a difference is laid to.

Every pass is held to every input set and every call of every kernel. For our own passes most of that is put off: each
is checked at once on the first call of each kernel that it changed, and the rest is checked across several passes
together, before the next external pass and at the end. If that fails, the passes are gone through one by one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilegate.checks.numerics.baseline import Baseline, FirstRun
from tilegate.checks.numerics.input_sets import InputSet, InputSets
from tilegate.checks.numerics.outcome import Outcome
from tilegate.checks.numerics.policy import Policy, Tolerance
from tilegate.checks.numerics.probes import FEWEST, default_budget
from tilegate.checks.numerics.transition import Anchor, Transitions
from tilegate.checks.recorder import Recorder, Row
from tilegate.checks.registry import errors
from tilegate.frontends.inputs.variations import Variation
from tilegate.ir.sizes import Bindings
from tilegate.pipeline import Context
from tilegate.report import Finding, Numerics
from tilegate.report.model import Coverage


@dataclass
class Track:
    """How far one input set has been followed."""

    input_set: InputSet
    verified: Anchor  # the last snapshot to have been run on every call
    latest: Anchor
    position: int = 0  # of the last row to have been held to all of that, though it may be no anchor


class Validator:
    """Validates the rows from one baseline on. `verify` applies the rules to a row that was left unchecked."""

    def __init__(
        self,
        first: Row,
        input_sets: InputSets,
        recorder: Recorder,
        context: Context,
        policy: Policy,
        tolerance: Tolerance,
        verify: Callable[[Row], list[Finding]],
    ) -> None:
        self.rows = [first]
        self.input_sets, self.recorder, self.policy, self.verify = input_sets, recorder, policy, verify
        self.transitions = Transitions(policy, context)
        self.baseline = Baseline(first.left, self.transitions, tolerance)
        self.tracks: list[Track] = []
        self.witnesses: dict[str, None] = {}  # the runtimes that agreed with later snapshots
        self.notes: list[str] = []
        self.random: list[str] = []  # outputs that could not be compared
        self._budget: int | None = None  # None until probes are needed
        self._chosen: list[FirstRun] = []  # probes that have no track yet
        self._owes_probes = False
        self._wordings: dict[InputSet | None, Callable[[Finding], Finding]] = {}

    @property
    def coverage(self) -> Coverage:
        return self.baseline.coverage.report(self._budget or 0)

    @property
    def first_sizes(self) -> Bindings:
        """The sizes of the first input set."""
        first = self.rows[0].left
        return first.signature.sizes(self.tracks[0].input_set.taken_by(first))

    @property
    def is_costly(self) -> bool:
        """Whether one run is so much work that the usual budget has room for the fewest probes."""
        return default_budget(self.baseline.runs[0].anchor.flow, has_external_passes=False) == FEWEST

    def start(self, input_sets: Sequence[InputSet]) -> None:
        self.baseline.run(input_sets)
        self._add_tracks(self.baseline.runs)

    def skip(self, row: Row, why: str) -> None:
        """Take in a row whose values are not to be compared now."""
        self.rows.append(row)
        row.report.numerics = Numerics(method=why)

    def follow(self, row: Row) -> None:
        """Hold what a pass left to what it was given, on the input sets that are no probes."""
        self.rows.append(row)
        position, module = len(self.rows) - 1, row.left.module
        is_as_checked = not row.report.changed and self.rows[-2].report.numerics.status == "passed"
        if is_as_checked and not (module is not None and module.has("allocated")):
            self.record(row, Outcome("nothing that is computed changed"))
            for track in self.tracks:
                track.position += track.position == position - 1
        elif row.is_built_in:
            for track in (track for track in self.tracks if not track.input_set.probe):
                if not self.recorder.has_failed:
                    self._advance(track, position, first_calls=True)
        else:
            self.catch_up(position - 1)
            self.catch_up(position, with_probes=False)
            self._owes_probes = True
        if self.recorder.has_failed and row.report.numerics.method is None:
            row.report.numerics = Numerics(method="an earlier pass is at fault")

    def probe(self) -> None:
        """Finish with an external pass that has just been followed."""
        if self._owes_probes:
            self.catch_up()
            self.rows[-2].left.release()
        self._owes_probes = False

    def catch_up(self, position: int | None = None, with_probes: bool = True) -> None:
        """Bring every input set to a row: by default the last."""
        self._bring([track for track in self.tracks if not track.input_set.probe], position)
        if with_probes:
            self.catch_up_on_probes(position)

    def catch_up_on_probes(self, position: int | None = None) -> None:
        self.choose_probes()
        chosen, self._chosen = self._chosen, []
        self._add_tracks(chosen)
        self._bring([track for track in self.tracks if track.input_set.probe], position)

    def choose_probes(self) -> None:
        """Run the graph and its witness on the probes, once. What that shows is recorded as they are caught up on."""
        if self._budget is not None or self.recorder.has_failed:
            return
        options, has_external_passes = self.policy.options, not all(row.is_built_in for row in self.rows[1:])
        usual = default_budget(self.baseline.runs[0].anchor.flow, has_external_passes)
        self._budget = usual if options.probes is None else options.probes
        if self._budget or self.input_sets.has_given_probes:
            self._chosen = self.baseline.add_probes(self.input_sets, self._budget, options.seed, has_external_passes)

    def rehearse_probes(self, backwards: bool = False) -> None:
        """Bring the probes to the last row for the cache alone, and record nothing."""
        probes = [(track.verified, track.input_set) for track in self.tracks if track.input_set.probe]
        probes += [(run.anchor, run.input_set) for run in self._chosen]
        last = len(self.rows) - 1
        for anchor, input_set in probes[::-1] if backwards else probes:
            if anchor.position < last and not self.recorder.has_failed:
                self._hold(anchor, last, input_set, first_calls=False)

    def input_set_at(self, sizes: Bindings) -> InputSet | None:
        """Add an input set at these sizes, if it is not too large to hold, and run nothing on it."""
        variation = self._variation_at(sizes)
        return None if variation is None else self.input_sets.add_probe(*variation)

    def probe_at(self, sizes: Bindings, position: int, reworded: Callable[[Finding], Finding] | None = None) -> bool:
        """Bring a new probe at these sizes to a row, and return whether it could be run."""
        variation = self._variation_at(sizes)
        if variation is None or (run := self.baseline.add_suspect(self.input_sets, variation)) is None:
            return False
        if reworded:
            self._wordings[run.input_set] = reworded
        self._add_tracks([run])
        if position and not self.recorder.has_failed:
            self._advance(self.tracks[-1], position, first_calls=False)
        return True

    def record(self, row: Row, outcome: Outcome, input_set: InputSet | None = None, blames_input: bool = False) -> None:
        """Write an outcome into a row, beside those of other input sets."""
        is_probe = input_set is not None and input_set.probe is not None
        self.notes += outcome.notes
        self.random += outcome.random
        self.witnesses.update({outcome.witness: None} if outcome.witness else {})
        numerics, failed = row.report.numerics, bool(errors(outcome.findings))
        if failed or (outcome.compared and numerics.status != "failed"):
            error = max(outcome.error, 0.0 if failed else numerics.max_abs_error or 0.0)
            keeps_method = numerics.status == "passed" and not failed
            row.report.numerics = Numerics(
                status="failed" if failed else "passed",
                max_abs_error=numerics.max_abs_error if is_probe and keeps_method else _finite(error),
                method=numerics.method if keeps_method else outcome.method,
            )
        elif numerics.status == "not_run" and not is_probe:
            row.report.numerics = Numerics(method=outcome.method)
        findings = [*outcome.other_findings, *outcome.findings]
        shown = {"input_set": input_set.index, "probe": input_set.probe} if input_set else {}
        findings = [finding.model_copy(update=shown) for finding in (errors(findings) if is_probe else findings)]
        if input_set in self._wordings:
            findings = list(map(self._wordings[input_set], findings))
        self.recorder.add(row, findings, blames_input or row.is_as_submitted)

    def _bring(self, tracks: Sequence[Track], position: int | None) -> None:
        position = len(self.rows) - 1 if position is None else position
        for track in tracks:
            if track.position < position and not self.recorder.has_failed:
                self._advance(track, position, first_calls=False)

    def _variation_at(self, sizes: Bindings) -> Variation | None:
        return next(self.baseline.variations(self.input_sets, self.policy.options.seed).at(sizes), None)

    def _add_tracks(self, runs: Sequence[FirstRun]) -> None:
        for run in runs:
            self.tracks.append(Track(run.input_set, run.anchor, run.anchor))
            if not self.recorder.has_failed:
                self.record(self.rows[0], run.outcome, run.input_set, run.blames_input)

    def _advance(self, track: Track, position: int, first_calls: bool) -> None:
        anchor = track.latest if first_calls else track.verified
        outcome, reached = self._hold(anchor, position, track.input_set, first_calls)
        if outcome.failed and position > max(anchor.position, track.position) + 1:
            for each in range(track.position + 1, position + 1):
                if not self.recorder.has_failed:
                    self._advance(track, each, first_calls=False)
            return
        if track.input_set.probe and not outcome.compared and not outcome.failed:
            self.baseline.coverage.discard(track.input_set)
        row = self.rows[position]
        is_news = outcome.failed or not row.is_built_in or row.report.numerics.status == "not_run"
        if first_calls or is_news:
            self.record(row, outcome, track.input_set)
        track.latest = reached or track.latest
        if not first_calls or (reached is not None and anchor is track.verified and reached.has_every_call):
            track.verified, track.position = reached or track.verified, position

    def _hold(
        self, anchor: Anchor, position: int, input_set: InputSet, first_calls: bool
    ) -> tuple[Outcome, Anchor | None]:
        rows = self.rows[anchor.position + 1 : position + 1]
        if not rows[-1].is_verified and (faults := errors(self.verify(rows[-1]))):
            return Outcome("the module is not well formed", compared=False, other_findings=faults), None
        outcome, reached = self.transitions.hold(anchor, rows, input_set, first_calls)
        if first_calls and reached is not None and not reached.has_every_call:
            outcome = replace(outcome, method=f"{outcome.method}; a kernel's other calls follow at the end")
        return outcome, reached


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None
