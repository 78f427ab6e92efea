"""Jobs as history sees them, and which of them count.

A job takes another's place only if their requests are equal, or if it says `replaces`. Every other job counts.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Select, case, select
from sqlalchemy.orm import Session, aliased

from tilegate.report import Verdict
from tilegate.store.database import storable
from tilegate.store.history.models import Measures, Result
from tilegate.store.jobs.request import ANSWER_OPTIONS, HISTORY_KINDS, Contents
from tilegate.store.tables import Job, Replacement, ResultRow
from tilegate.store.views import State, shown

NEWEST_FIRST = (ResultRow.rank.desc(), ResultRow.created.desc())
OLDEST_FIRST = (ResultRow.rank, ResultRow.created)

Model = tuple[str, str]  # a name and a target

_NUMBER = re.compile(r"(?<![A-Za-z\d])\d(?:[\d,.]*\d)?")


@dataclass
class Entry:
    """A job of a kind that history keeps. Its request and measures are parsed only if asked for: most never are."""

    job_id: str
    created: datetime
    name: str
    branch: str | None
    commit: str | None
    state: State
    verdict: Verdict | None
    summary: str | None
    blamed_pass: str | None
    blamed_rule: str | None
    reused_from: str | None
    request_text: str
    target: str
    bisects: bool
    rank: int | None
    cause: str | None
    trial: str | None
    measures_text: str | None
    contradicted_by: str | None  # an equal job that came out the other way
    replaced: bool
    variant: str | None = None

    @cached_property
    def request(self) -> Contents:
        return Contents.model_validate_json(self.request_text)

    @cached_property
    def identity(self) -> str:
        return self.request.identity

    @cached_property
    def facets(self) -> dict[str, str]:
        return _facets(self.request)

    @cached_property
    def measures(self) -> Measures | None:
        return Measures.model_validate_json(self.measures_text) if self.measures_text else None

    @property
    def costs_text(self) -> str:
        """The stored measures from the input sets on. Most commits change none, which this shows without parsing."""
        return (self.measures_text or "").partition('"input_sets"')[2]

    @cached_property
    def result(self) -> Result:
        return Result.model_validate(vars(self) | {"measures": self.measures, "flaky": self.flaky})

    @property
    def model(self) -> Model:
        return self.name, self.target

    @property
    def open(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def answered(self) -> bool:
        return self.verdict not in (None, "error")

    @property
    def flaky(self) -> bool:
        return self.contradicted_by is not None

    @property
    def sound(self) -> bool:
        """Whether it passed, and no equal job says otherwise."""
        return self.verdict == "passed" and not self.flaky

    @cached_property
    def fault(self) -> str | None:
        """What two jobs that did not pass share if they are one bug.

        A rejection blames nothing, so it goes by its message, without the numbers and the graph's file name.
        """
        if self.cause or self.verdict not in ("failed", "rejected"):
            return self.cause
        summary, graph = self.summary or "", self.request.graph
        if graph:
            summary = re.sub(rf"(?<![\w.-]){re.escape(graph.name.rpartition('/')[2])}(?![\w-])", "", summary, count=1)
        return key_of(self.verdict, _NUMBER.sub("#", summary))


def key_of(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _facets(request: Contents) -> dict[str, str]:
    """Word each thing that a request's answer depends on. Defaults are left out."""
    options = request.options.model_dump(include={*ANSWER_OPTIONS, "devices"}, exclude_defaults=True)
    dims = sorted(options.pop("dims", {}).items())
    files = {
        "graph": [request.graph] if request.graph else request.snapshots,
        "target": [request.target] if request.target else [],
        **{"weights": request.weights, "inputs": request.inputs, "expected": request.expected},
    }
    facets = {"dims": " ".join(f"{name}={size}" for name, size in dims), "file": request.graph and request.graph.name}
    for name, value in options.items():
        facets[name] = f"{name}={value if isinstance(value, str) else json.dumps(value, sort_keys=True)}"
    if request.report:
        facets["graph"] = f"upload {(request.checked or request.report.digest)[:8]}"
    for part, uploads in files.items():
        if digests := [each.digest for each in uploads]:
            facets[part] = f"{part} {(key_of(*digests) if digests[1:] else digests[0])[:8]}"
    return {facet: storable(words) for facet, words in facets.items() if words}


