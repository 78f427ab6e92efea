"""Running one check in a child process, so that a graph can exhaust or crash nothing but that child."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import forkserver
from typing import Protocol

from tilegate.report import PassReport, Progress, Report
from tilegate.util.children import Launcher, NoAnswer, OutOfTime

from . import child
from .child import Caps, Message, Work

POLL_SECONDS = 0.1

# Read by the fork server as it starts. Jobs run side by side, so each gets one thread; it also makes forking safe.
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONSAFEPATH": "1",  # or it would import from whatever folder the worker was started in
}

log = logging.getLogger(__name__)


class OutOfMemory(NoAnswer):
    """The child ran past its memory limit."""


class Abandoned(Exception):
    """The caller no longer wanted the answer."""


class Listener(Progress, Protocol):
    """A `Progress` that is also told when time passes."""

    def tick(self) -> None:
        """Do what is due. It is called after each message, and at least every `POLL_SECONDS`."""


class Sandbox:
    """A runner of checks, each in a new child.

    Children are forked from a server that has imported `preload`, and holds no thread and no connection.
    """

    def __init__(self, caps: Caps, preload: Sequence[str] = ()) -> None:
        self.caps = caps
        if not child.CAPS_MEMORY:
            log.warning("--job-memory-mib is applied only on Linux: here one job can take all of the machine's memory")
        os.environ.update(ENVIRONMENT)
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([child.__name__, *preload])
        self._launcher = Launcher(context)

    def warm_up(self) -> None:
        """Start the fork server's imports now, instead of during the first job."""
        forkserver.ensure_running()

    def run(self, work: Work, progress: Listener, abandoned: Callable[[], bool]) -> Report:
        """Call `work`, which must pickle, in a new child. However this ends, the child is gone."""

        def tick() -> None:
            progress.tick()
            if abandoned():
                raise Abandoned

        try:
            with self._launcher.start(partial(child.main, work, self.caps)) as running:
                messages = running.messages(self.caps.seconds, tick, POLL_SECONDS)
                report = None
                while report is None:
                    report = self._relay(next(messages), progress)
                return report
        except OutOfTime as overrun:
            raise OutOfTime(f"the job {overrun}") from None

    def _relay(self, message: bytes, progress: Progress) -> Report | None:
        body = message[1:]
        match Message(message[:1]):
            case Message.STARTED:
                progress.started(body.decode())
            case Message.FINISHED:
                progress.finished(PassReport.model_validate_json(body))
            case Message.OUT_OF_MEMORY:
                raise OutOfMemory(f"the job ran past its memory limit of {self.caps.memory_bytes // 2**20:,} MiB")
            case Message.REPORT:
                return Report.model_validate_json(body)
        return None
