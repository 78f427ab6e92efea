"""A report in a terminal. Whatever came from a graph goes through `printable` into a `Text`, so it is never markup."""

import difflib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.status import Status
from rich.table import Table
from rich.text import Text

from tilegate.report.coverage import gap_lines, hosted, reach, spending
from tilegate.report.model import DeviceReport, Finding, PassReport, Progress, Report
from tilegate.report.text import details, one_line, printable

STYLES = {"passed": "green", "failed": "red", "rejected": "yellow", "error": "red", "warning": "yellow"}
DIFF_STYLES = {"-": "red", "+": "green", "@": "cyan"}
SHOWN_FINDINGS = 10
SHOWN_HOST_OPS = 10
SHOWN_PROBES = 3
SHOWN_DIFF_LINES = 40
SHOWN_LOG_LINES = 15
BAR_WIDTH = 20


class Spinner:
    """A `Progress` that keeps one line of a terminal up to date."""

    def __init__(self, status: Status, title: str) -> None:
        self.status, self.title, self.done = status, title, 0

    def started(self, name: str) -> None:
        self.status.update(Text.assemble(one_line(f"{self.title}: {name}"), (f"  {self.done} done", "dim")))

    def finished(self, row: PassReport) -> None:
        self.done += 1


@contextmanager
def progress(title: str, console: Console) -> Iterator[Progress | None]:
    """Show a line that names the running pass and then vanishes. A log file gets none."""
    if not console.is_terminal:
        yield None
        return
    with console.status(Text(one_line(title))) as status:
        yield Spinner(status, title)


def show(title: str, report: Report, console: Console) -> None:
    target = f" on {report.target.name}" if report.target else ""
    console.print(Text(one_line(title + target), "bold"), soft_wrap=True)
    for section in (_passes, _findings, _diff, _tiers, _cycles, _devices, _coverage, _notes):
        if blocks := list(section(report)):
            for block in blocks:
                # Lines of text are left whole, for the sake of whoever searches a log.
                console.print(block, soft_wrap=isinstance(block, Text))
            console.print()
    verdict = (report.verdict.upper(), f"bold {STYLES[report.verdict]}")
    console.print(Text.assemble(verdict, "  ", printable(report.summary)), soft_wrap=True)


def _passes(report: Report) -> Iterator[RenderableType]:
    if not report.passes:
        return
    table = _table("Pass", "Status", "Numerics", numbers=("Max error", "Ops", "Pass ms", "Check ms"))
    for row in report.passes:
        error = row.numerics.max_abs_error
        table.add_row(
            Text(one_line(row.name)),
            _status(row.status),
            Text("no change", "dim") if row.status == "passed" and not row.changed else _status(row.numerics.status),
            "" if error is None or not row.changed else f"{error:.2g}",
            _count(row.ops),
            *("" if row.status == "not_run" else f"{1000 * s:,.0f}" for s in (row.seconds, row.check_seconds)),
        )
    yield table


def _findings(report: Report) -> Iterator[RenderableType]:
    found = [(row.name, finding) for row in report.passes for finding in row.findings]
    notes = Counter(finding.rule for _, finding in found if finding.severity == "note")
    found = sorted((pair for pair in found if pair[1].severity != "note"), key=lambda pair: pair[1].severity != "error")
    for name, finding in found[:SHOWN_FINDINGS]:
        yield _finding(name, finding)
    yield from _more(len(found) - SHOWN_FINDINGS, "findings")
    for rule, count in notes.items():
        yield Text(one_line(f"note {rule}: in {count} places; --report writes them"), "dim")


def _finding(pass_name: str, finding: Finding) -> Text:
    return Text.assemble(
        (finding.severity, f"bold {STYLES.get(finding.severity, 'cyan')}"),
        (one_line(f" {finding.rule}"), "bold"),
        (one_line(f" ({finding.code}), {finding.phase} {pass_name}"), "dim"),
        *(f"\n  {line}" for line in [*printable(finding.message).splitlines(), *details(finding)]),
    )


def _diff(report: Report) -> Iterator[RenderableType]:
    before = next((snapshot for snapshot in report.snapshots if snapshot.name.startswith("Before")), None)
    after = next((snapshot for snapshot in report.snapshots if snapshot.name.startswith("After")), None)
    if before is None or after is None:
        return
    old, new = before.text.split("\n"), after.text.split("\n")
    lines = list(difflib.unified_diff(old, new, before.name, after.name, n=2, lineterm=""))
    for line in lines[:SHOWN_DIFF_LINES]:
        yield Text(one_line(line), DIFF_STYLES.get(line[:1], ""))
    yield from _more(len(lines) - SHOWN_DIFF_LINES, "lines")


