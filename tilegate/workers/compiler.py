"""The call into the compiler. It is made in the sandbox: the worker's own process never opens a graph."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tilegate.errors import Rejected
from tilegate.options import CheckOptions
from tilegate.report import Progress, Report
from tilegate.store.jobs.request import Share

from .cache import PipedStorage

PRELOAD = (__name__, "tilegate.workers.handlers", "onnxruntime")


@dataclass(frozen=True)
class Submission:
    """A job's request, with its files on disk."""

    kind: str  # a key of `handlers.HANDLERS`
    graph: Path  # a folder for a trace, and the report for an upload
    inputs: list[Path]
    expected: list[Path]
    target: str | bytes  # a built-in's name, or a TOML file's content
    options: CheckOptions
    devices: list[str]
    pipeline: str | None  # the name of one that the operator installed
    seconds: float | None  # the budget of a reduction or a share
    tmp: Path
    out: Path  # empty; each file left here becomes an artifact of the job
    details: Path | None = None  # of an upload
    share: Share | None = None  # of a campaign
    cache: PipedStorage | None = None


Check = Callable[[Submission, Progress], Report]


def check(submission: Submission, progress: Progress) -> Report:
    from tilegate.workers.handlers import HANDLERS  # only the sandbox has use for the compiler

    tempfile.tempdir = str(submission.tmp)
    try:
        return HANDLERS[submission.kind](submission, progress)
    except Rejected as problem:
        return Report(verdict="rejected", summary=str(problem))
