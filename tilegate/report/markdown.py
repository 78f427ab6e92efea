"""Summaries in Markdown, for a pull request's comment or a CI job's page."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilegate.report.coverage import reach, spending, unshown
from tilegate.report.model import EXIT_CODES, Report
from tilegate.report.text import evidence, one_line

MAX_ROWS = 100  # a pull request's comment has room for only so much
MAX_CELL = 300
MAX_DETAILS = 20_000  # characters, for all the graphs


def of_reports(reports: Sequence[tuple[str, Report]]) -> str:
    """Summarise reports as a table. The worst come first, so that they survive the cut."""
    ranked = sorted(reports, key=lambda each: -EXIT_CODES[each[1].verdict])
    counts = Counter(report.verdict for _, report in ranked)
    rows = [(name, report.verdict, _blame(report), _cycles(report), report.summary) for name, report in ranked]
    table = _page(
        f"tilegate: {next(iter(counts), 'error')}",
        ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()) + ".",
        ("Graph", "Verdict", "Blame", "Cycles", "Summary"),
        rows,
    )
    return table + _details(ranked[:MAX_ROWS])


def of_gate(gate: Mapping[str, Any]) -> str:
    """Summarise a reply of `GET /v1/gate`."""
    page = _page(f"tilegate gate: {gate['verdict']}", gate_sentence(gate), GATE_COLUMNS, gate_rows(gate))
    return page + "".join(f"\n{_cell(note)}\n" for note in gate_notes(gate)[:MAX_ROWS])


GATE_COLUMNS = ("Model", "Target", "Change", "Blocks", "Detail")


def gate_sentence(gate: Mapping[str, Any]) -> str:
    baseline = f"{gate['against']} at {gate['baseline']}" if gate["baseline"] else "no earlier commit"
    return f"{gate['summary']} Compared {gate['commit']} with {baseline}."


def gate_notes(gate: Mapping[str, Any]) -> list[str]:
    return [f"Note: {note}" for note in gate.get("notes", [])]  # an older service sends none


def model_name(job: Mapping[str, Any]) -> str:
    """Name a change or a result of history, with what sets it apart from its model's other jobs."""
    return f"{job['name']} ({job['variant']})" if job.get("variant") else str(job["name"])


def gate_rows(gate: Mapping[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for change in gate["changes"]:
        waiver = change["waiver"]
        excuse = f"waived until {waiver['expires'][:10]}: {waiver['reason']}" if waiver else "no"
        kind = change["kind"].replace("_", " ")
        blocks = "yes" if change["blocks"] else excuse
        rows.append((model_name(change), change["target"], kind, blocks, change["detail"]))
    return rows


def escaped(text: str) -> str:
    """Escape text so that it renders as itself, on one line, even in a table."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(text))


def _page(title: str, lead: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    blocks = [f"## {title}", escaped(lead)]
    if rows:
        blocks.append("\n".join(map(_row, [columns, ["---"] * len(columns), *rows[:MAX_ROWS]])))
    if rows[MAX_ROWS:]:
        blocks.append(f"And {len(rows) - MAX_ROWS:,} more.")
    return "\n\n".join(blocks) + "\n"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(text: str) -> str:
    return escaped(text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}…")


def _details(reports: Sequence[tuple[str, Report]]) -> str:
    """List, for each graph, what shows its failure and what its check left unshown."""
    items = ""
    for name, report in reports:
        if len(items) > MAX_DETAILS:
            items += "- The reports have the rest.\n"
            break
        coverage = f": {reach(report.coverage)}, with {spending(report.coverage)}" if report.coverage else ""
        if (lines := [*_evidence(report), *unshown(report)]) or coverage:
            # Each item begins with our own words, so that a name such as "1." or "- x" cannot begin a list.
            items += f"- Graph {_cell(name)}{coverage}\n" + "".join(f"  - {_cell(line)}\n" for line in lines)
    return items and f"\n### Inputs and coverage\n\n{items}"


def _evidence(report: Report) -> list[str]:
    errors = (finding for row in report.passes for finding in row.findings if finding.severity == "error")
    first = next((finding for finding in errors if finding.input_set is not None), None)
    return [f"Fault: {evidence(first)}"] if first else []


def _blame(report: Report) -> str:
    blame = report.blame
    return ", ".join(part for part in (blame.pass_, blame.device, blame.rule) if part) if blame else ""


def _cycles(report: Report) -> str:
    cycles = [run.cycles for run in report.runs if run.cycles is not None]
    return f"{sum(cycles):,}" if cycles else ""
