"""`tilegate fuzz`: checks random graphs."""

import math
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from tilegate.cli import flags, remote
from tilegate.cli.paths import writing

if TYPE_CHECKING:
    from rich.console import Console

    from tilegate.client import Client
    from tilegate.report.fuzzing import Tally

Paths = tuple[Path, ...]
Names = tuple[str, ...]

DEFAULT_SECONDS = 60
LINE_SECONDS = 10  # between lines of progress in a log
HERE_ONLY = ("seconds", "devices", "plugins", "recorder", "models", "resume", "jobs", "hang_seconds", "reduce_seconds")
SECONDS = click.FloatRange(0, 1e9)


def _names(_: click.Context, __: click.Parameter, values: Names) -> Names:
    return tuple(name for value in values for name in re.split(r"[\s,]+", value) if name)


@click.command()
@click.option("-o", "--output", type=flags.PATH, metavar="DIR", help="For the failures. Needed without --url.")
@click.option("--seconds", type=SECONDS, help=f"The time budget. Default: {DEFAULT_SECONDS}, or none with --graphs.")
@click.option("--graphs", type=click.IntRange(1), metavar="N", help="Stop after this many.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="One seed always gives the same graphs.")
@click.option("--target", "targets", multiple=True, metavar="NAME|FILE", help="Repeat it, and they take turns.")
@flags.together(flags.device, flags.extending)
@click.option("--recorder", type=flags.PATH, metavar="FILE.py", help="Check the traces that its `record` writes.")
@click.option("--ops", multiple=True, callback=_names, metavar="OP,…", help="Draw only these ONNX ops.")
@click.option("--dtypes", multiple=True, callback=_names, metavar="TYPE,…", help="Draw only these types.")
@click.option("--model", "models", type=flags.PATH, multiple=True, metavar="F.onnx", help="Cut and mutate it instead.")
@click.option("--mute", type=flags.PATH, metavar="F.toml", help='Known failures, as lines of NAME = "why".')
@click.option("--resume", is_flag=True, help="Go on with the run in DIR.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Processes. Default: one for each core.")
@click.option("--hang-seconds", type=click.FloatRange(0.1, 1e6), default=20, help="A pass that takes longer hangs.")
@click.option("--reduce-seconds", type=SECONDS, default=20, help="The time to reduce each failure in.")
@flags.together(flags.lowering, flags.checking, remote.optional_service)
@click.option("--project", help="With --url: the campaign's project.")
@click.option("--name", help="With --url: the campaign's name.")
def fuzz(
    output: Path | None,
    seconds: float | None,
    graphs: int | None,
    seed: int,
    targets: Names,
    devices: Names,
    plugins: Paths,
    pipeline: str | None,
    recorder: Path | None,
    ops: Names,
    dtypes: Names,
    models: Paths,
    mute: Path | None,
    resume: bool,
    jobs: int | None,
    hang_seconds: float,
    reduce_seconds: float,
    url: str | None,
    token: str | None,
    project: str | None,
    name: str | None,
    **given: Any,
) -> int:
    """Check random graphs, and leave each distinct failure in DIR/NAME, reduced to a few nodes.

    With --url, a service's workers check them as a campaign.
    """
    _require_suited(url, output)
    options = flags.check_options(given)
    if seconds is None:
        seconds = math.inf if graphs else DEFAULT_SECONDS

    from rich.console import Console

    from tilegate import fuzz
    from tilegate.fuzz.causes import read_mutes
    from tilegate.fuzz.graphs import Limits
    from tilegate.fuzz.plan import Subject
    from tilegate.report import EXIT_CODES

    limits, mutes = Limits.of(ops, dtypes), read_mutes(mute) if mute else {}
    watcher = _Watcher(Console(stderr=True, markup=False, highlight=False))
    if url:
        spec: dict[str, Any] = {"project": project, "name": name, "graphs": graphs, "seed": seed, "pipeline": pipeline}
        spec |= {"targets": targets, "ops": ops, "dtypes": dtypes, "mute": mutes}
        return _at_a_service(url, token, options | {key: each for key, each in spec.items() if each}, output, watcher)
    assert output is not None
    subjects = tuple(
        Subject(target, plugins, pipeline, devices, options, recorder) for target in targets or ["default"]
    )
    with watcher, writing(output):
        tally = fuzz.fuzz(
            fuzz.Plan(subjects, seed, limits, models, hang_seconds, reduce_seconds),
            output,
            seconds=seconds,
            numbers=range(graphs or sys.maxsize),
            jobs=jobs or _cores(),
            mutes=mutes,
            resume=resume,
            watch=watcher.show,
        )
    _conclude(tally, tally.summary, lambda name: output / name)
    return EXIT_CODES[tally.verdict]


def _require_suited(url: str | None, output: Path | None) -> None:
    context = click.get_current_context()
    for flag in context.command.params:
        is_given = context.get_parameter_source(flag.name or "") is ParameterSource.COMMANDLINE
        if is_given and url and flag.name in HERE_ONLY:
            raise click.UsageError(f"{flag.opts[-1]} is for a run on this machine, without --url.")
        if is_given and not url and flag.name in ("project", "name"):
            raise click.UsageError(f"{flag.opts[-1]} is for a campaign, and needs --url.")
    if not (url or output):
        raise click.UsageError("Give a folder for the failures, as -o DIR.")


def _at_a_service(url: str, token: str | None, spec: dict[str, Any], output: Path | None, watcher: "_Watcher") -> int:
    from tilegate.client import Client, ServiceError
    from tilegate.report import EXIT_CODES
    from tilegate.report.fuzzing import Tally

    try:
        with Client(url, token, tell=remote.remark) as client, watcher:
            remote.remark(f"Started campaign {(campaign_id := client.submit_campaign(spec))}")
            while not client.batch(campaign_id, wait=2)["finished"]:
                watcher.show(Tally.model_validate(client.campaign(campaign_id)["tally"]))
            campaign = client.campaign(campaign_id)
            tally = Tally.model_validate(campaign["tally"])
            for name, failure in tally.unmuted.items():
                if output and failure.job:
                    _download(client, client.job(failure.job)["source_id"], name, output)
    except ServiceError as problem:
        remote.remark(f"Error: {problem}")
        return remote.NO_ANSWER
    page = f"{url.rstrip('/')}/jobs/"
    _conclude(tally, campaign["summary"], lambda name: output / name if output else f"{page}{tally.failures[name].job}")
    return EXIT_CODES[campaign["verdict"]]


def _download(client: "Client", share_id: str, name: str, output: Path) -> None:
    from tilegate.report.fuzzing import FILES

    kept, folder = client.job(share_id)["artifacts"], output / re.sub(r"[^\w-]", "-", name)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for file in (file for file in FILES if f"{name}/{file}" in kept):
            client.download(share_id, f"{name}/{file}", folder / file)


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
        line = f"{tally.seconds:,.0f} s. Graphs: {tally.graphs:,}. Distinct failures: {len(tally.unmuted):,}."
        self.status.update(line)
        if not self.console.is_terminal and tally.seconds > self.logged + LINE_SECONDS:
            self.logged = tally.seconds
            self.console.print(line)


def _conclude(tally: "Tally", summary: str, place_of: Callable[[str], object]) -> None:
    from tilegate.report.text import counted, printable

    for name, failure in sorted(tally.unmuted.items()):
        facts = f"{counted(failure.graphs, 'graph')}; {counted(failure.nodes, 'node')} on {failure.target}"
        untuned = "" if failure.tune_for_inputs else ", with --no-tune-for-inputs"
        click.echo(printable(f"{place_of(name)} ({facts}{untuned})\n  {failure.summary}"))
    click.echo(printable(summary))
