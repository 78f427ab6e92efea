"""What history keeps of a job, written in the transaction that queues or ends it."""

import json
from typing import Any

from sqlalchemy import case, insert, select
from sqlalchemy.orm import Session

from tilegate.report import Blame, Finding, Report
from tilegate.report.encoding import as_json
from tilegate.store.database import storable, upsert
from tilegate.store.history import commits
from tilegate.store.history.models import Measures
from tilegate.store.history.results import key_of
from tilegate.store.jobs import batches
from tilegate.store.jobs.request import HISTORY_KINDS, Contents
from tilegate.store.tables import CauseRow, Commit, FindingRow, Job, JobUpload, ResultRow


def submitted(session: Session, job: Job) -> None:
    """Place a new job's commit in history. Call it once for each job."""
    if job.commit:
        options = Contents.model_validate_json(job.request).options
        commit = (job.project, job.commit, options.parent, options.commit_time)
        if session.info.get("placed") != commit:  # a batch names it thousands of times
            commits.place(session, *commit)
            session.info["placed"] = commit


def ended(session: Session, job: Job, report: Report | None) -> None:
    """Record an ended job's uploads, result and findings. Call it once for each job. A cancelled one has no report."""
    request = Contents.model_validate_json(job.request)
    session.add_all(JobUpload(job_id=job.id, digest=digest) for digest in request.digests)
    if report and job.kind in HISTORY_KINDS:
        _add_result(session, job, report, request.target_name)
        found = [_finding(job, row.name, finding) for row in report.passes for finding in row.findings]
        if findings := [row | {"position": k} for k, row in enumerate(found)]:
            session.execute(insert(FindingRow), findings)
    if job.batch_id:
        batches.one_ended(session, job.batch_id)


def _add_result(session: Session, job: Job, report: Report, target: str) -> None:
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
            measures=as_json(Measures.of(report)),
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
