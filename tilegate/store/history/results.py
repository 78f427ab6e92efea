"""Reading results: the pieces that history's questions are made of."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, select
from sqlalchemy.orm import Session, aliased

from tilegate.store.filters import equal
from tilegate.store.history.models import Measures, Result
from tilegate.store.history_tables import ResultRow
from tilegate.store.request import HISTORY_KINDS, Contents
from tilegate.store.tables import Job
from tilegate.store.views import shown

NEWEST_FIRST = (ResultRow.rank.desc(), ResultRow.created.desc())
OLDEST_FIRST = (ResultRow.rank, ResultRow.created)

Model = tuple[str, str]  # a name and a target


def key_of(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def answers(project: str, model: Model, branch: str | None) -> Select[str]:
    """The ids of the jobs that speak for a model: at each commit, the latest that gave an answer."""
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


def latest_by_model(session: Session, project: str, *conditions: ColumnElement[bool]) -> dict[Model, Result]:
    """Of the matching jobs, ended or not, the one submitted last for each model."""
    # Given a plain comparison, SQLite may walk the project's jobs instead of the few that the conditions name.
    results = _read(session, Job.project + "" == project, Job.kind.in_(HISTORY_KINDS), *conditions)
    return {(each.name, each.target): each for each in sorted(results, key=lambda each: each.created)}


def _read(session: Session, *conditions: ColumnElement[bool]) -> list[Result]:
    of_job = [getattr(Job, field) for field in Result.model_fields if hasattr(Job, field)]
    query = select(*of_job, Job.id, Job.request, ResultRow.target, ResultRow.cause, ResultRow.measures)
    return [_result(row) for row in session.execute(query.outerjoin(ResultRow).where(*conditions))]


def _result(row: Row[*tuple[Any, ...]]) -> Result:
    fields = row._asdict()
    fields["job_id"], fields["state"] = row.id, shown(row.state)
    fields["target"] = row.target or Contents.model_validate_json(row.request).target_name
    fields["measures"] = row.measures and Measures.model_validate_json(row.measures)
    return Result.model_validate(fields)
