"""`tilegate submit`: sends graphs to a service, and can wait for their reports."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tilegate.cli import flags, remote
from tilegate.cli.paths import writing
from tilegate.errors import Rejected
from tilegate.util.toml import is_toml_name

if TYPE_CHECKING:
    from tilegate.client import Client
    from tilegate.report import Report, Verdict

T = TypeVar("T")

# Each of these sets the field of `JobOptions` that it is named for.
JOB_OPTIONS = (
    "project",
    "branch",
    "commit",
    "replaces",
    "commit_time",
    "priority",
    "fresh",
    "pipeline",
    "devices",
    "device_seconds",
)
labels = flags.together(
    click.option("--project", help="A label to find the jobs by. Tokens and the queue's turns go by it."),
    click.option("--branch", help="A label to find the jobs by."),
    click.option("--commit", help="A label to find the jobs by."),
    click.option(
        "--parent", multiple=True, metavar="COMMIT", help="A parent, which orders history. Repeat for a merge."
    ),
    click.option("--commit-time", metavar="TIME", help="In ISO 8601, or as git writes it. It orders history too."),
    click.option("--git", is_flag=True, help="Find the commit, its parents, time and branch in the checkout or in CI."),
    click.option("--replaces", metavar="JOB", help="A job of the same build, which then no longer counts."),
    click.option("--priority", type=int, metavar="N", help="Higher runs sooner, among the project's jobs."),
    click.option("--fresh", is_flag=True, help="Reuse no earlier report, and leave the cache alone."),
)


@click.command()
@click.argument("graphs", type=flags.PATH, nargs=-1, required=True, metavar="GRAPH...")
@click.option("--wait", is_flag=True, help="Wait for the reports, and end as `check` does.")
@click.option(
    "--name", help="The job's name, or a prefix for several. Default: its file's name, or with --git its path."
)
@click.option("--batch", metavar="NAME", help="Name the batch. Without this, a single graph is not one.")
@click.option("--idempotency-key", "key", metavar="KEY", help="Running this again with the same key adds no job.")
@click.option("--pipeline", metavar="NAME", help="A pipeline that the service's operator installed.")
@click.option("--device-seconds", type=click.FloatRange(0, 10**6), metavar="N", help="How long to wait for a device.")
@flags.together(labels, flags.inputs, flags.expected, flags.target, flags.device, flags.compiling, flags.checking)
@flags.together(flags.reports, remote.markdown)
@remote.with_client
def submit(
    client: Client,
    graphs: tuple[Path, ...],
    wait: bool,
    name: str | None,
    batch: str | None,
    key: str | None,
    inputs: tuple[Path, ...],
    expected: tuple[Path, ...],
    target: str,
    report_path: Path | None,
    junit_path: Path | None,
    markdown_path: Path | None,
    **given: Any,
) -> int:
    """Send each GRAPH to a service as a job. Several make a batch.

    Prints each job's id, or with --wait its report. The exit status is the highest of the graphs'.
    """
    if (report_path or junit_path or markdown_path) and not wait:
        raise click.UsageError("--report, --junit and --markdown need --wait.")
    if report_path and len(graphs) > 1:
        raise click.UsageError("--report holds one graph's report. For several, use --junit.")
    names = _names(graphs, name, in_checkout=given["git"])
    options = job_options(given)
    file = target_file(target)
    if file is None:
        options["target"] = target
    if any(value not in (None, (), {}) for value in given.values()):  # judging them takes pydantic, which loads slowly
        options |= flags.check_options(given)

    sender = _Sender(client)
    for graph, job_name in zip(graphs, names, strict=True):
        sender.prepare(job_name, graph, inputs, expected, target_file=file, options=options | {"name": job_name})
    sender.send(batch, key)
    for job_id in sender.ids.values():
        click.echo(f"Submitted job {job_id}" if wait else job_id, err=wait)
    reports = []
    for count, (graph, job_name) in enumerate(zip(graphs, names, strict=True), 1):
        if wait or job_name in sender.unanswered:
            title = f"{graph.name} ({count} of {len(graphs)})" if graphs[1:] else graph.name
            report = sender.report(job_name, title)
            reports.append((str(graph), report))
            _show(str(graph), report, stderr=not wait)
    return _conclude(reports, report_path, junit_path, markdown_path) if reports else 0


def _conclude(
    reports: list[tuple[str, Report]], report_path: Path | None, junit_path: Path | None, markdown_path: Path | None
) -> int:
    from tilegate.cli.results import exit_status, write_reports
    from tilegate.report import markdown

    write_reports(reports, report_path, junit_path)
    if markdown_path:
        with writing(markdown_path):
            markdown_path.write_text(markdown.of_reports(reports), encoding="utf-8")
    return exit_status(reports)


class _Sender:
    """The sender of one command's jobs.

    Each graph, known by its job's name, gets a report, whatever befalls the rest.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self.specs: dict[str, dict[str, Any]] = {}
        self.ids: dict[str, str] = {}
        self.unanswered: dict[str, Report] = {}
        self.outage: Exception | None = None  # once the client has given up, no other graph waits for the service

    def prepare(self, name: str, *files: Any, **details: Any) -> None:
        self._try([name], lambda: self.specs.update({name: self.client.prepare(*files, **details)}))

    def send(self, batch: str | None, key: str | None) -> None:
        # With a graph left out, a batch could pass although its build did not.
        if (batch or len(self.specs) > 1) and not self.unanswered:
            self._try(list(self.specs), lambda: self._send_batch(batch, key))
            return
        for position, name in enumerate(self.specs):
            self._try([name], partial(self._send_one, name, f"{key}/{position}" if key and position else key))

    def report(self, name: str, title: str) -> Report:
        from rich.console import Console

        from tilegate.report import terminal

        with terminal.progress(title, Console(stderr=True)) as progress:
            report = self._try([name], lambda: self.client.wait(self.ids[name], progress)) if name in self.ids else None
        return report or self.unanswered[name]

    def _send_one(self, name: str, key: str | None) -> None:
        self.ids[name] = self.client.submit_spec(self.specs[name], key)

    def _send_batch(self, name: str | None, key: str | None) -> None:
        batch_id = self.client.submit_batch(list(self.specs.values()), name, key)
        remote.remark(f"Submitted batch {batch_id}")
        ids = {job["name"]: job["id"] for job in self.client.jobs(batch=batch_id)}
        self.ids = {name: ids[name] for name in self.specs}

    def _try(self, names: list[str], action: Callable[[], T]) -> T | None:
        from tilegate.client import ServiceError

        try:
            if self.outage is None:
                return action()
        except Rejected as problem:
            self._give_up(names, "rejected", problem)
            return None
        except ServiceError as problem:
            self.outage = problem
        self._give_up(names, "error", self.outage)
        return None

    def _give_up(self, names: list[str], verdict: Verdict, problem: Exception) -> None:
        from tilegate.report import Report

        self.unanswered |= dict.fromkeys(names, Report(verdict=verdict, summary=str(problem)))


