"""Takes in a report that was made elsewhere, with its details. It runs in the sandbox, since neither is trusted."""

import json
import math
from pathlib import Path

from pydantic import ValidationError

from tilegate.errors import Rejected
from tilegate.report import Report
from tilegate.report.details import records
from tilegate.report.details.archive import Details, Unreadable, Writer
from tilegate.report.html.single_file import single_file
from tilegate.util.archives import BadArchive
from tilegate.util.validation import describe

MAX_REPORT_BYTES = 16 * 2**20
MAX_DETAILS_BYTES = 64 * 2**20  # packed, and again unpacked
MAX_PASSES = 5000
MAX_FINDINGS = 10_000
MAX_NAME = 255
MAX_SUMMARY = 8000
MAX_SECONDS = 10**9  # history adds them up and charts them, which must not overflow
MARK = "Made elsewhere:"
NOTE = "This report was made on its sender's machine and uploaded. The service ran none of its checks."


def take_in(report_file: Path, details_file: Path | None, out: Path) -> Report:
    """Return the report, marked as made elsewhere, and leave its details in `out`. Raises `Rejected`."""
    report = _read_report(report_file)
    _require_within_limits(report)
    _require_consistent(report)
    details = _rewritten(details_file) if details_file else None
    try:
        single_file("", report, details)  # what cannot be drawn here would break the job's pages later
    except (ArithmeticError, LookupError, TypeError, ValueError, BadArchive) as problem:
        raise Rejected(f"The uploaded report and its details do not make pages ({type(problem).__name__}).") from None
    if details:
        (out / records.FILE).write_bytes(details)
    marks = {"made_elsewhere": True, "summary": f"{MARK} {report.summary}", "notes": [NOTE, *report.notes]}
    return report.model_copy(update=marks | {"out_of_memory": False})  # which would speak of the worker's cap


def _content(path: Path, what: str, limit: int) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise Rejected(f"The uploaded {what} takes {size:,} bytes, past the limit of {limit:,}.")
    return path.read_bytes()


def _read_report(path: Path) -> Report:
    content = _content(path, "report", MAX_REPORT_BYTES)
    try:
        return Report.model_validate(json.loads(content, parse_float=_finite, parse_constant=_finite, parse_int=_whole))
    except ValidationError as problem:
        raise Rejected(f"The uploaded report is wrong at {describe(problem, limit=1)}.") from None
    except (ValueError, RecursionError) as problem:
        raise Rejected(f"The uploaded report is not JSON that can be kept: {problem}.") from None


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _whole(text: str) -> int:
    if abs(number := int(text)) >= 2**63:
        raise ValueError(f"{text[:40]} is past 64 bits")
    return number


def _require_within_limits(report: Report) -> None:
    blame = report.blame
    names = [row.name for row in report.passes] + ([blame.pass_ or "", blame.rule or ""] if blame else [])
    seconds = max((abs(each) for row in report.passes for each in (row.seconds, row.check_seconds)), default=0)
    counts = {
        "passes": (len(report.passes), MAX_PASSES),
        "findings": (sum(len(row.findings) for row in report.passes), MAX_FINDINGS),
        "seconds in one pass": (seconds, MAX_SECONDS),
        "characters in its summary": (len(report.summary), MAX_SUMMARY),
        "characters in the name of a pass or a rule": (max(map(len, names), default=0), MAX_NAME),
    }
    for what, (count, limit) in counts.items():
        if count > limit:
            raise Rejected(f"The uploaded report has {count:,} {what}, past the limit of {limit:,}.")


def _require_consistent(report: Report) -> None:
    """Refuse a verdict that the report's own rows contradict."""
    if (report.verdict == "failed") != (report.blame is not None):
        raise Rejected("The uploaded report must blame something if it says `failed`, and only then.")
    if report.verdict != "passed":
        return
    if not any(row.status == "passed" for row in report.passes):
        raise Rejected("The uploaded report says `passed`, and no pass of it was checked.")
    for row in report.passes:
        if "failed" in (row.status, row.numerics.status) or any(each.severity == "error" for each in row.findings):
            raise Rejected(f"The uploaded report says `passed`, though its pass {row.name} failed.")
    if silent := next((device for device in report.devices if device.status != "passed"), None):
        raise Rejected(f"The uploaded report says `passed`, though its device {silent.name} did not pass.")


def _rewritten(path: Path) -> bytes:
    """Copy the IR and the rules' texts into a new archive. Nothing else of the sender's is kept."""
    writer = Writer()
    try:
        details = Details(_content(path, "archive of details", MAX_DETAILS_BYTES), MAX_DETAILS_BYTES)
        numbers = {number for stage in details.index.stages for number in stage.functions.values()}
        renumbered = {number: writer.text(details.text(number)) for number in sorted(numbers)}
    except (Unreadable, BadArchive, ValueError):
        limit = f"of at most {MAX_DETAILS_BYTES:,} bytes unpacked"
        raise Rejected(f"The uploaded details are not a whole `{records.FILE}` of this release, {limit}.") from None
    stages = [
        stage._replace(functions={name: renumbered[number] for name, number in stage.functions.items()})
        for stage in details.index.stages
    ]
    gaps = dict.fromkeys(("memory", "timeline"), "An upload keeps the IR, and no drawings.")
    return writer.finish(records.Index(stages, details.index.rules, [], None, details.index.gaps | gaps))
