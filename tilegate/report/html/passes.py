"""One pass's page: its diff by function, with each finding on its line, cut to a size that a browser takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from markupsafe import Markup

from tilegate.report import Finding
from tilegate.report.details.records import HEADER
from tilegate.report.html.diff import Row, diff
from tilegate.report.html.drawing.neighbours import Drawing, neighbours
from tilegate.report.html.highlighting import highlighted
from tilegate.report.html.job import JobPages
from tilegate.report.html.listing import Line, lines_of, number_in, split_functions

BUDGET = 400_000  # characters of HTML for lines of IR
ROW_COST = 110  # the markup around a line
CONTEXT = 3
FAULT_CONTEXT = 8
MAX_FINDINGS = 30  # on their lines; the others are only listed
MAX_FIGURES = 3

Texts = Mapping[str, Callable[[], str]]
Change = Literal["added", "removed", "changed", "same"]


@dataclass
class Note:
    """A finding as it is shown."""

    number: int
    finding: Finding
    illustrated: bool
    drawing: Drawing | None = None
    placed: bool = False


class Shown(NamedTuple):
    """A row of a diff that is on the page."""

    row: Row
    html: Markup
    notes: list[Note]
    partners: list[Note]  # findings whose other access is this line
    sought: bool


class Fold(NamedTuple):
    """A run of rows that is left off the page."""

    start: int
    rows: int
    unchanged: bool


@dataclass
class FunctionDiff:
    """What a pass did to one function."""

    name: str
    change: Change
    added: int = 0
    removed: int = 0
    parts: list[Shown | Fold] = field(default_factory=list)


class Focus(NamedTuple):
    """One function, shown without folds from a row on, or from just before an op."""

    function: str
    start: int = 0
    op: int | None = None


class PassPage:
    """One pass's findings and diffs, within a budget of characters."""

    def __init__(self, job: JobPages, position: int, focus: Focus | None = None, budget: int = BUDGET) -> None:
        self.position, self.row, self.focus, self.budget = position, job.passes[position], focus, budget
        self.before, self.after, self.changes, self.source = _sides(job, position)
        gravest = sorted(enumerate(self.row.findings), key=lambda each: _gravity(job, position, *each))
        notes = [Note(k, finding, rank < MAX_FIGURES) for rank, (k, finding) in enumerate(gravest)]
        self.notes, self.lesser_notes = notes[:MAX_FINDINGS], notes[MAX_FINDINGS:]
        self.shown = list(self._diffs())
        rest = sorted(self.changes.keys() - {each.name for each in self.shown} - {HEADER})
        rest.sort(key=lambda name: self.changes[name] == "same")
        self.others = [(name, self.changes[name]) for name in rest]
        self.changed_left_out = 0 if focus else sum(self.changes[name] != "same" for name in rest)

    @property
    def loose_notes(self) -> list[Note]:
        """The notes that have no line to stand on."""
        return [note for note in self.notes if not note.placed and not self.focus]

    def _diffs(self) -> Iterator[FunctionDiff]:
        if self.focus:
            if self.focus.function in self.changes:
                yield self._diff(self.focus.function, self.budget)
            return
        named = (name for note in self.notes for name in _functions_in(note.finding))
        accused = [name for name in dict.fromkeys(named) if name in self.changes]
        changed = [name for name, change in self.changes.items() if change != "same" and name not in accused]
        share = self.budget if len(accused) + len(changed) <= 2 else self.budget // 2  # so that one hides no others
        for name in [*accused, *sorted(changed, key=lambda name: (name == HEADER, name not in self.after))]:
            if self.budget > 0 or name in accused:
                yield self._diff(name, min(share, self.budget))

    def _diff(self, name: str, budget: int) -> FunctionDiff:
        before, after = (lines_of(side[name]()) if name in side else [] for side in (self.before, self.after))
        rows = diff(before, after)
        notes, partners = self._place(name, rows, before, after)
        sought = _row_of(rows, self.focus.op) if self.focus and self.focus.op is not None else None
        # The lines around a finding are shown whatever they cost, and take their part of the budget first.
        near = {k for at in (*notes, *partners) for k in range(at - FAULT_CONTEXT, at + FAULT_CONTEXT + 1)}
        if self.focus:
            wanted = list(range(self.focus.start if sought is None else max(0, sought - 20), len(rows)))
        else:
            edits = {
                k for at, row in enumerate(rows) if row.kind != "same" for k in range(at - CONTEXT, at + CONTEXT + 1)
            }
            wanted = [*notes, *partners, *sorted(near), *sorted(edits | {0}), *(range(len(rows)) if notes else ())]
        shown: dict[int, Shown] = {}
        for at in (at for at in wanted if 0 <= at < len(rows) and at not in shown):
            if budget <= 0 and (self.focus or not (at in notes or at in partners)):
                break
            shown[at] = Shown(rows[at], highlighted(rows[at]), notes.get(at, []), partners.get(at, []), at == sought)
            cost = ROW_COST + len(shown[at].html.encode())
            budget -= cost
            self.budget -= cost
        self.budget -= 5 * ROW_COST
        added, removed = (sum(row.kind == kind for row in rows) for kind in ("added", "removed"))
        return FunctionDiff(name, self.changes[name], added, removed, list(_with_folds(rows, shown)))

    def _place(
        self, name: str, rows: list[Row], before: list[Line], after: list[Line]
    ) -> tuple[dict[int, list[Note]], dict[int, list[Note]]]:
        notes: dict[int, list[Note]] = {}
        partners: dict[int, list[Note]] = {}
        for note in self.notes:
            finding = note.finding
            others = [each.op for each in finding.accesses[1:] if each.function == name]
            for at in (at for label in others if (at := _row_named(rows, label)) is not None):
                partners.setdefault(at, []).append(note)
            if finding.function != name or not rows:
                continue
            at = _row_named(rows, finding.op) if finding.op else 0
            if at is not None:
                notes.setdefault(at, []).append(note)
                note.placed = True
                if note.illustrated and (number := rows[at].line.number) is not None:
                    lines = before if rows[at].kind == "removed" else after
                    note.drawing = neighbours(lines, number, number_in(others[0]) if others else None)
        return notes, partners


