"""Storing each pass as it ends, and making a report of those rows when a cap cuts the check short."""

import time
from pathlib import Path

from tilegate.report import Blame, Finding, PassReport, Report
from tilegate.util.children import NoAnswer, OutOfTime

from .child import Caps
from .heartbeat import Heartbeat
from .sandbox import OutOfMemory
from .workspace import without_paths

GATHER_SECONDS = 0.1  # passes that end this close together share a transaction, which would outlast each of them

# For each cap: its rule, its code, and the worker's flag that raises it.
CAP_RULES: dict[type[NoAnswer], tuple[str, str, str]] = {
    OutOfTime: ("pass-time-limit", "PASS_TIME_LIMIT", "--job-seconds"),
    OutOfMemory: ("pass-memory-limit", "PASS_MEMORY_LIMIT", "--job-memory-mib"),
}
_READING_PASSES = ("input", "import")


def naming_the_cap(report: Report, caps: Caps) -> Report:
    """Tell the sender of a graph that did not fit what the limit is, which the check itself cannot know."""
    summary = (
        f"The graph is too large to check within a job's memory limit of {caps.memory_bytes // 2**20:,} MiB. "
        "Use smaller inputs, or raise the worker's --job-memory-mib."
    )
    return report.model_copy(update={"summary": summary}) if report.out_of_memory else report


def blames_a_cap(report: Report) -> bool:
    """Tell whether a report blames a cap.

    The check itself survives a failed allocation, or a command that it had to kill.
    """
    return report.blame is not None and report.blame.rule in {rule for rule, _, _ in CAP_RULES.values()}


class StoredProgress:
    """A `Progress` that writes each pass's row to the database."""

    def __init__(self, heartbeat: Heartbeat, workspace: Path) -> None:
        self.jobs, self.lease, self.with_retries = heartbeat.jobs, heartbeat.lease, heartbeat.with_retries
        self.workspace = workspace
        self.rows: list[PassReport] = []
        self.current: str | None = None
        self.since = self._stored_at = time.monotonic()
        self._stored: tuple[int, str | None] = (0, None)  # how many rows, and the running pass

    def started(self, name: str) -> None:
        self.current, self.since = name, time.monotonic()

    def finished(self, row: PassReport) -> None:
        self.rows.append(without_paths(row, self.workspace))
        self.current = None

    def tick(self) -> None:
        if time.monotonic() > self._stored_at + GATHER_SECONDS:
            self.store()

    def store(self) -> None:
        if self._stored != (state := (len(self.rows), self.current)):
            count = self._stored[0]
            self.with_retries(self.jobs.record, self.lease, count, self.rows[count:], self.current)
            self._stored, self._stored_at = state, time.monotonic()

    def blame(self, cause: NoAnswer) -> Report | None:
        """Make the report that blames the running pass, if it hit a cap, or that rejects a graph which does not fit.

        Any other death says nothing about the pass.
        """
        if isinstance(cause, OutOfMemory) and self.current in _READING_PASSES:
            return Report(verdict="rejected", summary="", out_of_memory=True, passes=self.rows)
        if self.current is None or type(cause) not in CAP_RULES:
            return None
        rule, code, flag = CAP_RULES[type(cause)]
        message = f"{cause} in this pass. If the graph needs more, raise the worker's {flag}."
        finding = Finding(rule=rule, code=code, phase="during", message=message)
        row = PassReport(name=self.current, status="failed", seconds=time.monotonic() - self.since, findings=[finding])
        return Report(
            verdict="failed",
            summary=f"{self.current}: {message}",
            blame=Blame(pass_=self.current, rule=rule),
            passes=[*self.rows, row],
        )
