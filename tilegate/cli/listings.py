"""The commands that list what there is."""

import json
from typing import Any

import click

as_json = click.option("--json", "as_json", is_flag=True, help="Print an array of objects, with every field.")


@click.command()
@as_json
def passes(as_json: bool) -> None:
    """List the passes, in the order that they run."""
    from tilegate import catalogue

    _show(catalogue.passes(), as_json, "level")


@click.command()
@as_json
def rules(as_json: bool) -> None:
    """List the rules that are checked around passes."""
    from tilegate import catalogue

    _show(catalogue.rules(), as_json, "severity")


@click.command()
@as_json
def faults(as_json: bool) -> None:
    """List the faults that --inject can make."""
    from tilegate import catalogue

    _show(catalogue.faults(), as_json, "passes")


@click.command()
@as_json
def targets(as_json: bool) -> None:
    """List the built-in targets."""
    from tilegate.targets import builtin, builtin_names

    _show([builtin(name).model_dump(mode="json") for name in builtin_names()], as_json, "cores", "clock_mhz")


@click.command()
@as_json
def devices(as_json: bool) -> None:
    """List the devices that --device knows by name, and whether each can be used here."""
    from tilegate.devices import describe_devices

    _show(describe_devices(), as_json, "state")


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
    return ", ".join(value) if isinstance(value, list) else str(value)


COMMANDS = (passes, rules, faults, targets, devices)
