"""Writes one report for all the programs of a job."""

from collections.abc import Iterator, Sequence

from tilegate.checks.ledger import INPUT
from tilegate.checks.numerics.tolerances import share_of
from tilegate.checks.numerics.witnessing import ROUNDINGS_FLIPPED
from tilegate.checks.placement import placement
from tilegate.driver.program import Program
from tilegate.ir import to_text
from tilegate.report import PassReport, Report
from tilegate.report.model import Snapshot, TargetSummary, Verdict
from tilegate.targets import Target

MAX_SNAPSHOT = 400_000  # characters
_WORST_FIRST = ("failed", "not_run", "passed")


def report_of(
    programs: Sequence[Program], target: Target | None, seed: int | None, ending: tuple[Verdict, str] | None
) -> Report:
    """`ending` is the verdict and summary of a job that was rejected, or that broke."""
    report = Report(verdict="passed", summary="", programs=len(programs), seed=seed)
    if target is not None:
        report.target = TargetSummary(name=target.name, capacity_bytes=target.capacities())
    if programs:
        _describe(report, programs)
    if ending is not None:
        report.verdict, report.summary = ending
    elif (last := programs[-1]).ledger.blame is not None:
        report.verdict, report.blame, report.summary = "failed", last.ledger.blame, _accusation(last)
        report.snapshots = list(_snapshots(last))
    else:
        report.summary = _acquittal(report, programs)
    return report


def _describe(report: Report, programs: Sequence[Program]) -> None:
    report.passes = [_merged(rows) for rows in zip(*(program.rows() for program in programs), strict=True)]
    served = sorted((index, each.run) for program in programs for index, each in program.served.items() if each.run)
    report.runs = [run for _, run in served]
    modules = [program.numerics.first for program in programs if program.numerics.first is not None]
    if modules:
        report.placement = placement(modules, programs[0].job.imported.nodes)
    witnesses: list[str] = []
    for program in programs:
        if (referee := program.numerics.referee) is None:
            continue
        module = referee.graph
        witnesses += [referee.names] * program.numerics.witnessed
        report.tolerances |= referee.shares
        report.notes += [*program.job.imported.notes, *referee.panel.refusals]
        for name, value in zip(module.output_names, module.main.body.yields, strict=True):
            share = referee.shares.get(name, 0.0)
            if referee.tolerance is None and share > share_of(module.main.types[value].dtype) > 0:
                report.notes.append(f"{name} is held to {share:g}: it is quantised, or computed in a narrower type.")
    report.witness = " and ".join(dict.fromkeys(witnesses)) or None
    report.notes = list(dict.fromkeys(report.notes))


def _merged(rows: Sequence[PassReport]) -> PassReport:
    if len(rows) == 1:
        return rows[0]
    worst = min(rows, key=lambda row: _WORST_FIRST.index(row.status))
    numerics = min(
        (row.numerics for row in rows), key=lambda n: (_WORST_FIRST.index(n.status), -(n.max_abs_error or 0))
    )
    totals = {key: sum(getattr(row, key) for row in rows) for key in ("seconds", "check_seconds")}
    findings = list({finding.message: finding for row in rows for finding in row.findings}.values())
    changed = any(row.changed for row in rows)
    return worst.model_copy(update={**totals, "numerics": numerics, "findings": findings, "changed": changed})


def _accusation(program: Program) -> str:
    blame, cause = program.ledger.blame, program.ledger.cause
    assert blame is not None and cause is not None
    who = "The input" if blame.pass_ == INPUT else f"The pass {blame.pass_}"
    nodes = ", ".join(cause.origin[:3]) + (f" and {len(cause.origin) - 3} more" if cause.origin[3:] else "")
    return f"{who} breaks {cause.rule}: {cause.message.rstrip('.')}{f', from {nodes}' if nodes else ''}."


def _acquittal(report: Report, programs: Sequence[Program]) -> str:
    count = sum(len(program.served) for program in programs)
    sets = f"{count} input set{'s' * (count != 1)}"
    checked = [row for row in report.passes if row.status == "passed"]
    if report.witness:
        summary = f"{len(checked)} passes are sound, and the outputs match {report.witness} on {sets}"
    else:
        summary = f"{len(checked)} passes are sound on {sets}, but no independent witness could check the outputs"
    return "; ".join([summary, *_caveats(report, programs[0])]) + "."


def _caveats(report: Report, program: Program) -> Iterator[str]:
    options = program.job.options
    if not program.module.has("synchronized"):
        yield "the pipeline stopped short of a machine program"
    if options.unchecked:
        yield f"{', '.join(options.unchecked)} went unchecked"
    if not options.check_types:
        yield "types went unchecked"
    if options.numerics == "end-to-end":
        yield "values were compared only end to end"
    if any(finding.rule == ROUNDINGS_FLIPPED.name for row in report.passes for finding in row.findings):
        yield "they match only once flipped roundings are allowed for"
    if report.placement.host_ops:
        yield f"{report.placement.host_ops} of the graph's ops ran on the host"


def _snapshots(program: Program) -> Iterator[Snapshot]:
    """The functions that errors name; if they name none, or one that a side lacks, that side's whole module."""
    failed = (finding for row in program.ledger.rows for finding in row.findings if finding.severity == "error")
    named = list(dict.fromkeys(finding.function for finding in failed if finding.function))
    for name, module in program.ledger.kept.items():
        text = to_text(module, named if named and module.functions.keys() >= set(named) else None)
        cut = text[: text.rfind("\n", 0, MAX_SNAPSHOT) + 1] + "…\n"
        yield Snapshot(name=name, text=text if len(text) <= MAX_SNAPSHOT else cut)
