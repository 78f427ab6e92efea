from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from tilegate.cli import flags
from tilegate.errors import Rejected

if TYPE_CHECKING:
    from tilegate.client import Client
    from tilegate.report import Report

LABELS = ("project", "branch", "commit", "name", "fresh")


def _url(_: click.Context, __: click.Parameter, url: str) -> str:
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return url
    except ValueError:
        pass
    raise click.BadParameter("it must look like http://HOST:PORT.")


@click.command()
@click.argument("graphs", type=flags.PATH, nargs=-1, required=True, metavar="GRAPH...")
@click.option("--url", required=True, envvar="TILEGATE_URL", show_envvar=True, callback=_url, help="The service.")
@click.option("--wait", is_flag=True, help="Wait for the reports, and end as `check` does.")
@click.option("--project", help="A label to find the jobs by.")
@click.option("--branch", help="A label to find the jobs by.")
@click.option("--commit", help="A label to find the jobs by.")
@click.option("--name", help="The job's name. Default: the graph's file name.")
@click.option("--fresh", is_flag=True, help="Never answer with an earlier job's report.")
@flags.together(flags.inputs, flags.expected, flags.target, flags.compiling, flags.checking, flags.reports)
def submit(
    graphs: tuple[Path, ...],
    url: str,
    wait: bool,
    inputs: tuple[Path, ...],
    expected: tuple[Path, ...],
    target: str,
    report_path: Path | None,
    junit_path: Path | None,
    **given: Any,
) -> int:
    """Send each GRAPH to a service as a job.

    Prints each job's id, or with --wait its report. The exit status is the highest of the graphs'.
    """
    if (report_path or junit_path) and not wait:
        raise click.UsageError("--report and --junit need --wait.")
    if report_path and len(graphs) > 1:
        raise click.UsageError("--report holds one graph's report. For several, use --junit.")
    # An empty label counts as none: it is what a CI system gives for the branch of a tag.
    labels = {label: value for label in LABELS if (value := given.pop(label))}
    target_file = _target_file(target)
    options = flags.check_options(given) | labels | ({} if target_file else {"target": target})

    from rich.console import Console

    from tilegate.cli.results import exit_status, write_reports
    from tilegate.client import Client, ServiceError
    from tilegate.report import terminal

    with Client(url) as client:
        jobs: list[str | Report] = []  # an id, or the report of a graph that never became a job
        for graph in graphs:
            try:
                jobs.append(job_id := client.submit(graph, inputs, expected, target_file=target_file, options=options))
                click.echo(f"Submitted job {job_id}" if wait else job_id, err=wait)
            except (Rejected, ServiceError) as problem:
                jobs.append(_unanswered(problem))
        reports = []
        for graph, job in zip(graphs, jobs, strict=True):
            if wait or not isinstance(job, str):
                report = _wait(client, job, graph.name) if isinstance(job, str) else job
                terminal.show(str(graph), report, Console(stderr=not wait))
                reports.append((str(graph), report))
    write_reports(reports, report_path, junit_path)
    return exit_status(reports)


def _target_file(target: str) -> Path | None:
    """Any other name is left for the service to judge: it may have targets that this version lacks."""
    from tilegate.targets import builtin_names

    path = Path(target)
    return path if target not in builtin_names() and (path.suffix == ".toml" or path.is_file()) else None


def _wait(client: Client, job_id: str, title: str) -> Report:
    from rich.console import Console

    from tilegate.client import ServiceError
    from tilegate.report import terminal

    try:
        with terminal.progress(title, Console(stderr=True)) as progress:
            return client.wait(job_id, progress)
    except ServiceError as problem:
        return _unanswered(problem)


def _unanswered(problem: Exception) -> Report:
    from tilegate.report import Report

    return Report(verdict="rejected" if isinstance(problem, Rejected) else "error", summary=str(problem))
