"""`tilegate reduce`: shrinks a graph that fails."""

from pathlib import Path
from typing import Any

import click

from tilegate.cli import flags
from tilegate.cli.paths import OutputFile, writing


@click.command()
@click.argument("graph", type=flags.PATH)
@click.option("-o", "--output", type=OutputFile(), required=True, metavar="SMALL", help="Always the best so far.")
@click.option("--seconds", type=click.FloatRange(0, 1e9), default=120, show_default=True, help="The time budget.")
@flags.together(flags.inputs, flags.expected, flags.target, flags.device, flags.extending)
@flags.together(flags.compiling, flags.checking, flags.reports, flags.reproducer, flags.cache)
def reduce(
    graph: Path,
    output: Path,
    seconds: float,
    inputs: tuple[Path, ...],
    expected: tuple[Path, ...],
    target: str,
    devices: tuple[str, ...],
    plugins: tuple[Path, ...],
    pipeline: str | None,
    report_path: Path | None,
    junit_path: Path | None,
    reproducer: Path | None,
    cache: str | None,
    **given: Any,
) -> None:
    """Shrink GRAPH for as long as the same pass breaks the same rule.

    Give the flags with which `check` fails. Inputs, if the small graph needs any, are written beside it.
    """
    options = flags.check_options(given)
    options |= {"target": flags.chosen_target(target), "devices": devices, "plugins": plugins, "pipeline": pipeline}

    from rich.console import Console

    from tilegate import reduction
    from tilegate.cli.results import write_reports, write_reproducer
    from tilegate.report.text import printable

    console = Console(stderr=True, markup=False, highlight=False)
    with console.status("Checking the whole graph") as status, writing(output):
        shown = set()

        def watch(state: reduction.Reduction) -> None:
            status.update(line := f"{state.nodes:,} of {state.nodes_before:,} nodes left after {state.trials:,} trials")
            if not console.is_terminal and state.nodes not in shown:
                shown.add(state.nodes)
                console.print(line)

        found = reduction.reduce(graph, output, inputs, expected, seconds=seconds, watch=watch, cache=cache, **options)
    write_reports([(str(output), found.report)], report_path, junit_path)
    files = [f"{kind}: {path}" for kind, path in found.files.items()]
    if reproducer:
        write_reproducer(found.check_again(), reproducer)
        files.append(f"reproducer: {reproducer}")
    click.echo(printable("\n".join([found.summary, found.report.summary, *files])))
