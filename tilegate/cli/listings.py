"""The commands that list what there is."""

import json
from pathlib import Path
from typing import Any

import click

from tilegate.cli import flags

as_json = click.option("--json", "as_json", is_flag=True, help="Print an array of objects, with every field.")


@click.command()
@as_json
@flags.extending
def passes(as_json: bool, plugins: tuple[Path, ...], pipeline: str | None) -> None:
    """List the passes, in the order that they run."""
    from tilegate.driver import listings

    _show(listings.passes(plugins, pipeline), as_json, "level", "runs")


@click.command()
@as_json
@flags.plugin
def rules(as_json: bool, plugins: tuple[Path, ...]) -> None:
    """List the rules that are checked around passes."""
    from tilegate.driver import listings

    _show(listings.rules(plugins), as_json, "severity")


@click.command()
@as_json
def faults(as_json: bool) -> None:
    """List the faults that --inject can make."""
    from tilegate.driver import listings

    _show(listings.faults(), as_json, "passes")


@click.command()
@as_json
@flags.plugin
def targets(as_json: bool, plugins: tuple[Path, ...]) -> None:
    """List the targets that --target knows by name."""
    from tilegate.driver import listings

    _show(listings.targets(plugins), as_json, "cores", "clock_mhz")


@click.command()
@as_json
@flags.plugin
def devices(as_json: bool, plugins: tuple[Path, ...]) -> None:
    """List the devices that --device knows by name, and whether each can be used here."""
    from tilegate.devices import describe_devices
    from tilegate.driver.registry import Registry

    registry = Registry.load(plugins)
    _show(describe_devices(registry.device_names(), registry.device), as_json, "state")


def _show(entries: list[dict[str, Any]], as_json: bool, *fields: str) -> None:
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return

    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("name", style="bold", no_wrap=True)
    for field in (*fields, "description"):
        table.add_column(field, overflow="fold")
    for entry in entries:
        table.add_row(*(_cell(entry[field]) for field in ("name", *fields, "description")))
    Console(markup=False, emoji=False).print(table)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else str(value)


COMMANDS = (passes, rules, faults, targets, devices)
