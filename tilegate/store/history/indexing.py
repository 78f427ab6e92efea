"""What history keeps of a job, written in the transaction that queues or ends it."""

import json
from typing import Any

from sqlalchemy import case, insert, select, update
from sqlalchemy.orm import Session

from tilegate.errors import Rejected
from tilegate.report import Blame, Finding, Report
from tilegate.report.encoding import as_json
from tilegate.store.database import storable, upsert
from tilegate.store.history import commits, results
from tilegate.store.history.models import Measures
from tilegate.store.history.results import key_of
from tilegate.store.jobs import batches
from tilegate.store.jobs.request import HISTORY_KINDS, Contents, JobOptions
from tilegate.store.tables import CauseRow, Commit, FindingRow, Job, JobUpload, Replacement, ResultRow


def submitted(session: Session, job: Job) -> None:
    """Place a new job in its build. Call it once for each job."""
    if job.kind not in HISTORY_KINDS:
        return
    options = Contents.model_validate_json(job.request).options
    if job.commit:
        _place(session, job, job.commit, options)
    if options.replaces:
        _replace(session, job, options.replaces)


def ended(session: Session, job: Job, report: Report | None) -> None:
    """Record an ended job's uploads, result and findings. Call it once for each job. A cancelled one has no report."""
    request = Contents.model_validate_json(job.request)
    session.add_all(JobUpload(job_id=job.id, digest=digest) for digest in request.digests)
    if report and job.kind in HISTORY_KINDS:
        _add_result(session, job, report, request)
        found = [_finding(job, row.name, finding) for row in report.passes for finding in row.findings]
        if findings := [row | {"position": k} for k, row in enumerate(found)]:
            session.execute(insert(FindingRow), findings)
    if job.batch_id:
        batches.one_ended(session, job.batch_id)


def _place(session: Session, job: Job, given: str, options: JobOptions) -> None:
    build = (job.project, job.branch, given, options.all_parents, options.commit_time)
    placed, commit = session.info.get("placed", (None, given))
    if placed != build:  # a batch names it thousands of times
        commit = commits.filed_as(session, job.project, given)
        commits.place(session, job, commit, options.all_parents, options.commit_time)
        session.info["placed"] = build, commit
    if commit != given:
        job.commit = commit
        session.execute(update(Job).where(Job.id == job.id).values(commit=commit))


def _replace(session: Session, job: Job, old_id: str) -> None:
    """Note that a job no longer counts. Nor do its equals so far, one of which would otherwise speak for it."""
    old = next(iter(results.of_project(session, job.project, Job.id == old_id)), None)
    if old is None:
        raise Rejected(f"replaces: the project has no check or trace {old_id!r}.")
    if (old.branch, old.commit) != (job.branch, job.commit):
        raise Rejected(f"replaces: the job {old_id} is of another branch or commit, and counts only there.")
    others = results.of_project(session, job.project, Job.commit == job.commit) if job.commit else [old]
    for each in results.by_model(others)[old.model]:
        if each.job_id != job.id and (each.branch, each.identity) == (old.branch, old.identity):
            row = upsert(session, Replacement).values(job_id=each.job_id, replaced_by=job.id)
            session.execute(row.on_conflict_do_nothing())


def _add_result(session: Session, job: Job, report: Report, request: Contents) -> None:
    target, answered = request.target_name, report.verdict != "error"
    compiler = None if request.report else job.compiler  # the worker's had no part in an upload
    # The lock keeps the commit from moving until this row is there to be moved with it.
    rank = select(Commit.rank).filter_by(project=job.project, commit=job.commit).with_for_update(read=True)
    session.add(
        ResultRow(
            job_id=job.id,
            created=job.created,
            project=job.project,
            name=job.name,
            target=target,
            model=key_of(job.project, job.name, target),
            branch=job.branch,
            commit=job.commit,
            rank=session.scalars(rank).one() if job.commit else commits.rank_of(job.created),
            verdict=report.verdict,
            cause=_count_cause(session, job, report.blame) if report.blame else None,
            measures=as_json(Measures.of(report, [each.digest for each in request.inputs])),
            trial=key_of(job.project, request.identity, compiler) if answered and compiler else None,
            bisects=request.bisects,
        )
    )


def _count_cause(session: Session, job: Job, blame: Blame) -> str:
    fields = {"blamed_pass": blame.pass_, "rule": blame.rule, "op_kind": _kind(blame.op), "device": blame.device}
    cause = {"project": job.project} | {field: _label(value) for field, value in fields.items()}
    cause_id, seen = key_of(*cause.values()), job.created
    for branch in dict.fromkeys(["", job.branch or ""]):
        first = upsert(session, CauseRow).values(id=cause_id, branch=branch, jobs=1, **cause)
        again = {
            "jobs": CauseRow.jobs + 1,
            "first_seen": case((CauseRow.first_seen < seen, CauseRow.first_seen), else_=first.excluded.first_seen),
            "last_seen": case((CauseRow.last_seen > seen, CauseRow.last_seen), else_=first.excluded.last_seen),
        }
        first = first.values(first_seen=seen, last_seen=seen)
        session.execute(first.on_conflict_do_update(index_elements=["id", "branch"], set_=again))
    return cause_id


def _finding(job: Job, pass_name: str, finding: Finding) -> dict[str, Any]:
    return {
        "job_id": job.id,
        "created": job.created,
        "project": job.project,
        "pass_name": _label(pass_name),
        "rule": _label(finding.rule),
        "code": _label(finding.code),
        "severity": finding.severity,
        "op_kind": _label(_kind(finding.op)),
        "op": _label(finding.op),
        "function": _label(finding.function),
        "message": storable(finding.message),
        "origin": json.dumps([storable(node) for node in finding.origin]),
    }


def _kind(op: str | None) -> str | None:
    return op and op.partition("#")[0]


def _label(text: str | None) -> str | None:
    """Make a name storable, and short. Names come from graphs and plug-ins, and an index takes only so much."""
    return text and storable(text)[:255]
