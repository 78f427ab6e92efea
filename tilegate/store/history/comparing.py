"""What differs between two jobs, or two builds."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from tilegate.report import Finding, PassReport, Report
from tilegate.store.history import results
from tilegate.store.history.models import (
    Change,
    ChangeKind,
    Difference,
    JobDiff,
    Measures,
    PassPair,
    Result,
    Thresholds,
    Unknown,
)
from tilegate.store.history.results import Model
from tilegate.store.jobs.request import JobRequest
from tilegate.store.tables import Job

Models = Mapping[Model, Result]
Remark = tuple[ChangeKind, str]

GRAVEST_FIRST = [kind for group in get_args(ChangeKind) for kind in get_args(group)]


def jobs(session: Session, before_id: str, after_id: str) -> JobDiff:
    found = results.by_id(session, [before_id, after_id])
    (old_request, old), (new_request, new) = (_stored(session, job_id) for job_id in (before_id, after_id))
    old_rows, new_rows = ({row.name: row for row in report.passes} for report in (old, new))
    old_findings, new_findings = _findings(old), _findings(new)
    return JobDiff(
        before=found[before_id],
        after=found[after_id],
        request=_differences(old_request.model_dump(mode="json"), new_request.model_dump(mode="json")),
        outcome=_differences(_outcome(old), _outcome(new)),
        passes=[_pair(name, old_rows.get(name), new_rows.get(name)) for name in new_rows | old_rows],
        findings_gone=[finding for key, finding in old_findings.items() if key not in new_findings],
        findings_new=[finding for key, finding in new_findings.items() if key not in old_findings],
    )


def build(session: Session, project: str, name: str) -> dict[Model, Result]:
    for column in (Job.commit, Job.batch_id):
        if found := results.latest_by_model(session, project, column == name):
            return found
    raise Unknown(f"The project {project!r} has no job of a commit or a batch {name!r}.")


def changes(before: Models, after: Models, thresholds: Thresholds) -> list[Change]:
    found = []
    for name, target in sorted({*before, *after}):
        old, new = before.get((name, target)), after.get((name, target))
        for kind, detail in _remarks(old, new, thresholds):
            found.append(Change(kind=kind, name=name, target=target, detail=detail, before=old, after=new))
    return sorted(found, key=lambda change: GRAVEST_FIRST.index(change.kind))


def _remarks(old: Result | None, new: Result | None, thresholds: Thresholds) -> Iterator[Remark]:
    if new is None:
        yield "missing", "It has no job in this build."
    elif not new.answered:
        yield "no_answer", new.summary or f"Its job is {new.state}."
    elif new.verdict != "passed":
        # A model that was failing already must not hide a second bug.
        known = old and _blame(old) == _blame(new)
        yield "known_failure" if known else "new_failure", new.summary or ""
    elif old is None or not old.answered:
        yield "added", "It passes, and there is no earlier answer to compare it with."
    elif old.verdict != "passed":
        yield "fixed", f"Before: {old.summary}"
    elif old.measures and new.measures:
        yield from _drifts(old.measures, new.measures, thresholds)


def _blame(result: Result) -> tuple[str | None, str | None]:
    return result.verdict, result.cause


def _drifts(old: Measures, new: Measures, thresholds: Thresholds) -> Iterator[Remark]:
    yield from _drift("cycles", "Cycles", old.cycles, new.cycles, thresholds.cycles_percent)
    if old.peak_bytes and new.peak_bytes:
        for tier in old.peak_bytes | new.peak_bytes:
            peaks = old.peak_bytes.get(tier, 0), new.peak_bytes.get(tier, 0)
            yield from _drift("memory", f"Peak bytes of {tier}", *peaks, thresholds.memory_percent)
    yield from _drift("traffic", "Bytes to and from DDR", old.ddr_bytes, new.ddr_bytes, thresholds.memory_percent)


def _drift(kind: ChangeKind, what: str, old: int | None, new: int | None, percent: float) -> Iterator[Remark]:
    if old is not None and new is not None and 100 * abs(new - old) > percent * old:
        share = f" ({(new - old) / old:+.1%})" if old else ""
        yield kind if new > old else "improved", f"{what} went from {old:,} to {new:,}{share}."


def _stored(session: Session, job_id: str) -> tuple[JobRequest, Report]:
    row = session.execute(select(Job.request, Job.report).where(Job.id == job_id)).first()
    if row is None or row.report is None:
        raise Unknown(f"The job {job_id} has no report.")
    return JobRequest.model_validate_json(row.request), Report.model_validate_json(row.report)


def _outcome(report: Report) -> dict[str, Any]:
    return {
        **report.model_dump(include={"verdict", "blame", "programs", "witness"}),
        **Measures.of(report).model_dump(exclude={"pass_seconds"}),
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
