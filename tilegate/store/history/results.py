"""Reading results: the pieces that history's questions are made of."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Select, case, select
from sqlalchemy.orm import Session, aliased

from tilegate.store.filters import equal
from tilegate.store.history.models import Measures, Result
from tilegate.store.jobs.request import HISTORY_KINDS, Contents
from tilegate.store.tables import Job, ResultRow
from tilegate.store.views import shown

NEWEST_FIRST = (ResultRow.rank.desc(), ResultRow.created.desc())
OLDEST_FIRST = (ResultRow.rank, ResultRow.created)

Model = tuple[str, str]  # a name and a target

_RESULTS = select(
    Job.id.label("job_id"),
    *(getattr(Job, field) for field in Result.model_fields if hasattr(Job, field)),
    case((ResultRow.job_id.is_(None), Job.request)).label("request"),  # it names the target of a job with no result
    ResultRow.target,
    ResultRow.cause,
    ResultRow.measures,
).outerjoin_from(Job, ResultRow)


def key_of(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def answers(project: str, model: Model, branch: str | None) -> Select[str]:
    """Select the ids of the jobs that speak for a model: at each commit, the latest that gave an answer."""
    row, later = ResultRow, aliased(ResultRow)
    superseded = select(later.job_id).where(
        later.model == row.model,
        later.rank == row.rank,
        later.created > row.created,
        later.commit == row.commit,
        later.verdict != "error",
        *equal((later.branch, branch)),
    )
    own = select(row.job_id).where(row.model == key_of(project, *model), *equal((row.branch, branch)))
    # As a scalar it is asked row by row. Postgres would turn NOT EXISTS into a join that reads the model's whole past.
    return own.where(row.verdict != "error", superseded.limit(1).scalar_subquery().is_(None))


def by_id(session: Session, ids: Iterable[str]) -> dict[str, Result]:
    return {result.job_id: result for result in _read(session, Job.id.in_(list(ids)))}


def first_of(session: Session, ids: Select[str]) -> Result | None:
    job_id = session.scalar(ids.limit(1))
    return by_id(session, [job_id])[job_id] if job_id else None


def latest_by_model(session: Session, project: str, condition: ColumnElement[bool]) -> dict[Model, Result]:
    """Find, for each model, the matching job that was submitted last, whether or not it has ended."""
    return {(each.name, each.target): each for each in oldest_first(session, project, condition)}


def oldest_first(session: Session, project: str, condition: ColumnElement[bool]) -> list[Result]:
    # Given a plain comparison, SQLite may walk the project's jobs instead of the few that the condition names.
    results = _read(session, Job.project + "" == project, Job.kind.in_(HISTORY_KINDS), condition)
    return sorted(results, key=lambda each: each.created)


def _read(session: Session, *conditions: ColumnElement[bool]) -> list[Result]:
    rows = session.connection().execute(_RESULTS.where(*conditions))
    names = list(rows.keys())
    return [_result(dict(zip(names, row, strict=True))) for row in rows]


def _result(fields: dict[str, Any]) -> Result:
    fields["state"] = shown(fields["state"])
    fields["target"] = fields["target"] or Contents.model_validate_json(fields["request"]).target_name
    fields["measures"] = fields["measures"] and Measures.model_validate_json(fields["measures"])
    return Result.model_validate(fields)