def _contradiction() -> ColumnElement[str | None]:
    """Select an equal job, of the same compiler, that passed where this result did not, or the reverse."""
    other = aliased(ResultRow)
    # As scalars they are asked row by row. Postgres would answer EXISTS by reading every failure.
    equal = select(other.job_id).where(other.trial == ResultRow.trial).limit(1).correlate(ResultRow)
    failure = equal.where(other.verdict.in_(["failed", "rejected"])).scalar_subquery()
    success = equal.where(other.verdict == "passed").order_by(other.created.desc()).scalar_subquery()
    return case((ResultRow.verdict == "passed", failure), else_=success)


_CONTRADICTION = _contradiction()
IS_FLAKY = select(_CONTRADICTION).where(ResultRow.job_id == Job.id).scalar_subquery().is_not(None)  # of a `Job`
_ENTRY: Select[*tuple[Any, ...]] = select(
    *(Job.id, Job.created, Job.name, Job.branch, Job.commit, Job.state, Job.verdict, Job.summary),
    *(Job.blamed_pass, Job.blamed_rule, Job.reused_from, Job.request),
    *(ResultRow.target, ResultRow.bisects, ResultRow.rank, ResultRow.cause, ResultRow.trial, ResultRow.measures),
    _CONTRADICTION,
    select(Replacement.job_id).where(Replacement.job_id == Job.id).scalar_subquery().is_not(None),
)
_ALL = _ENTRY.outerjoin_from(Job, ResultRow)
DONE = _ENTRY.join_from(ResultRow, Job)


def read(session: Session, query: Select[*tuple[Any, ...]]) -> list[Entry]:
    """Run a query that selects entries, such as `DONE` narrowed by its results' columns."""
    entries = [Entry(*row) for row in session.connection().execute(query).all()]
    for entry in entries:
        if entry.rank is None:  # it has no result, being open or cancelled
            entry.state, entry.target = shown(entry.state), entry.request.target_name
            entry.bisects = entry.request.bisects
    return entries


def by_id(session: Session, ids: Iterable[str]) -> dict[str, Entry]:
    return {entry.job_id: entry for entry in read(session, _ALL.where(Job.id.in_(list(ids))))}


def of_project(session: Session, project: str, condition: ColumnElement[bool]) -> list[Entry]:
    # Given a plain comparison, SQLite may walk the project's jobs instead of the few that the condition names.
    return read(session, _ALL.where(Job.project + "" == project, Job.kind.in_(HISTORY_KINDS), condition))


def by_model(entries: Iterable[Entry]) -> dict[Model, list[Entry]]:
    models = defaultdict(list)
    for entry in entries:
        models[entry.name, entry.target].append(entry)
    return dict(models)


def counted(entries: Iterable[Entry], answers_stand: bool = False) -> list[Entry]:
    """Choose the jobs of one build that count, one for each request, in the order of their models.

    With `answers_stand`, a retry that ended with no answer does not take the place of a job that gave one.
    """
    chosen = []
    for _, jobs in sorted(by_model(each for each in entries if not each.replaced).items()):
        if len(jobs) == 1:
            chosen += jobs
            continue
        requests = defaultdict(list)
        for job in sorted(jobs, key=lambda each: each.created):
            requests[job.identity].append(job)
        chosen += _told_apart([_speaker(equal, answers_stand) for equal in requests.values()])
    return chosen


def _speaker(equal: Sequence[Entry], answers_stand: bool) -> Entry:
    """Choose the latest of some equal jobs. One that has not ended comes first: it may yet contradict the rest."""
    job = max(equal, key=lambda each: (each.open, answers_stand and each.answered, each.created))
    if job.answered and not job.flaky:
        for other in equal:
            # Where a compiler is not on record, it may have been the same one.
            opposite = other.answered and (other.verdict == "passed") != (job.verdict == "passed")
            if opposite and not (other.trial and job.trial):
                return replace(job, contradicted_by=other.job_id)
    return job


def _told_apart(jobs: Sequence[Entry]) -> list[Entry]:
    """Give each of a model's jobs a `variant`: as few of its options and files as set it apart from the others."""
    facets = [job.facets for job in jobs]
    words: list[tuple[str, ...]] = [() for _ in jobs]
    for facet in dict.fromkeys(["dims", *(facet for each in facets for facet in each)]):
        longer = [(*said, each.get(facet, "")) for said, each in zip(words, facets, strict=True)]
        if len(set(longer)) > len(set(words)):
            words = longer
    return [replace(job, variant=", ".join(filter(None, said)) or None) for job, said in zip(jobs, words, strict=True)]
