"""Models against commits, and one build against its baseline."""

from typing import Annotated

from fastapi import Query, Response

from tilegate.store.history.models import Gate, Result, Thresholds, Unknown
from tilegate.store.jobs.request import Label

from .page_helpers import Choice, Visitor, page_router

router = page_router()

MAX_CELLS = 1500
MAX_CHANGES = 300
MAX_BRANCHES = 300
TRUNKS = ("main", "master", "trunk", "develop")


@router.get("/builds")
def builds_page(
    visit: Visitor, project: Choice = None, branch: Choice = None, commits: Annotated[int, Query(ge=1, le=30)] = 10
) -> Response:
    known = visit.queries.branches(visit.scope(project), MAX_BRANCHES)
    project = project or (known[0].project if known else None)
    branches = [each.name for each in known if each.project == project]
    branch = branch or _trunk(branches)
    builds = visit.store.history.builds(project, branch, commits).items[::-1] if project and branch else []
    rows: dict[tuple[str, str], list[Result | None]] = {}
    for column, build in enumerate(builds):
        for result in build.results:
            rows.setdefault((result.name, result.target), [None] * len(builds))[column] = result
    shown = sorted(rows.items(), key=lambda row: (_calm(row[1]), row[0]))[: MAX_CELLS // max(5, len(builds))]
    failed = (cell.job_id for _, cells in shown for cell in cells if cell and cell.verdict == "failed")
    return visit.page(
        "builds",
        project=project,
        projects=visit.queries.projects(visit.who.projects),
        branch=branch,
        branches=branches,
        commits=commits,
        builds=builds,
        rows=shown,
        models=len(rows),
        injected=visit.queries.injected(failed),
    )


@router.get("/build")
def build_page(visit: Visitor, project: Label, commit: Label, against: Choice = None) -> Response:
    branches = [each.name for each in visit.queries.branches(visit.scope(project), MAX_BRANCHES)]
    against = against or _trunk(branches)
    if against is None:
        raise Unknown(f"No job of the project {project!r} names a branch, so there is no baseline.")
    gate: Gate = visit.store.history.gate(project, commit, against, Thresholds())
    changes = gate.changes[:MAX_CHANGES]
    injected = visit.queries.injected(change.after.job_id for change in changes if change.after)
    return visit.page("build", project=project, branches=branches, gate=gate, changes=changes, injected=injected)


def _trunk(branches: list[str]) -> str | None:
    return next((name for name in (*TRUNKS, *branches) if name in branches), None)


def _calm(cells: list[Result | None]) -> tuple[bool, bool]:
    """Rank a row, so that models that fail now come first, and then those that did."""
    fine = [cell.verdict in ("passed", None) for cell in cells if cell]
    return fine[-1], all(fine)
