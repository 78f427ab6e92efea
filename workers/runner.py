"""Claiming jobs and seeing each attempt through to one of its ends: finish, lose or release."""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from tilegate.report import Report
from tilegate.store.jobs import Lease, LeaseLost
from tilegate.store.request import JobRequest
from tilegate.store.store import Store

from . import compiler
from .heartbeat import Heartbeat
from .recorder import Recorder
from .sandbox import Abandoned, NoAnswer, Sandbox
from .workspace import lay_out, without_paths

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runner:
    store: Store
    sandbox: Sandbox
    check: compiler.Check = compiler.check
    scratch: Path | None = None  # where workspaces are made; by default, the system's temporary folder
    stopping: threading.Event = field(default_factory=threading.Event)

    def run_queued(self) -> None:
        """Run jobs until none is left, so that one message is enough for any number of them."""
        name = f"{socket.gethostname()}:{os.getpid()}"
        try:
            while not self.stopping.is_set() and (claimed := self.store.jobs.claim(name)):
                lease, job = claimed
                self._attempt(lease, job.request)
        except SQLAlchemyError as problem:  # nothing can be written; the lease runs out, and the job is taken again
            log.error("the database failed: %s", problem)

    def _attempt(self, lease: Lease, request: str) -> None:
        log.info("job %s: attempt %d started", lease.job_id, lease.attempt)
        try:
            with Heartbeat(self.store.jobs, lease) as heartbeat:
                outcome = self._settle(lease, request, lambda: self.stopping.is_set() or heartbeat.lapsed)
        except LeaseLost:
            outcome = "dropped, as the job is no longer this worker's"
        log.info("job %s: attempt %d %s", lease.job_id, lease.attempt, outcome)

    def _settle(self, lease: Lease, request: str, abandoned: Callable[[], bool]) -> str:
        jobs = self.store.jobs
        try:
            report = self._report(lease, request, abandoned)
        except Abandoned:
            jobs.release(lease)
            return "released"
        except (LeaseLost, SQLAlchemyError):
            raise
        except Exception as problem:
            if not isinstance(problem, NoAnswer):
                log.exception("job %s: the worker broke", lease.job_id)
            jobs.lose(lease, _reason(problem))
            return f"lost: {_reason(problem)}"
        jobs.finish(lease, report)
        return f"ended: {report.verdict}"

    def _report(self, lease: Lease, request: str, abandoned: Callable[[], bool]) -> Report:
        with tempfile.TemporaryDirectory(prefix="tilegate-job-", dir=self.scratch) as folder:
            workspace = Path(folder).resolve()
            submission = lay_out(JobRequest.model_validate_json(request), self.store.blobs, workspace)
            recorder = Recorder(self.store.jobs, lease, workspace)
            try:
                return without_paths(self.sandbox.run(partial(self.check, submission), recorder, abandoned), workspace)
            except NoAnswer as cause:
                if report := recorder.blame(cause):
                    return report
                raise


def _reason(problem: Exception) -> str:
    """Why an attempt was lost, in words that a user may see: without the server's paths."""
    if isinstance(problem, NoAnswer):
        return str(problem)
    cause = problem.strerror if isinstance(problem, OSError) and problem.strerror else type(problem).__name__
    return f"its worker could not run it ({cause})"
