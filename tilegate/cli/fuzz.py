"""`tilegate fuzz`: checks random graphs."""

import math
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tilegate.cli import flags
from tilegate.cli.paths import writing

if TYPE_CHECKING:
    from rich.console import Console

    from tilegate.report.fuzzing import Tally

Paths = tuple[Path, ...]
Names = tuple[str, ...]

DEFAULT_SECONDS = 60
LINE_SECONDS = 10  # between lines of progress in a log
SECONDS = click.FloatRange(0, 1e9)


def _names(_: click.Context, __: click.Parameter, values: Names) -> Names:
    return tuple(name for value in values for name in re.split(r"[\s,]+", value) if name)


@click.command()
@click.option("-o", "--output", type=flags.PATH, required=True, metavar="DIR", help="A folder for each failure.")
@click.option("--seconds", type=SECONDS, help=f"The time budget. Default: {DEFAULT_SECONDS}, or none with --graphs.")
@click.option("--graphs", type=click.IntRange(1), metavar="N", help="Stop after this many.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="One seed always gives the same graphs.")
@click.option("--target", "targets", multiple=True, metavar="NAME|FILE", help="Repeat it, and they take turns.")
@flags.together(flags.device, flags.extending)
@click.option("--ops", multiple=True, callback=_names, metavar="OP,…", help="Draw only these ONNX ops.")
@click.option("--dtypes", multiple=True, callback=_names, metavar="TYPE,…", help="Draw only these types.")
@click.option("--model", "models", type=flags.PATH, multiple=True, metavar="F.onnx", help="Cut and mutate it instead.")
@click.option("--mute", type=flags.PATH, metavar="F.toml", help='Known failures, as lines of NAME = "why".')
@click.option("--resume", is_flag=True, help="Go on with the run in DIR.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Processes. Default: one for each core.")
@click.option("--hang-seconds", type=click.FloatRange(0.1, 1e6), default=20, help="A pass that takes longer hangs.")
@click.option("--reduce-seconds", type=SECONDS, default=20, help="The time to reduce each failure in.")
@flags.together(flags.lowering, flags.checking)
def fuzz(
    output: Path,
    seconds: float | None,
    graphs: int | None,
    seed: int,
    targets: Names,
    devices: Names,
    plugins: Paths,
    pipeline: str | None,
    ops: Names,
    dtypes: Names,
    models: Paths,
    mute: Path | None,
    resume: bool,
    jobs: int | None,
    hang_seconds: float,
    reduce_seconds: float,
    **given: Any,
) -> int:
    """Check random graphs, and leave each distinct failure in DIR/NAME, reduced to a few nodes."""
    options = flags.check_options(given)
    if seconds is None:
        seconds = math.inf if graphs else DEFAULT_SECONDS

    from rich.console import Console

    from tilegate import fuzz
    from tilegate.fuzz.causes import read_mutes
    from tilegate.fuzz.graphs import Limits
    from tilegate.fuzz.plan import Subject
    from tilegate.report import EXIT_CODES

    subjects = tuple(Subject(target, plugins, pipeline, devices, options) for target in targets or ["default"])
    plan = fuzz.Plan(subjects, seed, Limits.of(ops, dtypes), models, hang_seconds, reduce_seconds)
    mutes = read_mutes(mute) if mute else {}
    with _Watcher(Console(stderr=True, markup=False, highlight=False)) as watcher, writing(output):
        tally = fuzz.fuzz(
            plan,
            output,
            seconds=seconds,
            numbers=range(graphs or sys.maxsize),
            jobs=jobs or _cores(),
            mutes=mutes,
            resume=resume,
            watch=watcher.show,
        )
    _conclude(tally, output)
    return EXIT_CODES[tally.verdict]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Watcher:
    """Shows progress: as one line in a terminal, and every so often in a log."""

    def __init__(self, console: "Console") -> None:
        self.console, self.status, self.logged = console, console.status("Starting"), 0.0

    def __enter__(self) -> "_Watcher":
        self.status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.status.stop()

    def show(self, tally: "Tally") -> None:
        self.status.update(line := f"{tally.seconds:,.0f} s: {tally.graphs:,} graphs, {len(tally.unmuted):,} failures")
        if not self.console.is_terminal and tally.seconds > self.logged + LINE_SECONDS:
            self.logged = tally.seconds
            self.console.print(line)


def _conclude(tally: "Tally", output: Path) -> None:
    from tilegate.report.text import counted, printable

    for name, failure in sorted(tally.unmuted.items()):
        facts = f"{counted(failure.graphs, 'graph')}; {counted(failure.nodes, 'node')} on {failure.target}"
        click.echo(printable(f"{output / name} ({facts})\n  {failure.summary}"))
    click.echo(printable(tally.summary))
