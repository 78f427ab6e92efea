"""Work in a child process, so that a subject's crash or hang is a report and stops nothing."""

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from tilegate.checks.pass_faults import PASS_RAISED, PASS_TIME
from tilegate.report import Blame, Finding, PassReport, Report
from tilegate.util.children import Launcher, NoAnswer, OutOfTime, die_with_parent

POLL_SECONDS = 0.1
GRACE_SECONDS = 1

Work = Callable[[Callable[[object], None]], None]  # it is given a function that sends to the parent


class Loss(Report):
    """The report of a check whose process crashed or hung."""


@dataclass(frozen=True)
class Running:
    """The pass that a check is in, or None between passes."""

    name: str | None


@dataclass(frozen=True)
class Relay:
    """A `Progress` that tells the parent which pass to blame, should the child end in it."""

    send: Callable[[object], None]

    def started(self, name: str) -> None:
        self.send(Running(name))

    def finished(self, row: PassReport) -> None:
        self.send(Running(None))


@contextmanager
def isolated(launcher: Launcher, work: Work, tick: Callable[[], None]) -> Iterator[Callable[[float], object]]:
    """Start the work, and give a function that waits so long for its next message. That raises `NoAnswer`."""
    with launcher.start(partial(_main, work)) as child:
        yield lambda seconds: pickle.loads(next(child.messages(seconds, tick, POLL_SECONDS)))


def report_from(receive: Callable[[float], object], seconds: float) -> Report:
    """Wait for a check's report. If a pass is silent for `seconds`, or the child ends, make one that says so."""
    running = None
    try:
        while isinstance(message := receive(seconds), Running):
            running = message.name
    except NoAnswer as cause:
        return _report_of_loss(cause, running)
    assert isinstance(message, Report)
    return message


def _report_of_loss(cause: NoAnswer, running: str | None) -> Report:
    hung = isinstance(cause, OutOfTime)
    what = f"it {cause}" if hung else str(cause)
    if running is None:
        return Loss(verdict="error", summary=f"The check gave no answer, between passes: {what}.")
    finding = (PASS_TIME if hung else PASS_RAISED).finding(f"The pass did not end: {what}.", phase="during")
    return Loss(**dict(blaming(running, finding)))


def blaming(name: str, finding: Finding) -> Report:
    """Make the report of a pass that left nothing to check."""
    row = PassReport(name=name, status="failed", findings=[finding])
    blame = Blame(pass_=name, rule=finding.rule)
    return Report(verdict="failed", summary=f"{name}: {finding.message}", blame=blame, passes=[row])


def _main(work: Work, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and would look like a crash
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that a command which hangs is ended too
    die_with_parent(GRACE_SECONDS)
    with Path(os.devnull).open("w") as nowhere:  # a subject's chatter would bury the progress
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    work(pipe.send)
