"""`tilegate gate` and `tilegate waiver`."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilegate.cli import remote
from tilegate.cli.paths import writing

if TYPE_CHECKING:
    from tilegate.client import Client

WAIVABLE = ("new_failure", "flaky", "missing", "cycles", "memory")


@click.command()
@remote.project
@click.option("--commit", help="The commit whose jobs are judged. A hash may be cut short.")
@click.option("--branch", help="Judge only the jobs that this branch sent. Default: all the commit's.")
@click.option("--git", is_flag=True, help="Take the commit and its branch from where `submit --git` does.")
@click.option("--against", required=True, metavar="BRANCH", help="The baseline branch.")
@click.option("--cycles-percent", type=float, metavar="N", help="By how much cycles may grow. Default: 5.")
@click.option("--memory-percent", type=float, metavar="N", help="By how much a tier's peak may grow. Default: 5.")
@click.option("--wait", type=click.IntRange(min=0), default=0, metavar="SECONDS", help="Wait for jobs still to end.")
@remote.markdown
@remote.as_json
@remote.with_client
def gate(
    client: Client,
    project: str,
    commit: str | None,
    branch: str | None,
    git: bool,
    against: str,
    wait: int,
    markdown_path: Path | None,
    as_json: bool,
    **thresholds: float | None,
) -> int:
    """Fail only on what got worse than a baseline branch.

    Exit status: 0 nothing got worse, 1 something did, 2 no such commit or branch, 3 not all is known.
    """
    from tilegate.report import EXIT_CODES, markdown

    if git:
        from tilegate.client import checkout

        found = checkout.labels(commit)
        commit, branch = found["commit"], branch or found.get("branch")
    if not commit:
        raise click.UsageError("Give --commit, or --git to find it.")
    judged = client.gate(project, commit, against, wait, branch=branch or None, **thresholds)
    if as_json:
        remote.print_json(judged)
    else:
        remote.print_table(markdown.GATE_COLUMNS, markdown.gate_rows(judged))
        for note in markdown.gate_notes(judged):
            remote.say(note)
        remote.say(f"{judged['verdict'].upper()}  {markdown.gate_sentence(judged)}")
    if markdown_path:
        with writing(markdown_path):
            markdown_path.write_text(markdown.of_gate(judged), encoding="utf-8")
    return EXIT_CODES[judged["verdict"]]


def _time(_: click.Context, __: click.Parameter, given: str | None) -> datetime | None:
    from tilegate.util.times import read_time

    try:
        return None if given is None else read_time(given)
    except ValueError as problem:
        raise click.BadParameter(f"it {problem}.") from None


def _warn_of(waivers: list[dict[str, Any]]) -> None:
    for each in waivers:
        if each.get("warning"):
            remote.remark(f"Warning: {each['warning']}")


@click.group()
def waiver() -> None:
    """Let a model get worse without blocking the gate, for a while."""


@waiver.command()
@click.argument("name")
@remote.project
@click.option("--reason", required=True, help="Shown wherever the waiver applies.")
@click.option("--days", type=click.IntRange(1, 3650), metavar="N", help="When it expires.")
@click.option("--expires", callback=_time, metavar="TIME", help="The same, as a time. UTC, unless it has an offset.")
@click.option("--target", help="Only on this target.")
@click.option("--change", type=click.Choice(WAIVABLE, case_sensitive=False), help="Only this change.")
@remote.with_client
def add(
    client: Client, name: str, project: str, reason: str, days: int | None, expires: datetime | None, **only: str | None
) -> None:
    """Waive the model NAME, and print the waiver's id."""
    if bool(days) == bool(expires):
        raise click.UsageError("A waiver must expire. Give either --days or --expires.")
    expires = expires or datetime.now(UTC) + timedelta(days or 0)
    added = client.waive(project, name, reason, expires, **only)
    click.echo(added["id"])
    _warn_of([added])


@waiver.command("list")
@click.option("--project")
@click.option("--expired", is_flag=True, help="Also those that have expired.")
@remote.as_json
@remote.with_client
def list_waivers(client: Client, project: str | None, expired: bool, as_json: bool) -> None:
    """List the waivers in force."""
    fields = ("id", "project", "name", "target", "change", "expires", "author", "reason")
    waivers = client.waivers(project, expired)
    remote.print_records(waivers, fields, as_json)
    _warn_of(waivers)


@waiver.command()
@click.argument("waiver_id", metavar="ID")
@remote.with_client
def end(client: Client, waiver_id: str) -> None:
    """Make a waiver expire now."""
    client.end_waiver(waiver_id)