def _tiers(report: Report) -> Iterator[RenderableType]:
    if not (report.runs and report.target):
        return
    table = _table("Tier", "Use", numbers=("", "Peak bytes", "Capacity"))
    for tier, capacity in report.target.capacity_bytes.items():
        peak = max(run.peak_bytes.get(tier, 0) for run in report.runs)
        filled = min(round(BAR_WIDTH * peak / capacity), BAR_WIDTH)
        bar = Text.assemble(("█" * filled, "red" if peak > capacity else "cyan"), ("·" * (BAR_WIDTH - filled), "dim"))
        table.add_row(Text(one_line(tier)), bar, f"{peak / capacity:.0%}", _count(peak), _count(capacity))
    yield table


def _cycles(report: Report) -> Iterator[RenderableType]:
    if not report.runs:
        return
    table = _table("Input set", numbers=("Cycles", "Lower bound", "Ratio", "Instructions", "MACs"))
    for k, run in enumerate(report.runs):
        label = " ".join([str(k), *(f"{name}={size}" for name, size in run.dims.items())])
        ratio = f"{run.cycles / run.lower_bound_cycles:.2f}×" if run.cycles and run.lower_bound_cycles else ""
        cycles = _count(run.cycles), _count(run.lower_bound_cycles)
        table.add_row(Text(one_line(label)), *cycles, ratio, _count(run.instructions), _count(run.macs))
    yield table


def _devices(report: Report) -> Iterator[RenderableType]:
    for device in report.devices:
        error = "" if device.max_abs_error is None else f", max error {device.max_abs_error:.2g}"
        yield Text.assemble(one_line(f"Device {device.name}: "), _status(device.status), error)
        yield from (Text(one_line(f"  {line}")) for line in _device_facts(device))
        if device.status != "passed":
            yield from (Text(one_line(f"  | {line}"), "dim") for line in device.log.splitlines()[-SHOWN_LOG_LINES:])


def _device_facts(device: DeviceReport) -> Iterator[str]:
    yield from filter(None, [device.identity, device.toolchain, device.in_words])
    for run in device.runs:
        estimate = f"; {run.estimated_cycles:,} cycles estimated for the target" if run.estimated_cycles else ""
        yield f"input set {run.input_set}: {1000 * run.seconds:,.2f} ms measured{estimate}"
    yield from filter(None, [device.message])


def _coverage(report: Report) -> Iterator[RenderableType]:
    if (coverage := report.coverage) is None:
        return
    yield Text(f"Coverage: {reach(coverage)}, with {spending(coverage)}")
    if coverage.probes:
        more = len(coverage.probes) - SHOWN_PROBES
        listed = "; ".join([*coverage.probes[:SHOWN_PROBES], *([f"and {more:,} more"] if more > 0 else [])])
        yield Text(one_line(f"  probes: {listed}"), "dim")
    yield from (Text(one_line(f"  not reached: {line}")) for line in gap_lines(coverage))


def _notes(report: Report) -> Iterator[RenderableType]:
    placement = report.placement
    if placement.npu_ops or placement.host_ops:
        yield Text(f"Nodes: {placement.npu_ops:,} on the NPU, {placement.host_ops:,} on the host")
    for op, witness in hosted(report)[:SHOWN_HOST_OPS]:
        yield Text(one_line(f"  {op.node}: {op.reason}" + (f" ({witness})" if witness else "")))
    yield from _more(len(placement.host) - SHOWN_HOST_OPS, "nodes")
    if report.witness:
        yield Text(one_line(f"Witness: {report.witness}"))
    if report.proofs.in_words:
        yield Text(f"Claims about all sizes: {report.proofs.in_words}")
    if report.size_runs and report.size_runs.runs:
        yield Text(f"Kernels at other sizes: {report.size_runs.in_words}")
    if report.reuse_in_words:
        yield Text(one_line(f"From the cache: {report.reuse_in_words}"))
    for note in report.notes:
        yield Text(printable(f"Note: {note}"))


def _table(*words: str, numbers: tuple[str, ...]) -> Table:
    table = Table(*words, box=None, pad_edge=False, header_style="dim")
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def _status(status: str) -> Text:
    return Text(status.replace("_", " "), STYLES.get(status, "dim"))


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _more(hidden: int, what: str) -> Iterator[Text]:
    if hidden > 0:
        yield Text(f"… and {hidden:,} more {what}; --report writes them all", "dim")