def job_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take a job's own flags out of `given`, and return them as its options. `--git` finds those that are not given."""
    # An empty label counts as none: it is what a CI system gives for the branch of a tag.
    options = {option: value for option in JOB_OPTIONS if (value := given.pop(option, None))}
    # One flag may hold them all, as `git show --format=%P` prints them.
    parents = [parent for flag in given.pop("parent") for parent in _hashes_in(flag)]
    if parents:
        options |= {"parents": parents} if parents[1:] else {"parent": parents[0]}
    if not given.pop("git"):
        return options
    from tilegate.client import checkout

    found = checkout.labels(options.pop("commit", None))
    return {label: value for label, value in found.items() if not (parents and label == "parents")} | options


def _hashes_in(flag: str) -> list[str]:
    return flag.split() if re.fullmatch(r"\s*([0-9a-f]{7,}(\s+|$))*", flag) else [flag]


def _names(graphs: Sequence[Path], given: str | None, in_checkout: bool) -> list[str]:
    """Name each graph's job.

    History knows a model by its name, so files of one name, such as `*/model.onnx`, go by their paths. With
    `in_checkout` all do, so that a name does not depend on what else is sent with it.
    """
    from tilegate.client import checkout

    if given and len(graphs) == 1:
        return [given]
    shared, seen, names = Counter(graph.name for graph in graphs), Counter[str](), []
    by_path = [graph for graph in graphs if in_checkout or shared[graph.name] > 1]
    paths = dict(zip(by_path, checkout.stable_paths(by_path, from_root=in_checkout), strict=True))
    for graph in graphs:
        name = (f"{given}/" if given else "") + paths.get(graph, graph.name)
        name = name.encode(errors="replace").decode()[-245:]
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def target_file(target: str) -> Path | None:
    """Find the file that `--target` names, if any. Other names are for the service, which may have more targets."""
    path = Path(target)
    if not is_toml_name(target) and not path.is_file():
        return None
    from tilegate.targets import builtin_names

    return None if target in builtin_names() else path


def _show(title: str, report: Report, stderr: bool) -> None:
    from rich.console import Console

    from tilegate.report import terminal

    terminal.show(title, report, Console(stderr=stderr))
