import json
from pathlib import Path
from typing import Any

import click

from tilegate.cli import flags
from tilegate.cli.paths import OutputFile, OutputFolder, writing
from tilegate.cli.starting import importing, usable_cores


@click.command()
@click.argument("graph", type=flags.PATH)
@flags.together(flags.inputs, flags.expected, flags.target, flags.device, flags.extending)
@flags.together(flags.compiling, flags.checking, flags.reports, flags.html, flags.reproducer, flags.cache)
@click.option("--fresh", is_flag=True, help="Neither read nor write the cache.")
@click.option("--outputs", type=OutputFolder(), metavar="DIR", help="Write the NPU's outputs, as outputs-K.npz.")
@click.option("--timeline", type=OutputFile(), metavar="F.json", help="Write the first run as a Chrome trace.")
@click.option("--snapshots", type=OutputFolder(), metavar="DIR", help="Write the IR; by default, after every pass.")
@click.option("--snapshot-before", multiple=True, metavar="PASS", help="Before this pass, or `all`. Repeatable.")
@click.option("--snapshot-after", multiple=True, metavar="PASS", help="After this pass, or `all`. Repeatable.")
@click.option("--snapshot-on-change", is_flag=True, help="Only where the pass changed the IR.")
def check(
    graph: Path,
    inputs: tuple[Path, ...],
    expected: tuple[Path, ...],
    target: str,
    devices: tuple[str, ...],
    plugins: tuple[Path, ...],
    pipeline: str | None,
    report_path: Path | None,
    junit_path: Path | None,
    html: Path | None,
    reproducer: Path | None,
    cache: str | None,
    fresh: bool,
    outputs: Path | None,
    timeline: Path | None,
    snapshots: Path | None,
    snapshot_before: tuple[str, ...],
    snapshot_after: tuple[str, ...],
    snapshot_on_change: bool,
    **given: Any,
) -> int:
    """Compile GRAPH, check every pass, and simulate it.

    GRAPH is an ONNX or TFLite model, a module in tilegate's JSON form at any level, or a reproducer. No server is
    needed.
    """
    options = flags.check_options(given)
    options |= {"target": flags.chosen_target(target), "devices": devices, "plugins": plugins, "pipeline": pipeline}
    options |= {"cache": None if fresh else cache, "cores": usable_cores()}
    instruments = _instruments(snapshots, snapshot_before, snapshot_after, snapshot_on_change, plugins, pipeline)

    with importing():
        from rich.console import Console

        from tilegate import api
        from tilegate.cli.results import exit_status, write_html, write_reports, write_reproducer
        from tilegate.frontends.inputs.writing import write_npz
        from tilegate.report import terminal

    with terminal.progress(graph.name, Console(stderr=True)) as progress:
        result = api.check(graph, inputs, expected, instruments=instruments, progress=progress, **options)
    reports = [(str(graph), result.report)]
    write_reports(reports, report_path, junit_path)
    write_html(graph.name, result, html)
    write_reproducer(result, reproducer)
    if outputs:
        for k, values in enumerate(result.outputs):
            with writing(outputs / f"outputs-{k}.npz") as path:
                write_npz(path, values)
    if timeline and result.report.runs:
        with writing(timeline) as path:
            path.write_text(json.dumps(result.timeline(), separators=(",", ":")))
    elif timeline:
        click.echo(f"No program ran to its end, so {timeline} was not written.", err=True)
    terminal.show(str(graph), result.report, Console())
    return exit_status(reports)


def _instruments(
    folder: Path | None,
    before: tuple[str, ...],
    after: tuple[str, ...],
    on_change: bool,
    plugins: tuple[Path, ...],
    pipeline: str | None,
) -> list[Any]:
    if folder is None:
        if before or after or on_change:
            raise click.UsageError("The --snapshot-* flags need --snapshots DIR.")
        return []

    from tilegate.driver import listings
    from tilegate.pipeline import Snapshots

    known = {"all", "import", *(entry["name"] for entry in listings.passes(plugins, pipeline))}
    if unknown := [name for name in before + after if name not in known]:
        raise click.UsageError(f"There is no pass {unknown[0]!r} to snapshot. `tilegate passes` lists them.")
    return [Snapshots(folder, before=before, after=after if before or after else ("all",), on_change=on_change)]
