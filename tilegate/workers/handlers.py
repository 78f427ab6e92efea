"""What each kind of job does, and the artifacts that it leaves."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilegate import api, targets
from tilegate.adapters.folders import list_snapshots, require_applicable
from tilegate.codegen import write_inputs, write_sources
from tilegate.driver.capture.details import capture
from tilegate.driver.registry import Registry
from tilegate.driver.reproducers import reduced
from tilegate.driver.reproducers.archive import EVIDENCE, is_reproducer
from tilegate.driver.reproducers.packing import write_evidence
from tilegate.driver.result import Result
from tilegate.errors import Rejected
from tilegate.frontends.reading import form_of
from tilegate.reduction import reduce
from tilegate.reduction.search import DEFAULT_SECONDS
from tilegate.report import Progress, Report
from tilegate.report.details import records
from tilegate.report.devices import with_devices
from tilegate.report.model import DeviceReport
from tilegate.store.jobs.state_machine import ORDER

from .compiler import Submission
from .fuzzing import fuzz_share
from .uploaded import take_in


def _check(submission: Submission, progress: Progress) -> Report:
    result = api.check(submission.graph, progress=progress, cache=submission.cache, **_arguments(submission))
    return _with_artifacts(submission, result)


def _trace(submission: Submission, progress: Progress) -> Report:
    if submission.pipeline:
        raise Rejected("A trace's passes have already run, so it takes no pipeline.")
    listing = list_snapshots(submission.graph)
    if listing.files[0].format.is_code:
        raise Rejected(
            "These snapshots are code, which the service never runs. "
            "Use `tilegate trace DIR --url URL`, which checks them where they are, and uploads the report."
        )
    if submission.devices:  # they are the lab's, so the check is not told of them
        require_applicable(listing, submission.options, submission.devices)
    arguments = _arguments(submission)
    if submission.target == "default":  # a request cannot tell that from none, and PyPTO's dumps have their own
        del arguments["target"]
    result = api.trace(submission.graph, progress=progress, cache=submission.cache, **arguments)
    return _with_artifacts(submission, result)


def _upload(submission: Submission, progress: Progress) -> Report:
    report = take_in(submission.graph, submission.details, submission.out)
    if unheard := [name for name in submission.devices if name not in {each.name for each in report.devices}]:
        raise Rejected(f"The job asks for the device {unheard[0]!r}, which the uploaded report lacks.")
    return report


def _reduce(submission: Submission, progress: Progress) -> Report:
    """Shrink a graph, and answer with the check of the small one. The first note says how far it shrank."""
    name = reduced.GRAPH_NAMES[form_of(submission.graph)]
    output = submission.out / reduced.FOLDER / name
    found = reduce(submission.graph, output, seconds=submission.seconds or DEFAULT_SECONDS, **_arguments(submission))
    result = found.check_again()
    _write_artifacts(result, submission.out)
    return result.report.model_copy(update={"notes": [found.summary, *result.report.notes]})


def _sources(submission: Submission, progress: Progress) -> Report:
    """Check a graph, and write its program's C sources only if it passed."""
    result = api.check(submission.graph, cache=submission.cache, **_arguments(submission))
    if result.report.verdict == "passed":
        order, folder = result.order(), submission.tmp / "sources"
        for number, part in enumerate(order.parts):
            into = folder / f"program-{number}" if order.parts[1:] else folder
            write_sources(part.module, order.target, into)
            write_inputs(part.module, [sample.inputs for sample in part.samples], into / "inputs.bin")
        shutil.make_archive(str(submission.out / "sources"), "zip", folder)
    return result.report


HANDLERS: dict[str, Callable[[Submission, Progress], Report]] = {
    "check": _check,
    "trace": _trace,
    "upload": _upload,
    "reduce": _reduce,
    "sources": _sources,
    "fuzz": fuzz_share,
}


def _arguments(submission: Submission) -> dict[str, Any]:
    """Turn a submission into the arguments of a check.

    Names from a request are looked up among what is installed, and never taken for paths on this server.
    """
    if is_reproducer(submission.graph):
        raise Rejected(f"{submission.graph.name} is a reproducer, which is for `tilegate check`. Submit its graph.")
    registry, named = Registry.load(), submission.target
    target = registry.named_target(named) if isinstance(named, str) else targets.parse(named)
    pipeline = {"pipeline": registry.named_pipeline(submission.pipeline)} if submission.pipeline else {}
    sets = {"inputs": submission.inputs, "expected": submission.expected}
    return {"target": target, **pipeline, **sets, **submission.options.model_dump()}


def _write_artifacts(result: Result, out: Path) -> None:
    if result.record is not None and result.report.verdict == "failed":
        write_evidence(result.record, result.report, out / EVIDENCE)
    if details := capture(result):
        (out / records.FILE).write_bytes(details)


def _with_artifacts(submission: Submission, result: Result) -> Report:
    _write_artifacts(result, submission.out)
    report = result.report
    if not submission.devices:
        return report
    reason, cause = "There is no sound program to run.", None
    if report.verdict == "passed":
        try:
            result.save_order(submission.out / ORDER)
            return report
        except Rejected as problem:
            reason, cause = str(problem), "unsupported"
    unrun = {"status": "not_run", "message": reason, "cause": cause}
    return with_devices(report, [DeviceReport.model_validate({"name": name, **unrun}) for name in submission.devices])
