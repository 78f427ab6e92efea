"""Writes one report for all the programs of a job."""

from collections.abc import Iterator, Sequence

from tilegate.adapters.trail import Trail
from tilegate.checks.numerics.tolerances import share_of
from tilegate.checks.numerics.witnessing import ROUNDINGS_FLIPPED
from tilegate.checks.placement import placement
from tilegate.checks.recorder import INPUT, Ledger
from tilegate.driver.examination import Examination
from tilegate.driver.program import Program
from tilegate.ir import to_text
from tilegate.report import PassReport, Report
from tilegate.report.model import Snapshot, TargetSummary, Verdict

MAX_SNAPSHOT = 400_000  # characters
_WORST_FIRST = ("failed", "not_run", "passed")


def report_of(examination: Examination, ending: tuple[Verdict, str] | None) -> Report:
    """`ending` is the verdict and summary of a job that was rejected, or that broke."""
    setup, programs, trail, ledger = examination.setup, examination.programs, examination.trail, examination.ledger
    report = Report(verdict="passed", summary="", programs=len(programs), seed=setup.options.seed)
    report.target = TargetSummary(name=setup.target.name, capacity_bytes=setup.target.capacities())
    report.notes = list(examination.notes)
    if trail is not None:
        report.passes, report.tolerances = trail.rows, dict(trail.tolerances)
        report.notes += trail.notes
        report.witness = " and ".join(dict.fromkeys(trail.witnesses)) or None
    if programs:
        _describe(report, programs)
    if ending is not None:
        report.verdict, report.summary = ending
    elif ledger is not None and ledger.blame is not None:
        report.verdict, report.blame, report.summary = "failed", ledger.blame, _accusation(ledger)
        report.snapshots = [Snapshot(name=name, text=_cut(text)) for name, text in _around_the_fault(examination)]
    elif programs:
        report.summary = _acquittal(report, programs)
    elif trail is not None:
        report.summary = _acquittal_of_a_trail(report, trail)
    return report


def _describe(report: Report, programs: Sequence[Program]) -> None:
    report.passes += [_merged(rows) for rows in zip(*(program.rows() for program in programs), strict=True)]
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


def _accusation(ledger: Ledger) -> str:
    blame, cause = ledger.blame, ledger.cause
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


def _acquittal_of_a_trail(report: Report, trail: Trail) -> str:
    later = report.passes[1:]
    summary = f"{len(report.passes)} snapshots are well formed" if later else "The one snapshot is well formed"
    unrun = sum(row.numerics.status != "passed" for row in later)
    if unrun == len(later):
        return f"{summary}; no values could be compared."
    sets = f" on {trail.input_sets} input set{'s' * (trail.input_sets != 1)}" if trail.input_sets else ""
    caveat = f"; the values of {unrun} could not be compared" if unrun else ""
    return f"{summary}, and the outputs stay the same{sets}{caveat}."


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


def _around_the_fault(examination: Examination) -> Iterator[tuple[str, str]]:
    """The functions that errors name; if they name none, or one that a side lacks, that side's whole module."""
    if not examination.programs:
        assert examination.trail is not None
        yield from ((name, stage.text()) for name, stage in examination.trail.around_the_fault().items())
        return
    program = examination.programs[-1]
    failed = (finding for row in program.ledger.rows for finding in row.findings if finding.severity == "error")
    named = list(dict.fromkeys(finding.function for finding in failed if finding.function))
    for name, module in program.ledger.kept.items():
        yield name, to_text(module, named if named and module.functions.keys() >= set(named) else None)


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SNAPSHOT else text[: text.rfind("\n", 0, MAX_SNAPSHOT) + 1] + "…\n"
