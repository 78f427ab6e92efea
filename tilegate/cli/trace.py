"""`tilegate trace`: checks another compiler's snapshots, here or at a service."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from tilegate.cli import flags, remote, submit
from tilegate.errors import Rejected

if TYPE_CHECKING:
    from tilegate.api import Result
    from tilegate.report import Progress, Report

Paths = tuple[Path, ...]


@click.command()
@click.argument("folder", type=flags.PATH, metavar="DIR")
@flags.together(flags.inputs, flags.expected, flags.target, flags.device, flags.plugin)
@flags.together(flags.generating, flags.checking, flags.reports, flags.html, flags.reproducer, flags.cache)
@remote.optional_service
@click.option("--name", help="The job's name. Default: the folder's.")
@submit.labels
def trace(
    folder: Path,
    inputs: Paths,
    expected: Paths,
    target: str,
    devices: tuple[str, ...],
    plugins: Paths,
    report_path: Path | None,
    junit_path: Path | None,
    html: Path | None,
    reproducer: Path | None,
    cache: str | None,
    url: str | None,
    token: str | None,
    **given: Any,
) -> int:
    """Check the snapshots in DIR, which another compiler wrote after each of its passes.

    They are ONNX or TFLite models, or modules in tilegate's JSON form, in the natural order of their names. The first
    is the input, and each later one is a pass. PyPTO's folder and a recorder's have an order of their own. A
    recorder's snapshots are code, which no service runs: with --url they are checked here, and the report is uploaded.
    """
    of_a_job = ("name", "git", "parent", *submit.JOB_OPTIONS)
    flagged = [label for label in of_a_job if given.get(label) and label != "fresh"]
    if flagged and not url:
        raise click.UsageError(f"--{flagged[0].replace('_', '-')} is for a job, and needs --url.")
    labels = submit.job_options(given) | ({"name": name} if (name := given.pop("name")) else {})
    options: dict[str, Any] = flags.check_options(given) | {"devices": devices}
    service = _Service(url, token, folder, inputs, expected, plugins, target, options | labels) if url else None
    is_checked_there = service is not None and not _holds_code(folder)
    if is_checked_there and (plugins or reproducer or html):
        raise click.UsageError("--plugin, --reproducer and --html are for a trace that is checked here, without --url.")

    from rich.console import Console

    from tilegate.cli.results import exit_status, write_html, write_reports, write_reproducer
    from tilegate.report import terminal

    with terminal.progress(folder.name, Console(stderr=True)) as progress:
        if service and is_checked_there:
            report = service.check(progress)
        else:
            from tilegate import api

            options |= {"target": flags.chosen_target(target), "plugins": plugins}
            options |= {"cache": None if labels.get("fresh") else cache}
            result = api.trace(folder, inputs, expected, progress=progress, **options)
            report = service.upload(result) if service else result.report
            write_html(folder.resolve().name, result, html)
            write_reproducer(result, reproducer)
    write_reports(reports := [(str(folder), report)], report_path, junit_path)
    terminal.show(str(folder), report, Console())
    return exit_status(reports)


def _holds_code(folder: Path) -> bool:
    from tilegate.adapters.folders import list_snapshots

    try:
        return list_snapshots(folder).files[0].format.is_code
    except Rejected:  # the service may know a format that is not installed here
        return False


def _files_at(path: Path) -> list[Path]:
    """List a file, or the files of a folder that is one input set."""
    return [each for each in (sorted(path.glob("*")) if path.is_dir() else [path]) if each.is_file()]


@dataclass(frozen=True)
class _Service:
    """A trace on its way to a service."""

    url: str
    token: str | None
    folder: Path
    inputs: Paths
    expected: Paths
    plugins: Paths
    target: str
    options: dict[str, Any]

    def check(self, progress: "Progress | None") -> "Report":
        """Have the service check the snapshots."""
        from tilegate.client import Client, ServiceError
        from tilegate.report import Report

        try:
            with Client(self.url, self.token, tell=remote.remark) as client:
                job_id = client.submit_trace(self.folder, self.inputs, self.expected, **self._described())
                remote.remark(f"Submitted job {job_id}")
                return client.wait(job_id, progress)
        except (Rejected, ServiceError) as problem:
            return Report(verdict="rejected" if isinstance(problem, Rejected) else "error", summary=str(problem))

    def upload(self, result: "Result") -> "Report":
        """Send what was found here. If history did not get it, that is an error, and the findings are kept."""
        from tilegate.client import ServiceError

        try:
            kept = self._send(result)
            if kept.made_elsewhere:
                return kept
            reason = kept.summary
        except (Rejected, ServiceError) as problem:
            reason = str(problem)
        found = result.report
        summary = f"The report was not uploaded: {reason} Its verdict here was {found.verdict}: {found.summary}"
        return found.model_copy(update={"verdict": "error", "blame": None, "summary": summary})

    def _send(self, result: "Result") -> "Report":
        from tilegate.client import Client
        from tilegate.client.files import snapshots_in
        from tilegate.driver.capture.details import capture
        from tilegate.report.encoding import as_json

        given = (*self.inputs, *self.expected, *self.plugins)
        checked = [*snapshots_in(self.folder).values(), *(file for path in given for file in _files_at(path))]
        with TemporaryDirectory(prefix="tilegate-") as scratch:
            report, details = Path(scratch, "report.json"), Path(scratch, "details.zip")
            report.write_text(as_json(result.report), encoding="utf-8")
            if content := capture(result):
                details.write_bytes(content)
            with Client(self.url, self.token, tell=remote.remark) as client:
                job_id = client.submit_report(
                    report, details if content else None, checked=checked, **self._described()
                )
                remote.remark(f"Uploaded the report as job {job_id}")
                return client.wait(job_id)

    def _described(self) -> dict[str, Any]:
        file = submit.target_file(self.target)
        named = {"name": self.folder.resolve().name or None} | ({} if file else {"target": self.target})
        return {"target_file": file, "options": named | self.options}
