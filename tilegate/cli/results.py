"""The files that a command writes of its reports, and its exit status."""

from pathlib import Path
from typing import TYPE_CHECKING

from tilegate.cli.paths import writing
from tilegate.report import EXIT_CODES, Report
from tilegate.report.encoding import as_json
from tilegate.report.junit import junit

if TYPE_CHECKING:
    from tilegate.api import Result


def write_reports(reports: list[tuple[str, Report]], report_path: Path | None, junit_path: Path | None) -> None:
    if report_path:
        [(_, report)] = reports
        with writing(report_path):
            report_path.write_text(as_json(report, indent=2) + "\n", encoding="utf-8")
    if junit_path:
        with writing(junit_path):
            junit_path.write_bytes(junit(reports))


def write_reproducer(result: "Result", path: Path | None) -> None:
    if path and result.report.verdict == "failed":
        with writing(path):
            result.save_reproducer(path)


def write_html(name: str, result: "Result", path: Path | None) -> None:
    if path:
        from tilegate.driver.capture.details import capture
        from tilegate.report.html.single_file import single_file

        inject = result.record.request.config.options.inject if result.record else None
        with writing(path):
            path.write_bytes(single_file(name, result.report, capture(result), inject))


def exit_status(reports: list[tuple[str, Report]]) -> int:
    return max((EXIT_CODES[report.verdict] for _, report in reports), default=0)
