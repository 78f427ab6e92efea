"""Summaries in Markdown, for a pull request's comment or a CI job's page."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tilegate.report.model import EXIT_CODES, Report
from tilegate.report.text import one_line

MAX_ROWS = 100  # a pull request's comment has room for only so much
MAX_CELL = 300


def of_reports(reports: Sequence[tuple[str, Report]]) -> str:
    """Summarise reports as a table. The worst come first, so that they survive the cut."""
    ranked = sorted(reports, key=lambda each: -EXIT_CODES[each[1].verdict])
    counts = Counter(report.verdict for _, report in ranked)
    rows = [(name, report.verdict, _blame(report), _cycles(report), report.summary) for name, report in ranked]
    return _page(
        f"tilegate: {next(iter(counts), 'error')}",
        ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()) + ".",
        ("Graph", "Verdict", "Blame", "Cycles", "Summary"),
        rows,
    )


def of_gate(gate: Mapping[str, Any]) -> str:
    """Summarise a reply of `GET /v1/gate`."""
    return _page(f"tilegate gate: {gate['verdict']}", gate_sentence(gate), GATE_COLUMNS, gate_rows(gate))


GATE_COLUMNS = ("Model", "Target", "Change", "Blocks", "Detail")


def gate_sentence(gate: Mapping[str, Any]) -> str:
    baseline = f"{gate['against']} at {gate['baseline']}" if gate["baseline"] else "no earlier commit"
    return f"{gate['summary']} Compared {gate['commit']} with {baseline}."


def gate_rows(gate: Mapping[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for change in gate["changes"]:
        waiver = change["waiver"]
        excuse = f"waived until {waiver['expires'][:10]}: {waiver['reason']}" if waiver else "no"
        kind = change["kind"].replace("_", " ")
        rows.append((change["name"], change["target"], kind, "yes" if change["blocks"] else excuse, change["detail"]))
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
    clipped = (cell if len(cell) <= MAX_CELL else f"{cell[:MAX_CELL]}…" for cell in cells)
    return f"| {' | '.join(map(escaped, clipped))} |"


def _blame(report: Report) -> str:
    blame = report.blame
    return ", ".join(part for part in (blame.pass_, blame.device, blame.rule) if part) if blame else ""


def _cycles(report: Report) -> str:
    cycles = [run.cycles for run in report.runs if run.cycles is not None]
    return f"{sum(cycles):,}" if cycles else ""