def _functions_in(finding: Finding) -> list[str]:
    return [name for name in (finding.function, *(access.function for access in finding.accesses)) if name]


def _gravity(job: JobPages, position: int, number: int, finding: Finding) -> tuple[bool, int]:
    blamed = job.fault is not None and job.fault[:2] == (position, number)
    return not blamed, ("error", "warning", "note").index(finding.severity)


def _sides(job: JobPages, position: int) -> tuple[Texts, Texts, dict[str, Change], str | None]:
    """Find the functions before and after a pass, and how each changed.

    The last item says where they are from: `stage`, `input` or `snapshots`.
    """
    row, details, earlier = job.passes[position], job.details, [k for at, k in job.stages.items() if at < position]
    if details and (position in job.stages or (earlier and row.status == "failed")):
        stages, ran = details.index.stages, position in job.stages
        stage = stages[job.stages[position] if ran else earlier[-1]]
        new = stage.functions
        old = new
        if ran:
            old = {} if stage.earlier is None else stages[stage.earlier].functions
        before, after = ({name: partial(details.text, k) for name, k in side.items()} for side in (old, new))
        return before, after, _changes(old, new), "stage" if ran else "input"
    if job.report and job.report.snapshots and job.fault and job.fault.position == position:
        sides = {each.name.startswith("After"): split_functions(each.text) for each in job.report.snapshots}
        first, second = sides.get(False, {}), sides.get(True, sides.get(False, {}))
        before, after = ({name: partial(str, text) for name, text in side.items()} for side in (first, second))
        return before, after, _changes(first, second), "snapshots"
    return {}, {}, {}, None


def _changes(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, Change]:
    def change(name: str) -> Change:
        if name in old and name in new:
            return "same" if old[name] == new[name] else "changed"
        return "added" if name in new else "removed"

    return {name: change(name) for name in (*new, *old)}


def _row_of(rows: list[Row], number: int) -> int | None:
    return next((at for at, row in enumerate(rows) if row.line.number == number and row.kind != "removed"), None)


def _row_named(rows: list[Row], label: str | None) -> int | None:
    """Find the row of the op with this label.

    The kind must fit too: a job compiled twice keeps the IR of only one program, and the findings of both.
    """
    number, kind = number_in(label), (label or "").rpartition("#")[0]
    fitting = [at for at, row in enumerate(rows) if number is not None and row.line.number == number]
    fitting = [at for at in fitting if kind in rows[at].line.code]
    return min(fitting, key=lambda at: rows[at].kind == "removed", default=None)


def _with_folds(rows: list[Row], shown: dict[int, Shown]) -> Iterator[Shown | Fold]:
    start = 0
    for at in [*sorted(shown), len(rows)]:
        if at > start:
            yield Fold(start, at - start, all(row.kind == "same" for row in rows[start:at]))
        if at in shown:
            yield shown[at]
        start = at + 1
