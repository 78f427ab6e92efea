"""Running one check in a child process, so that a graph can exhaust or crash nothing but that child."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Protocol

from tilegate.report import PassReport, Progress, Report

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


class NoAnswer(Exception):
    """The child ended without a report. The message says how."""


class OutOfTime(NoAnswer):
    pass


class OutOfMemory(NoAnswer):
    pass


class Abandoned(Exception):
    """The caller no longer wanted the answer."""


class Listener(Progress, Protocol):
    def tick(self) -> None:
        """Called after each message, and at least every `POLL_SECONDS`."""


class Sandbox:
    """Children are forked from a server that has imported `preload`, and holds no thread and no connection."""

    def __init__(self, caps: Caps, preload: Sequence[str] = ()) -> None:
        self.caps = caps
        os.environ.update(ENVIRONMENT)
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([child.__name__, *preload])
        self._lock = threading.Lock()  # starting a process polls all the others, which races with reaping one

    def warm_up(self) -> None:
        """Start the fork server's imports now, instead of during the first job."""
        forkserver.ensure_running()

    def run(self, work: Work, progress: Listener, abandoned: Callable[[], bool]) -> Report:
        """Call `work`, which must pickle, in a new child. However this ends, the child is gone."""
        with self._child(work) as (process, pipe):
            deadline = time.monotonic() + self.caps.seconds
            while not abandoned():
                if pipe.poll(POLL_SECONDS) and (report := self._relay(self._receive(process, pipe), progress)):
                    return report
                progress.tick()
                if time.monotonic() > deadline and not pipe.poll():
                    raise OutOfTime(f"the job ran past its time limit of {self.caps.seconds:g} s")
            raise Abandoned

    @contextmanager
    def _child(self, work: Work) -> Iterator[tuple[BaseProcess, Connection]]:
        pipe, childs_end = self._context.Pipe(duplex=False)
        process = self._context.Process(target=child.main, args=(work, self.caps, childs_end))
        with pipe:
            with childs_end, self._lock:
                process.start()
            try:
                yield process, pipe
            finally:
                with self._lock:
                    process.kill()
                    process.join()
                    process.close()

    def _receive(self, process: BaseProcess, pipe: Connection) -> bytes:
        try:
            return pipe.recv_bytes()
        except (EOFError, OSError):
            with self._lock:
                process.join(1)
                raise NoAnswer(f"its process {_death(process.exitcode)}") from None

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


def _death(exit_code: int | None) -> str:
    if exit_code is None:
        return "stopped reporting"
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"
