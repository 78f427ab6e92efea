"""Writes the report of a finished session."""

from collections.abc import Sequence
from typing import NamedTuple

from tilegate.checks.numerics.assessment import Assessment
from tilegate.checks.placement import placement
from tilegate.checks.snapshot import ImportedSnapshot
from tilegate.driver.record import Record
from tilegate.driver.session import Session
from tilegate.driver.summary import accusation, acquittal, idle
from tilegate.report import Report
from tilegate.report.model import Coverage, Proofs, SizeRuns, Snapshot, TargetSummary, Verdict

MAX_SNAPSHOT = 400_000  # characters


class Ending(NamedTuple):
    """What the report says of a request that was rejected, or that broke."""

    verdict: Verdict
    summary: str
    out_of_memory: bool = False


def report_of(session: Session, record: Record, ending: Ending | None) -> Report:
    config, recorder, assessments = session.config, session.recorder, session.assessments
    programs = [each for each in assessments if each.is_program]
    runs = {index: each.run for program in record.programs for index, each in program.served.items() if each.run}
    notes = [*record.request.notes, *idle(record.request), *(note for each in assessments for note in each.notes)]
    notes += [note for stage in record.stages for note in stage.snapshot.notes()]
    target = config.target
    report = Report(
        verdict="passed",
        summary="",
        passes=recorder.reports(),
        programs=session.programs,
        runs=[runs[index] for index in sorted(runs)],
        target=TargetSummary(name=target.name, capacity_bytes=target.capacities(), off_chip=target.off_chip),
        seed=config.options.seed,
        witness=_witnesses(programs or assessments),
        tolerances={name: share for each in assessments for name, share in each.tolerances.items()},
        coverage=_coverage(assessments),
        proofs=Proofs.total(session.proofs),
        size_runs=_size_runs(session.size_runs),
        notes=list(dict.fromkeys(notes)),
    )
    if record.programs:
        hosts = {node: witness for each in programs for node, witness in each.host_witnesses.items()}
        modules = [module for each in record.programs for module in (each.imported.module, each.module)]
        report.placement = placement(modules, _nodes(record), hosts, report.witness)
    if ending is not None:
        report.verdict, report.summary, report.out_of_memory = ending
    elif recorder.blame is not None and recorder.cause is not None:
        report.verdict, report.blame = "failed", recorder.blame
        report.summary = accusation(recorder.blame, recorder.cause)
        report.snapshots = _snapshots(record, report)
    else:
        report.summary = acquittal(report, record, assessments)
    return report


def _nodes(record: Record) -> int:
    """Count the submitted graph's nodes. A module that had to be repaired is run only from a later stage."""
    return next(stage.snapshot.nodes for stage in record.stages if isinstance(stage.snapshot, ImportedSnapshot))


def _witnesses(assessments: Sequence[Assessment]) -> str | None:
    names = (name for each in assessments for name in (*each.witnessed, *each.later_witnesses))
    return " and ".join(dict.fromkeys(names)) or None


def _coverage(assessments: Sequence[Assessment]) -> Coverage | None:
    """Return that of the leg which had the most probes, as external passes do, and then the least complete."""
    found = (each.coverage for each in assessments)
    return max(found, key=lambda each: (len(each.probes), each.cases - each.reached), default=None)


def _size_runs(parts: Sequence[SizeRuns]) -> SizeRuns | None:
    totals = {name: sum(getattr(each, name) for each in parts) for name in SizeRuns.model_fields}
    return SizeRuns(**totals) if parts else None


def _snapshots(record: Record, report: Report) -> list[Snapshot]:
    """Show the functions that errors name. If they name none, or one that a side lacks, show that side whole."""
    failed = (finding for row in report.passes for finding in row.findings if finding.severity == "error")
    named = list(dict.fromkeys(finding.function for finding in failed if finding.function))
    return [Snapshot(name=name, text=_cut(side.text(named))) for name, side in record.around_the_fault.items()]


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SNAPSHOT else text[: text.rfind("\n", 0, MAX_SNAPSHOT) + 1] + "…\n"
