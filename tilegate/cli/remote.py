"""What the commands that talk to a service share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

import click

from tilegate.cli import flags
from tilegate.cli.paths import OutputFile

NO_ANSWER = 3
TIMES = ("created", "expires", "revoked", "first_seen", "last_seen")


def http_url(_: click.Context, __: click.Parameter, url: str) -> str:
    try:
        address = urlsplit(url)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise click.BadParameter("it must look like http://HOST:PORT.")


def _optional_url(context: click.Context, flag: click.Parameter, url: str | None) -> str | None:
    return url and http_url(context, flag, url)


_token = click.option("--token", envvar="TILEGATE_TOKEN", show_envvar=True, help="If the service has tokens.")
optional_service = flags.together(
    click.option("--url", callback=_optional_url, help="Send it to this service, and wait for the answer."), _token
)
project = click.option("--project", default="default", show_default=True)
as_json = click.option("--json", "as_json", is_flag=True, help="Print every field, as JSON.")
markdown = click.option("--markdown", "markdown_path", type=OutputFile(), metavar="F.md", help="Write a summary.")
_connection = flags.together(
    click.option(
        "--url", required=True, envvar="TILEGATE_URL", show_envvar=True, callback=http_url, help="The service."
    ),
    _token,
    click.option(
        "--retry-seconds",
        type=click.FloatRange(0, 10**6),
        default=60,
        envvar="TILEGATE_RETRY_SECONDS",
        show_envvar=True,
        show_default=True,
        metavar="N",
        help="How long to put up with a service that is away or full.",
    ),
)


def with_client(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give a command the flags of a connection, and in their place a `Client` as its first argument."""

    @_connection
    @wraps(command)
    def connected(url: str, token: str | None, retry_seconds: float, **given: Any) -> int | None:
        from tilegate.client import Client, ServiceError

        try:
            with Client(url, token, retry_seconds, tell=remark) as client:
                return command(client, **given)
        except ServiceError as problem:
            remark(f"Error: {problem}")
            return NO_ANSWER

    return connected


def say(line: str, err: bool = False) -> None:
    from tilegate.report.text import one_line

    click.echo(one_line(line), err=err)


def remark(line: str) -> None:
    say(line, err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print plain columns that are never wrapped or cut, so that an id can be copied and a log searched."""
    from rich.cells import cell_len

    from tilegate.report.text import one_line

    lines = [list(columns), *([one_line(_cell(value)) for value in row] for row in rows)]
    if len(lines) == 1:
        return
    widths = [max(cell_len(line[k]) for line in lines) for k in range(len(columns))]
    for number, line in enumerate(lines):
        text = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        click.secho(text.rstrip(), bold=number == 0)


def print_records(records: Sequence[Mapping[str, Any]], fields: Sequence[str], as_json: bool) -> None:
    """Print some fields as a table, or all as JSON."""
    if as_json:
        print_json(records)
    elif records:
        titles = [field.replace("_", " ").capitalize() for field in fields]
        print_table(titles, ([_shown(field, record[field]) for field in fields] for record in records))
    else:
        remark("There are none.")


def _shown(field: str, value: Any) -> Any:
    if value and field in TIMES:
        return value[:16].replace("T", " ")  # in UTC, as every reply is
    return ", ".join(value) if isinstance(value, list) else value


def _cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "-" if value is None else str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
