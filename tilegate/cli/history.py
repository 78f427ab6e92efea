"""`tilegate history`: a service's answers about the past, as tables or as JSON."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from tilegate.cli import flags, remote

if TYPE_CHECKING:
    from tilegate.client import Client

Json = dict[str, Any]


def _filters(*names: str) -> flags.Flag:
    return flags.together(*(click.option(f"--{name}") for name in names))


def _limit(default: int, help: str) -> flags.Flag:
    return click.option("--limit", type=click.IntRange(min=1), default=default, show_default=True, help=help)


listing = flags.together(
    _filters("project", "branch", "commit", "name", "verdict", "pass", "rule"),
    click.option("--since", metavar="TIME", help="Submitted at or after this. UTC, unless it has an offset."),
    click.option("--until", metavar="TIME", help="Submitted before this."),
    _limit(50, "The most to list. An export has no limit."),
    click.option("--export", type=click.Choice(["csv", "jsonl"]), help="Print every match in this format."),
    remote.as_json,
)
model = flags.together(click.argument("name"), remote.project, _filters("branch", "target"), remote.as_json)


@click.group()
def history() -> None:
    """Ask a service what failed, since when, and what changed."""


@history.command()
@flags.together(listing, _filters("state", "kind", "batch", "cause"))
@remote.with_client
def jobs(client: Client, **given: Any) -> None:
    """List jobs, newest first. --pass and --rule are those blamed."""
    _list(client, "jobs", ("id", "created", "project", "name", "commit", "state", "verdict", "blamed_pass"), **given)


@history.command()
@flags.together(listing, _filters("code", "severity", "op-kind", "job"))
@remote.with_client
def findings(client: Client, **given: Any) -> None:
    """List findings, newest first."""
    _list(client, "findings", ("job_id", "name", "commit", "severity", "pass", "rule", "op", "message"), **given)


@history.command()
@model
@remote.with_client
def first_failure(client: Client, as_json: bool, **query: Any) -> None:
    """At which commit did the model NAME start to fail, and in which pass?"""
    onset = client.history("first-failure", **query)
    if as_json:
        return remote.print_json(onset)
    ends = {"Last passed": "last_passed", "First failed": "first_failed", "Latest": "latest"}
    fields = ("commit", "verdict", "blamed_pass", "blamed_rule", "job_id")
    rows = [(title, *(_judged(onset[key])[field] for field in fields)) for title, key in ends.items() if onset[key]]
    remote.print_table(("", "Commit", "Verdict", "Pass", "Rule", "Job"), rows)
    remote.say((onset["first_failed"] or onset["latest"])["summary"])
    if (cause := onset.get("first_of_cause")) and cause["job_id"] != onset["first_failed"]["job_id"]:
        remote.say(f"Since {cause['commit'] or cause['job_id']} it fails in another way: {cause['summary']}")
    _name_target(onset["latest"], onset)
    if onset["unanswered"]:
        remote.say(f"These commits in between gave no answer, and may be at fault: {', '.join(onset['unanswered'])}")
    return None


@history.command()
@flags.together(_filters("project", "branch", "pass", "rule", "op-kind"), remote.as_json)
@click.option("--since", metavar="TIME", help="Last seen at or after this.")
@click.option("--new-since", metavar="TIME", help="First seen at or after this.")
@_limit(50, "The most to list.")
@remote.with_client
def causes(client: Client, as_json: bool, **query: Any) -> None:
    """Which failures are the same bug?"""
    found = client.history("causes", **query)["items"]
    if not as_json:
        found = [each | {f"{end}_commit": each[end]["commit"] for end in ("first", "last")} for each in found]
    blame = ("id", "project", "blamed_pass", "rule", "op_kind", "device", "jobs")
    remote.print_records(found, (*blame, "first_commit", "first_seen", "last_commit", "last_seen"), as_json)


@history.command()
@model
@click.option("--passes", is_flag=True, help="Show each pass's seconds instead.")
@click.option("--like", metavar="JOB", help="Where a commit has several jobs of the model, follow this job's.")
@_limit(20, "How many of the newest commits.")
@remote.with_client
def trend(client: Client, as_json: bool, passes: bool, **query: Any) -> None:
    """How did the measures of the model NAME move over commits? Cycles and traffic are of the first input set."""
    found = client.history("trend", **query)
    points = found["points"]
    _name_target(points[-1], found)
    if as_json:
        return remote.print_json(points)
    figures = [point["measures"]["pass_seconds"] if passes else _headline(point["measures"]) for point in points]
    columns = list(dict.fromkeys(column for row in figures for column in row))
    rows = [
        (at["commit"], _judged(at)["verdict"], *map(row.get, columns)) for at, row in zip(points, figures, strict=True)
    ]
    return remote.print_table(("Commit", "Verdict", *columns), rows)


@history.command()
@click.argument("branch")
@click.option("--against", metavar="BRANCH", help="The baseline branch. Default: the trunk.")
@flags.together(remote.project, _limit(10, "How many of the newest commits."), remote.as_json)
@remote.with_client
def builds(client: Client, as_json: bool, **query: Any) -> None:
    """The newest commits of BRANCH, with the models that did not pass and what the gate says."""
    from tilegate.report.markdown import model_name

    found = client.history("builds", **query)["items"]
    if not as_json:
        for build in found:
            jobs, gate = map(_judged, build["results"]), build["gate"]
            build["not_passed"] = ", ".join(model_name(job) for job in jobs if job["verdict"] != "passed")
            build |= {"models": gate["models"], "gate": ("Abandoned. " if build["abandoned"] else "") + gate["summary"]}
    remote.print_records(found, ("commit", "verdict", "models", "not_passed", "gate"), as_json)


@history.command()
@flags.together(click.argument("before"), click.argument("after"), remote.as_json)
@remote.with_client
def diff_jobs(client: Client, as_json: bool, **query: Any) -> None:
    """What differs between two jobs?"""
    diff = client.history("diff/jobs", **query)
    if as_json:
        return remote.print_json(diff)
    rows = [(each["field"], each["before"], each["after"]) for each in diff["outcome"] + diff["request"]]
    for row in diff["passes"]:
        pairs = {"status": (row["before"], row["after"]), "ops": row["ops"], "max_abs_error": row["max_abs_error"]}
        rows += [(f"{row['name']}: {what}", old, new) for what, (old, new) in pairs.items() if old != new]
    remote.print_table(("", "Before", "After"), rows)
    for sign, key in (("-", "findings_gone"), ("+", "findings_new")):
        for finding in diff[key]:
            remote.say(f"{sign} {finding['rule']}: {finding['message']}")
    if not (rows or diff["findings_gone"] or diff["findings_new"]):
        remote.say("Only their times differ.")
    return None


@history.command()
@flags.together(click.argument("before"), click.argument("after"), remote.project, remote.as_json)
@remote.with_client
def diff_builds(client: Client, as_json: bool, **query: Any) -> None:
    """What differs between two builds? Each is a commit, or a batch's id."""
    from tilegate.report.markdown import model_name

    changes = client.history("diff/builds", **query)["changes"]
    shown = changes if as_json else [change | {"name": model_name(change)} for change in changes]
    remote.print_records(shown, ("name", "target", "kind", "detail"), as_json)


def _list(
    client: Client, what: str, fields: Sequence[str], limit: int, export: str | None, as_json: bool, **filters: Any
) -> None:
    if export:
        sys.stdout.buffer.writelines(client.export(what, export, **filters))
    else:
        found = (client.jobs if what == "jobs" else client.findings)(limit=min(limit, 500), **filters)
        remote.print_records(list(islice(found, limit)), fields, as_json)


def _judged(job: Json) -> Json:
    return job | {"verdict": "flaky"} if job.get("flaky") else job


def _name_target(job: Json, reply: Json) -> None:
    if others := reply.get("other_targets"):
        remote.remark(f"This is on the target {job['target']}. Give --target for another: {', '.join(others)}.")


def _headline(measures: Json) -> Json:
    peaks = {f"Peak {tier}": size for tier, size in measures["peak_bytes"].items()}
    first = next(iter(measures.get("input_sets", [])), measures)  # a sum would move as input sets come and go
    return {
        "Cycles": first["cycles"],
        **peaks,
        "DDR traffic": first["ddr_bytes"],
        "Error": measures["max_abs_error"],
    }
