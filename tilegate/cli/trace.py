from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilegate.cli import flags, remote, submit

if TYPE_CHECKING:
    from tilegate.report import Progress, Report

Paths = tuple[Path, ...]


def _url(context: click.Context, flag: click.Parameter, url: str | None) -> str | None:
    return url and remote.http_url(context, flag, url)


@click.command()
@click.argument("folder", type=flags.PATH, metavar="DIR")
@flags.together(flags.inputs, flags.expected, flags.target, flags.device, flags.plugin)
@flags.together(flags.generating, flags.checking, flags.reports, flags.html, flags.reproducer)
@click.option("--url", callback=_url, help="Send it to this service as a job, and wait for the report.")
@click.option("--token", envvar="TILEGATE_TOKEN", show_envvar=True, help="If the service has tokens.")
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
    url: str | None,
    token: str | None,
    **given: Any,
) -> int:
    """Check the snapshots in DIR, which another compiler wrote after each of its passes.

    They are ONNX or TFLite models, modules in tilegate's JSON form, or PyPTO's dumps, in the natural order of their
    names. The first is the input, and each later one is a pass. PyPTO's folder has an order of its own.
    """
    flagged = [label for label in ("name", "git", "parent", *submit.JOB_OPTIONS) if given.get(label)]
    if flagged and not url:
        raise click.UsageError(f"--{flagged[0].replace('_', '-')} is for a job, and needs --url.")
    labels = submit.job_options(given) | ({"name": name} if (name := given.pop("name")) else {})
    options: dict[str, Any] = flags.check_options(given) | {"devices": devices}
    if url and (plugins or reproducer or html):
        raise click.UsageError("--plugin, --reproducer and --html are for a trace that is checked here, without --url.")

    from rich.console import Console

    from tilegate.cli.results import exit_status, write_html, write_reports, write_reproducer
    from tilegate.report import terminal

    with terminal.progress(folder.name, Console(stderr=True)) as progress:
        if url:
            report = _at_a_service(url, token, folder, inputs, expected, target, options | labels, progress)
        else:
            from tilegate import api

            options |= {"target": flags.chosen_target(target), "plugins": plugins}
            report = (result := api.trace(folder, inputs, expected, progress=progress, **options)).report
            write_html(folder.resolve().name, result, html)
            write_reproducer(result, reproducer)
    write_reports(reports := [(str(folder), report)], report_path, junit_path)
    terminal.show(str(folder), report, Console())
    return exit_status(reports)


def _at_a_service(
    url: str,
    token: str | None,
    folder: Path,
    inputs: Paths,
    expected: Paths,
    target: str,
    options: dict[str, Any],
    progress: "Progress | None",
) -> "Report":
    from tilegate.client import Client, ServiceError
    from tilegate.errors import Rejected
    from tilegate.report import Report

    file = submit.target_file(target)
    options = options if file else options | {"target": target}
    try:
        with Client(url, token, tell=remote.remark) as client:
            job_id = client.submit_trace(folder, inputs, expected, target_file=file, options=options)
            remote.remark(f"Submitted job {job_id}")
            return client.wait(job_id, progress)
    except (Rejected, ServiceError) as problem:
        return Report(verdict="rejected" if isinstance(problem, Rejected) else "error", summary=str(problem))
