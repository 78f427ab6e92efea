from pathlib import Path
from typing import Any

import click

from tilegate.cli import flags
from tilegate.cli.paths import OutputFile, writing


@click.command()
@click.argument("graph", type=flags.PATH)
@click.option("--until", metavar="PASS", help="Stop after this pass. Default: the last.")
@click.option("-o", "--output", type=OutputFile(), help="JSON, or text if it ends in .txt. Default: print the text.")
@flags.together(flags.inputs, flags.target, flags.extending, flags.compiling)
def opt(
    graph: Path,
    until: str | None,
    output: Path | None,
    inputs: tuple[Path, ...],
    target: str,
    plugins: tuple[Path, ...],
    pipeline: str | None,
    **given: Any,
) -> None:
    """Run passes on GRAPH, unchecked, and write the IR.

    `tilegate check` takes the JSON form, and goes on from where this stopped.
    """
    options = flags.check_options(given)

    from tilegate import api, ir
    from tilegate.report.text import printable

    module = api.compile_graph(
        graph, until=until, inputs=inputs, target=target, plugins=plugins, pipeline=pipeline, **options
    )
    if output is None:
        click.echo(printable(ir.to_text(module)).rstrip("\n"))
        return
    with writing(output):
        if output.suffix == ".txt":
            output.write_text(ir.to_text(module), encoding="utf-8", errors="backslashreplace")
        else:
            ir.save(module, output)
