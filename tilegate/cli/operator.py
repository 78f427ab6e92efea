"""The commands that work straight on the database: `token`, `webhook` and `prune`."""

import time
from pathlib import Path
from typing import Any

import click

from tilegate.cli import remote
from tilegate.cli.flags import together
from tilegate.cli.service import blobs, data, database

where = together(database, data)


def _label(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    if given is not None and not (0 < len(given) <= 255 and given.isprintable()):
        raise click.BadParameter("it must be 1 to 255 printable characters.")
    return given


def _project(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    return _label(context, parameter, given and given.strip())


def _projects(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str | None, ...]:
    return tuple(_project(context, parameter, each) for each in given)


@click.group()
def token() -> None:
    """Manage tokens. Once one has been made, every request needs one."""


@token.command()
@click.option("--name", default="token", callback=_label, help="Whose it is.")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["read", "submit", "agent", "admin"]),
    multiple=True,
    default=["submit"],
    show_default=True,
    help="Repeatable. `submit` includes `read`, and `admin` all the others.",
)
@click.option("--project", "projects", multiple=True, callback=_projects, help="Repeatable. Default: all projects.")
@where
def create(name: str, scopes: tuple[Any, ...], projects: tuple[str, ...], database_url: str | None, data: Path) -> None:
    """Make a token, and print it. It cannot be shown again."""
    from tilegate.cli import running
    from tilegate.store.tokens import KEYRING_SECONDS, Tokens

    with running.database(database_url, data, create=True) as opened:
        made, secret = Tokens(opened).create(name, scopes, projects or None)
        first = len(Tokens(opened).all()) == 1
    remote.remark(f"Made token {made.id} in {'the database' if database_url else data}.")
    click.echo(secret)
    if first:
        time.sleep(KEYRING_SECONDS)  # so that the service is closed to strangers by the time this command ends


@token.command("list")
@together(where, remote.as_json)
def list_tokens(database_url: str | None, data: Path, as_json: bool) -> None:
    """List the tokens, without their secrets."""
    from tilegate.cli import running
    from tilegate.store.tokens import Tokens

    with running.database(database_url, data) as opened:
        tokens = [each.model_dump(mode="json") for each in Tokens(opened).all()]
    if not as_json:
        for each in tokens:
            each["projects"] = each["projects"] or "(all)"
    remote.print_records(tokens, ("id", "name", "scopes", "projects", "created", "revoked"), as_json)


@token.command()
@click.argument("token_id", metavar="ID")
@where
def revoke(token_id: str, database_url: str | None, data: Path) -> None:
    """Revoke a token. No API process takes it once this command has ended."""
    from tilegate.cli import running
    from tilegate.store.tokens import KEYRING_SECONDS, Tokens

    with running.database(database_url, data) as opened:
        if not Tokens(opened).revoke(token_id):
            raise click.ClickException("No token has that id. `tilegate token list` shows them.")
    time.sleep(KEYRING_SECONDS)


@click.group()
def webhook() -> None:
    """Manage the addresses that are told of each finished batch."""


@webhook.command()
@click.argument("url", callback=remote.http_url)
@click.option("--project", callback=_project, help="Only this project's batches. Default: all.")
@where
def add(url: str, project: str | None, database_url: str | None, data: Path) -> None:
    """Add a webhook, and print the secret that its messages are signed with."""
    from tilegate.cli import running
    from tilegate.store.webhooks import Webhooks

    with running.database(database_url, data, create=True) as opened:
        webhook_id, secret = Webhooks(opened).add(url, project)
    remote.remark(f"Added webhook {webhook_id}.")
    click.echo(secret)


@webhook.command("list")
@together(where, remote.as_json)
def list_webhooks(database_url: str | None, data: Path, as_json: bool) -> None:
    """List the webhooks, and how their messages have fared."""
    from tilegate.cli import running
    from tilegate.store.webhooks import Webhooks

    with running.database(database_url, data) as opened:
        hooks = [each.model_dump(mode="json") for each in Webhooks(opened).all()]
    remote.print_records(hooks, ("id", "url", "project", "owed", "given_up", "last_fault"), as_json)


@webhook.command()
@click.argument("webhook_id", metavar="ID")
@where
def remove(webhook_id: str, database_url: str | None, data: Path) -> None:
    """Remove a webhook, and the messages that are owed to it."""
    from tilegate.cli import running
    from tilegate.store.webhooks import Webhooks

    with running.database(database_url, data) as opened:
        if not Webhooks(opened).remove(webhook_id):
            raise click.ClickException("No webhook has that id. `tilegate webhook list` shows them.")


@click.command()
@click.option("--days", type=click.IntRange(0, 10**5), required=True, metavar="N", help="Keep what ended since then.")
@click.option("--dry-run", is_flag=True, help="Only count the jobs that would go.")
@together(where, blobs)
def prune(days: int, dry_run: bool, database_url: str | None, data: Path, blob_url: str | None) -> None:
    """Remove old jobs that are not pinned, and blobs that no job needs."""
    from tilegate.cli import running
    from tilegate.store.blobs.storage import open_blobs
    from tilegate.store.retention import Retention
    from tilegate.store.settings import Settings

    if database_url and not blob_url:
        raise click.UsageError("With --database-url, name the blobs too, with --blob-url.")
    with running.database(database_url, data) as opened:
        retention = Retention(opened, open_blobs(blob_url or Settings.embedded(data).blob_url))
        if dry_run:
            return click.echo(f"{retention.count_prunable(days):,} job(s) would be removed.")
        try:
            pruned = retention.prune(days)
        except OSError as problem:
            raise click.ClickException(f"Cannot remove blobs: {problem.strerror}.") from None
    return click.echo(f"Removed {pruned.jobs:,} job(s) and {pruned.blobs:,} blob(s).")


COMMANDS = (token, webhook, prune)
