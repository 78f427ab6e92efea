"""The operator's commands: `serve`, `worker` and `migrate`."""

import gc
import re
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from tilegate.cli.flags import Flag, together

POSITIVE = click.IntRange(min=1)


def setting(flag: str, **details: Any) -> Flag:
    """Declare a flag that its `TILEGATE_*` variable can stand in for."""
    variable = "TILEGATE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **details)


data = setting("--data", type=Path, default=".tilegate", metavar="DIR", help="The folder of embedded mode.")
database = setting("--database-url", metavar="URL", help="postgresql://USER:PASSWORD@HOST:PORT/NAME")
blobs = setting("--blob-url", metavar="URL", help="s3://BUCKET/PREFIX, or a folder that the API and all workers share.")
servers = together(database, setting("--broker-url", metavar="URL", help="redis://HOST:PORT/DB"), blobs)
working = together(
    setting("--concurrency", type=POSITIVE, default=2, metavar="N", help="Jobs that a worker runs at once."),
    setting("--job-seconds", type=click.IntRange(1, 10**6), default=1800, metavar="N", help="A job's time limit."),
    setting("--job-memory-mib", type=click.IntRange(1, 2**30), default=8192, metavar="N", help="Its memory limit."),
    setting("--drain-seconds", type=click.IntRange(min=0), default=15, metavar="N", help="Its grace after SIGTERM."),
    setting("--cache-mib", type=click.IntRange(0, 2**30), default=1024, metavar="N", help="Each project's cache."),
    setting(
        "--retention-days", type=click.IntRange(1, 10**5), metavar="N", help="Prune jobs that ended this long ago."
    ),
)


def _path_prefix(_: click.Context, __: click.Parameter, given: str | None) -> str:
    prefix = (given or "").rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", prefix, re.ASCII):
        raise click.BadParameter("It must be a path of letters, digits and -._~, as in /tools/tilegate.")
    return prefix


@click.command()
@setting("--host", default="127.0.0.1", help="The address to listen on.")
@setting("--port", type=click.IntRange(0, 65535), default=8000, metavar="N", help="0 takes any free port.")
@setting("--allow-anonymous", is_flag=True, help="Listen beyond loopback, although there is no token.")
@setting("--allowed-host", multiple=True, metavar="NAME", help="A name that the service is reached by. Repeatable.")
@setting("--path-prefix", callback=_path_prefix, metavar="/PATH", help="The path that a proxy serves it under.")
@setting("--keep-alive-seconds", type=POSITIVE, default=75, metavar="N", help="How long an idle connection is kept.")
@setting("--max-upload-mib", type=POSITIVE, default=8192, metavar="N", help="The largest request.")
@setting("--max-queued", type=POSITIVE, default=50_000, metavar="N", help="Jobs that one project may have queued.")
@together(servers, data, working)
def serve(
    host: str,
    port: int,
    allow_anonymous: bool,
    allowed_host: tuple[str, ...],
    path_prefix: str,
    keep_alive_seconds: int,
    max_upload_mib: int,
    max_queued: int,
    database_url: str | None,
    broker_url: str | None,
    blob_url: str | None,
    data: Path,
    **worker_settings: int,
) -> None:
    """Serve the HTTP API.

    With no database or broker configured, this is the whole service: SQLite, blobs and a worker, under --data.
    Only then do the worker's flags apply.
    """
    from tilegate.cli import running
    from tilegate.service.app import create_app
    from tilegate.service.context import Context
    from tilegate.service.server import Server, is_loopback, listen, url_of

    with running.as_a_daemon(), ExitStack() as stack:
        listener = stack.enter_context(
            listen(host, port, lambda: allow_anonymous or running.has_tokens(database_url, data))
        )
        if database_url or broker_url:
            store = stack.enter_context(running.shared_store(database_url, broker_url, blob_url))
        else:
            store, scratch = stack.enter_context(running.embedded_store(data, blob_url))
            stack.enter_context(running.worker(store, scratch, **worker_settings))
        store.admission.max_queued = max_queued
        hosts = tuple(name.lower() for name in (host, *allowed_host))
        may_be_anonymous = allow_anonymous or is_loopback(listener)
        context = Context(store, max_upload_mib * 2**20, may_be_anonymous, hosts, path_prefix)
        api = Server(create_app(context), keep_alive_seconds)
        click.echo(f"tilegate is serving at {url_of(listener)}{path_prefix}")
        gc.freeze()  # or each full collection would hold up a request to walk all that was imported
        api.run([listener])


@click.command()
@together(servers, working)
def worker(database_url: str | None, broker_url: str | None, blob_url: str | None, **worker_settings: int) -> None:
    """Run jobs from a service's queue."""
    from tilegate.cli import running

    with (
        running.as_a_daemon(),
        running.shared_store(database_url, broker_url, blob_url) as store,
        running.worker(store, None, **worker_settings),
    ):
        click.echo("tilegate is waiting for jobs")
        running.until_stopped()


@click.command()
@together(database, data)
def migrate(database_url: str | None, data: Path) -> None:
    """Bring the database's schema up to date."""
    from tilegate import migrations
    from tilegate.cli import running
    from tilegate.store.settings import Settings
    from tilegate.store.store import open_database

    running.require_database(database_url, data)
    with running.explained(), closing(open_database(database_url or Settings.embedded(data).database_url)) as opened:
        migrations.upgrade(opened)
    click.echo("The schema is up to date.")


COMMANDS = (serve, worker, migrate)
