"""Models against commits, and one build against its baseline."""

from typing import Annotated, NamedTuple

from fastapi import Query, Response

from tilegate.store.history.models import Build, JudgedChange, Result, Thresholds
from tilegate.store.jobs.request import Label

from .page_helpers import Choice, Visit, Visitor, page_router

router = page_router()

MAX_CELLS = 1500
MAX_CHANGES = 300
MAX_BRANCHES = 300


class Row(NamedTuple):
    name: str
    target: str
    variant: str


class Cell(NamedTuple):
    """A model at one commit: its job, and the gravest change for which the gate blocks it. It may lack either."""

    job: Result | None = None
    blocked: JudgedChange | None = None

    @property
    def fine(self) -> bool:
        return not self.blocked and (self.job is None or (self.job.verdict in ("passed", None) and not self.job.flaky))


@router.get("/builds")
def builds_page(
    visit: Visitor, project: Choice = None, branch: Choice = None, commits: Annotated[int, Query(ge=1, le=30)] = 10
) -> Response:
    if project is None:
        project = next((each.project for each in visit.queries.branches(visit.scope(None), 1)), None)
    branches = _branches(visit, project) if project else []
    builds = visit.store.history.builds(project, branch, commits).items if project and branch else []
    absent = None
    if project and branches and not builds:  # the picker sends its branch along to the next project too
        absent, branch = branch, visit.queries.trunk(project) or branches[0]
        builds = visit.store.history.builds(project, branch, commits).items
    builds.reverse()
    rows = _matrix(builds)
    shown = sorted(rows.items(), key=lambda row: (_calm(row[1]), row[0]))[: MAX_CELLS // max(5, len(builds))]
    failed = (cell.job.job_id for _, cells in shown for cell in cells if cell.job and cell.job.verdict == "failed")
    return visit.page(
        "builds",
        project=project,
        projects=visit.queries.projects(visit.who.projects),
        branch=branch,
        absent=absent,
        branches=branches,
        commits=commits,
        builds=builds,
        rows=shown,
        models=len(rows),
        injected=visit.queries.injected(failed),
    )


@router.get("/build")
def build_page(
    visit: Visitor, project: Label, commit: Label, against: Choice = None, branch: Choice = None
) -> Response:
    branches = _branches(visit, project)
    gate = visit.store.history.gate(project, commit, against, Thresholds(), branch)
    changes = gate.changes[:MAX_CHANGES]
    injected = visit.queries.injected(change.after.job_id for change in changes if change.after)
    return visit.page(
        "build", project=project, branch=branch, branches=branches, gate=gate, changes=changes, injected=injected
    )


def _branches(visit: Visit, project: str) -> list[str]:
    return [each.name for each in visit.queries.branches(visit.scope(project), MAX_BRANCHES)]


def _matrix(builds: list[Build]) -> dict[Row, list[Cell]]:
    rows: dict[Row, list[Cell]] = {}
    for column, build in enumerate(builds):
        cells = {_row(job): Cell(job) for job in build.results}
        for change in reversed(build.blocking):
            cells[_row(change)] = Cell(change.after or cells.get(_row(change), Cell()).job, change)
        for row, cell in cells.items():
            rows.setdefault(row, [Cell()] * len(builds))[column] = cell
    return rows


def _row(of: Result | JudgedChange) -> Row:
    return Row(of.name, of.target, of.variant or "")


def _calm(cells: list[Cell]) -> tuple[bool, bool]:
    """Rank a row, so that models that are in trouble now come first, and then those that were."""
    fine = [cell.fine for cell in cells if cell.job or cell.blocked]
    return fine[-1], all(fine)
