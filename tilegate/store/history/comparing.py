"""What differs between two jobs."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.report import Finding, PassReport, Report
from tilegate.store.history import results
from tilegate.store.history.models import Difference, JobDiff, Measures, PassPair, Unknown
from tilegate.store.jobs.request import JobRequest
from tilegate.store.tables import Job


def jobs(session: Session, before_id: str, after_id: str) -> JobDiff:
    found = results.by_id(session, [before_id, after_id])
    (old_request, old), (new_request, new) = (_stored(session, job_id) for job_id in (before_id, after_id))
    old_rows, new_rows = ({row.name: row for row in report.passes} for report in (old, new))
    old_findings, new_findings = _findings(old), _findings(new)
    return JobDiff(
        before=found[before_id].result,
        after=found[after_id].result,
        request=_differences(old_request.model_dump(mode="json"), new_request.model_dump(mode="json")),
        outcome=_differences(_outcome(old), _outcome(new)),
        passes=[_pair(name, old_rows.get(name), new_rows.get(name)) for name in new_rows | old_rows],
        findings_gone=[finding for key, finding in old_findings.items() if key not in new_findings],
        findings_new=[finding for key, finding in new_findings.items() if key not in old_findings],
    )


def _stored(session: Session, job_id: str) -> tuple[JobRequest, Report]:
    row = session.execute(select(Job.request, Job.report).where(Job.id == job_id)).first()
    if row is None or row.report is None:
        raise Unknown(f"The job {job_id} has no report.")
    return JobRequest.model_validate_json(row.request), Report.model_validate_json(row.report)


def _outcome(report: Report) -> dict[str, Any]:
    return {
        **report.model_dump(include={"verdict", "blame", "programs", "witness"}),
        **Measures.of(report).model_dump(exclude={"pass_seconds", "input_sets"}),
        "host_ops": report.placement.host_ops,
        "devices": {device.name: device.status for device in report.devices},
    }


def _differences(before: Any, after: Any, path: str = "") -> list[Difference]:
    if not (isinstance(before, dict) or isinstance(after, dict)):
        return [] if before == after else [Difference(field=path, before=before, after=after)]
    before, after = before or {}, after or {}  # the other may be null
    inner = (_differences(before.get(key), after.get(key), f"{path}.{key}".lstrip(".")) for key in before | after)
    return [difference for found in inner for difference in found]


def _pair(name: str, old: PassReport | None, new: PassReport | None) -> PassPair:
    return PassPair(
        name=name,
        before=old and old.status,
        after=new and new.status,
        seconds=(old and old.seconds, new and new.seconds),
        ops=(old and old.ops, new and new.ops),
        max_abs_error=(old and old.numerics.max_abs_error, new and new.numerics.max_abs_error),
    )


def _findings(report: Report) -> dict[object, Finding]:
    """Key a report's findings by the submitted nodes that they are about. Any change to a pass renumbers the ops."""
    return {(row.name, each.rule, *each.origin): each for row in report.passes for each in row.findings}
