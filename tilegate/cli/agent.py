"""`tilegate agent`: attaches a device to a service."""

import logging
import re
import signal
from contextlib import suppress
from pathlib import Path

import click

from tilegate.cli import flags
from tilegate.cli.remote import http_url

SECONDS = click.FloatRange(0, 7 * 86400, min_open=True)


@click.command()
@click.option("--url", required=True, envvar="TILEGATE_URL", show_envvar=True, callback=http_url, help="The service.")
@click.option("--token", envvar="TILEGATE_TOKEN", show_envvar=True, help="A token with the scope `agent`.")
@click.option("--device", required=True, metavar="NAME|FILE", help="What `check --device` takes.")
@click.option("--name", help="What the service knows the device as. Default: the device's own name.")
@click.option("--label", "labels", multiple=True, help="What else a job may ask for it by. Repeatable.")
@click.option("--run-seconds", type=SECONDS, default=7200, show_default=True, help="A run that takes longer has hung.")
@click.option("--health-seconds", type=SECONDS, default=600, show_default=True, help="Between health checks.")
@flags.plugin
def agent(
    url: str,
    token: str | None,
    device: str,
    name: str | None,
    labels: tuple[str, ...],
    run_seconds: float,
    health_seconds: float,
    plugins: tuple[Path, ...],
) -> None:
    """Attach a device to a service, and run the jobs that ask for it.

    The agent only makes requests: it opens no port, and needs no database.
    """
    from tilegate import targets
    from tilegate.agent.link import Link, Refused
    from tilegate.agent.loop import Agent
    from tilegate.agent.protocol import NAME
    from tilegate.driver.registry import Registry

    driver = Registry.load(plugins).device(device)
    targets.load(driver.target)
    name = name or driver.name
    known_by = list(dict.fromkeys([name, driver.name, *driver.labels, *labels]))
    if wrong := [each for each in known_by if not re.fullmatch(NAME, each)]:
        raise click.UsageError(f"{wrong[0]!r} cannot name a device. Use up to 64 letters, digits and `_.:-`.")
    if token and not (token.isascii() and token.isprintable()):
        raise click.UsageError("The token has characters that no token has.")

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("tilegate").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    running = Agent(Link(url, name, token), driver, known_by[1:], run_seconds, health_seconds)
    try:
        with suppress(KeyboardInterrupt):
            running.serve(attached=lambda: click.echo(f"The device {name} is attached to {url}"))
    except Refused as refusal:
        raise click.ClickException(str(refusal)) from None
