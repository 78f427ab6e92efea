"""The regression gate: a commit against a branch, failing only on what got worse."""

from collections import Counter
from typing import Literal, get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.store.history import comparing, results, waivers
from tilegate.store.history.models import Change, Gate, JudgedChange, Result, Thresholds, Unknown, Waivable, Waiver
from tilegate.store.history.results import NEWEST_FIRST, Model
from tilegate.store.tables import Commit, Job, ResultRow

MAX_ANCESTORS = 1000
BLOCKING = {
    "new_failure": "newly failing",
    "missing": "missing",
    "cycles": "slower",
    "memory": "using more memory",
    "no_answer": "with no answer",
}


def judge(session: Session, project: str, commit: str, against: str, thresholds: Thresholds) -> Gate:
    head = results.latest_by_model(session, project, Job.commit == commit)
    if not head:
        raise Unknown(f"The project {project!r} has no job of the commit {commit!r}.")
    row = session.get_one(Commit, (project, commit))
    baseline = _ancestor_on(session, row, against) or _newest_on(session, row, against)
    base = results.latest_by_model(session, project, Job.commit == baseline.commit) if baseline else {}
    pending = sum(each.state in ("queued", "running") for each in (*head.values(), *base.values()))
    if not (baseline or pending or _is_on(session, row, against)):
        raise Unknown(f"The branch {against!r} has no commit with a finished job in the project {project!r}.")
    if baseline:
        base |= _earlier_answers(session, baseline, against, base, head)
    excuses = waivers.in_force(session, project)
    changes = [_judged(change, excuses) for change in comparing.changes(base, head, thresholds)]
    verdict, summary = _conclusion(changes, len(head))
    if unmeasured := sum(_has_cycles(base.get(model)) and _lacks_cycles(result) for model, result in head.items()):
        summary += f" Cycles and memory were not compared for {_models(unmeasured)} with no machine program."
    return Gate(
        verdict=verdict,
        summary=summary,
        commit=commit,
        against=against,
        baseline=baseline and baseline.commit,
        models=len(head),
        pending=pending,
        changes=sorted(changes, key=lambda change: not change.blocks),
    )


def _is_on(session: Session, row: Commit, branch: str) -> bool:
    built = select(ResultRow.job_id).filter_by(project=row.project, branch=branch, rank=row.rank, commit=row.commit)
    return session.scalar(built.limit(1)) is not None


def _ancestor_on(session: Session, head: Commit, branch: str) -> Commit | None:
    """Find the nearest ancestor that the branch built.

    That is the fairest baseline: what the branch has broken or mended since is not this commit's doing.
    """
    row = head
    for _ in range(MAX_ANCESTORS):
        parent = session.get(Commit, (head.project, row.parent)) if row.parent else None
        if parent is None or parent is head:
            break
        row = parent
        if _is_on(session, row, branch):
            return row
    return None


def _newest_on(session: Session, head: Commit, branch: str) -> Commit | None:
    others = select(ResultRow.commit).filter_by(project=head.project, branch=branch)
    others = others.where(ResultRow.commit != head.commit)
    if _is_on(session, head, branch):
        others = others.where(ResultRow.rank <= head.rank)
    newest = session.scalar(others.order_by(ResultRow.rank.desc()).limit(1))
    return session.get(Commit, (head.project, newest)) if newest else None


def _earlier_answers(
    session: Session, baseline: Commit, branch: str, base: comparing.Models, head: comparing.Models
) -> dict[Model, Result]:
    """Find what the branch last knew of each model that the baseline did not run, or gave no answer for."""
    found = {}
    for model in head:
        if model not in base or not base[model].answered:
            earlier = results.answers(baseline.project, model, branch).where(ResultRow.rank <= baseline.rank)
            if result := results.first_of(session, earlier.order_by(*NEWEST_FIRST)):
                found[model] = result
    return found


def _has_cycles(result: Result | None) -> bool:
    return bool(result and result.measures and result.measures.cycles is not None)


def _lacks_cycles(result: Result) -> bool:
    return result.verdict == "passed" and not _has_cycles(result)


def _judged(change: Change, excuses: list[Waiver]) -> JudgedChange:
    waivable = change.kind in get_args(Waivable)
    waiver = next((each for each in excuses if _covers(each, change)), None) if waivable else None
    return JudgedChange(**dict(change), blocks=change.kind in BLOCKING and waiver is None, waiver=waiver)


def _covers(waiver: Waiver, change: Change) -> bool:
    return (
        waiver.name == change.name and waiver.target in (None, change.target) and waiver.change in (None, change.kind)
    )


def _conclusion(changes: list[JudgedChange], models: int) -> tuple[Literal["passed", "failed", "error"], str]:
    blocked = dict.fromkeys((change.kind, change.name, change.target) for change in changes if change.blocks)
    counts = Counter(kind for kind, _, _ in blocked)
    if counts:
        reasons = ", ".join(f"{_models(count)} {BLOCKING[kind]}" for kind, count in counts.items())
        return "error" if set(counts) == {"no_answer"} else "failed", f"Blocked by {reasons}."
    waived = ", beyond what is waived" if any(change.waiver for change in changes) else ""
    return "passed", f"Nothing got worse in {_models(models)}{waived}."


def _models(count: int) -> str:
    return "1 model" if count == 1 else f"{count:,} models"
