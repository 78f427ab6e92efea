"""`tilegate job`: acting on jobs that a service has."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tilegate.cli import remote
from tilegate.cli.paths import OutputFile, writing

if TYPE_CHECKING:
    from tilegate.client import Client

job_id = click.argument("job_id", metavar="ID")


@click.group()
def job() -> None:
    """Show or change a service's job, or fetch what it made."""


@job.command()
@job_id
@remote.with_client
def show(client: Client, job_id: str) -> None:
    """Print a job's labels, state and artifacts, as JSON."""
    remote.print_json(client.job(job_id))


@job.command()
@job_id
@click.option("--batch", is_flag=True, help="ID is a batch's. Cancel all of its jobs that have not ended.")
@remote.with_client
def cancel(client: Client, job_id: str, batch: bool) -> None:
    """Stop a job that has not ended."""
    (client.cancel_batch if batch else client.cancel)(job_id)


@job.command()
@job_id
@remote.with_client
def rerun(client: Client, job_id: str) -> None:
    """Run an ended job afresh, and print the new job's id."""
    click.echo(client.rerun(job_id))


@job.command("set")
@job_id
@click.option("--priority", type=int, metavar="N", help="Higher runs sooner, among the project's jobs.")
@click.option("--pin/--unpin", "pinned", default=None, help="Retention never removes a pinned job.")
@remote.with_client
def change(client: Client, job_id: str, priority: int | None, pinned: bool | None) -> None:
    """Change a job's priority, or pin it."""
    if priority is None and pinned is None:
        raise click.UsageError("Give --priority, --pin or --unpin.")
    client.change(job_id, priority=priority, pinned=pinned)


@job.command()
@job_id
@click.argument("artifact")
@click.option("-o", "path", type=OutputFile(), required=True, metavar="FILE")
@remote.with_client
def download(client: Client, job_id: str, artifact: str, path: Path) -> None:
    """Save a file that a job produced."""
    with writing(path):
        client.download(job_id, artifact, path)


@job.command()
@job_id
@click.option("-o", "path", type=OutputFile(), required=True, metavar="FILE.zip")
@remote.with_client
def reproducer(client: Client, job_id: str, path: Path) -> None:
    """Save the archive on which `tilegate check` fails as the job did."""
    with writing(path):
        client.download_reproducer(job_id, path)


@job.command()
@job_id
@click.option("--seconds", type=click.FloatRange(0, 86400, min_open=True), metavar="N", help="The budget. Default: 60.")
@remote.with_client
def reduce(client: Client, job_id: str, seconds: float | None) -> None:
    """Have a failed job's graph shrunk, and print the id of the job that does so."""
    click.echo(client.reduce(job_id, seconds))


@job.command()
@job_id
@remote.with_client
def sources(client: Client, job_id: str) -> None:
    """Have a job's C sources written, and print the id of the job that does so."""
    click.echo(client.sources(job_id))
