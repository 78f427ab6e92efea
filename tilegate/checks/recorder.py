"""The record of one session: a row for each pass, and the blame. The first error that is added takes the blame."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilegate.checks.snapshot import Snapshot
from tilegate.pipeline import Pass
from tilegate.report import Blame, Finding, PassReport, Progress
from tilegate.report.model import Proofs

INPUT = "input"
MAX_FINDINGS = 200  # in one row
_WORST_FIRST = ("failed", "not_run", "passed")


@dataclass(eq=False)
class Row:
    """One pass that has begun. Passes repeat, so it is known by its position and not by its name."""

    step: Pass
    report: PassReport
    given: Snapshot | None
    is_built_in: bool
    snapshot: Snapshot | None = None
    is_as_submitted: bool = False  # what is wrong with its snapshot is the input's fault
    is_verified: bool = False

    @classmethod
    def standing_for(cls, snapshot: Snapshot) -> "Row":
        """Make a row, in no report, for a snapshot that a later one is to be held to."""
        return cls(Pass(), PassReport(name=INPUT), None, False, snapshot)

    @property
    def left(self) -> Snapshot:
        assert self.snapshot is not None
        return self.snapshot

    @property
    def keeps_names(self) -> bool:
        """Whether each value keeps its name and its meaning: the pass is ours, or it did nothing."""
        if self.is_built_in:
            return True
        given, left = self.given and self.given.module, self.left.module
        if self.report.changed or not given or not left:
            return False
        return list(given.main.types) == list(left.main.types)  # a digest leaves names out


@dataclass
class _Leg:
    """Passes that were planned together. A graph that needs several programs repeats a leg."""

    names: Sequence[str]
    is_repeat: bool
    rows: list[Row] = field(default_factory=list)

    def reports(self) -> list[PassReport]:
        ran = [row.report for row in self.rows]
        planned = [ran.pop(0) if ran and ran[0].name == name else PassReport(name=name) for name in self.names]
        return planned + ran


class Recorder:
    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress
        self.blame: Blame | None = None
        self.cause: Finding | None = None
        self.failed_row: Row | None = None
        self._legs: list[_Leg] = []

    @property
    def has_failed(self) -> bool:
        return self.blame is not None

    @property
    def rows(self) -> list[Row]:
        """The rows that have begun. Of a leg that was repeated, those of its last turn."""
        followed_by_a_repeat = [leg.is_repeat for leg in self._legs[1:]] + [False]
        legs = (leg for leg, is_repeated in zip(self._legs, followed_by_a_repeat, strict=False) if not is_repeated)
        return [row for leg in legs for row in leg.rows]

    def plan(self, names: Sequence[str], is_repeat: bool = False) -> None:
        """Name the passes that are to come, so that those which are never reached have rows too."""
        self._legs.append(_Leg(names, is_repeat))

    @contextmanager
    def row(self, step: Pass, given: Snapshot | None, is_built_in: bool) -> Iterator[Row]:
        if not self._legs:
            self.plan([])
        self._legs[-1].rows.append(row := Row(step, PassReport(name=step.name), given, is_built_in))
        if self.progress:
            self.progress.started(step.name)
        opened = time.perf_counter()
        try:
            yield row
        finally:
            row.report.check_seconds = time.perf_counter() - opened - row.report.seconds
            if self.progress:
                self.progress.finished(row.report)

    def passed(self, row: Row) -> None:
        """Note that a checker has looked at a pass's result. Until one has, its status is `not_run`."""
        if row.report.status == "not_run":
            row.report.status = "passed"

    def add(
        self, row: Row, findings: Sequence[Finding], blames_input: bool = False, culprit: str | None = None
    ) -> None:
        """Add findings to a row, once each. An error blames the row's own pass, unless another is named."""
        known = {_identity(finding) for finding in row.report.findings}
        new = {_identity(finding): finding for finding in findings if _identity(finding) not in known}
        row.report.findings += list(new.values())[: max(0, MAX_FINDINGS - len(known))]
        error = next((finding for finding in findings if finding.severity == "error"), None)
        if error is None:
            return
        row.report.status = "failed"
        if self.blame is None:
            name = INPUT if blames_input else culprit or row.step.name
            self.blame = Blame(pass_=name, rule=error.rule, function=error.function, op=error.op, origin=error.origin)
            self.cause, self.failed_row = error, row

    def reports(self) -> list[PassReport]:
        """Return a report for every pass, with the turns of a repeated leg merged."""
        legs: list[list[list[PassReport]]] = []
        for leg in self._legs:
            if not leg.is_repeat:
                legs.append([])
            legs[-1].append(leg.reports())
        return [_merged(same) for turns in legs for same in zip(*turns, strict=False)]


def _identity(finding: Finding) -> tuple[object, ...]:
    """Return a key that is equal for repeats of one fault. At other sizes, a race's message names other bytes."""
    what = tuple(access.op for access in finding.accesses) if finding.accesses else finding.message
    return finding.rule, finding.function, finding.op, what


def _merged(rows: Sequence[PassReport]) -> PassReport:
    if len(rows) == 1:
        return rows[0]
    worst = min(rows, key=lambda row: _WORST_FIRST.index(row.status))
    numerics = min(
        (row.numerics for row in rows), key=lambda n: (_WORST_FIRST.index(n.status), -(n.max_abs_error or 0))
    )
    totals = {key: sum(getattr(row, key) for row in rows) for key in ("seconds", "check_seconds")}
    findings = list({finding.message: finding for row in rows for finding in row.findings}.values())
    changed = any(row.changed for row in rows)
    topics = dict.fromkeys(topic for row in rows for topic in row.claims)
    claims = {topic: Proofs.total(row.claims.get(topic, Proofs()) for row in rows) for topic in topics}
    merged = {"numerics": numerics, "findings": findings, "changed": changed, "claims": claims}
    return worst.model_copy(update=totals | merged)
