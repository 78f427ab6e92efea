"""Claiming jobs and seeing each attempt through to one of its ends."""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sqlalchemy.exc import OperationalError

from tilegate.report import Report
from tilegate.report.fuzzing import TALLY_FILE, Tally
from tilegate.store.blobs.ownership import BlobDamaged, BlobLost
from tilegate.store.jobs.request import JobRequest
from tilegate.store.jobs.state_machine import ORDER, Lease, LeaseLost
from tilegate.store.logs import about_job
from tilegate.store.store import Store
from tilegate.util.children import NoAnswer
from tilegate.util.disks import require_room
from tilegate.util.identity import compiler_identity

from . import compiler
from .cache import PipedStorage, lending
from .heartbeat import Heartbeat
from .progress import StoredProgress, blames_a_cap, naming_the_cap
from .sandbox import Abandoned, Sandbox
from .workspace import keep_artifacts, lay_out, without_paths

BUDGET_SHARE = 0.8  # of the time limit, that a reduction may have: it needs the rest to write its result
STORAGE_POLL_SECONDS = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runner:
    """What a worker's slots share to run jobs."""

    store: Store
    sandbox: Sandbox
    check: compiler.Check = compiler.check
    scratch: Path | None = None  # where workspaces are made; by default, the system's temporary folder
    cache_bytes: int = 0  # that each project's cache may hold
    identity: str = field(default_factory=compiler_identity)  # taken now: the files may be upgraded under a worker
    draining: threading.Event = field(default_factory=threading.Event)  # take no more jobs
    stopping: threading.Event = field(default_factory=threading.Event)  # and hand back those that are running
    in_hand: set[Lease] = field(default_factory=set)

    @property
    def name(self) -> str:
        return f"{socket.gethostname()}:{os.getpid()}"

    def run_queued(self) -> None:
        """Run jobs until none is left, so that one message is enough for any number of them."""
        claim, first = partial(self.store.jobs.claim, self.name, self.identity), True
        try:
            while not (self.draining.is_set() or self.stopping.is_set()) and (claimed := claim()):
                if first and self.store.jobs.count_queued():
                    self.store.broker.wake_soon()  # the same message may stand for more jobs than this one
                first = False
                lease, job = claimed
                with about_job(lease.job_id):
                    self._attempt(lease, job.request)
        except OperationalError as problem:  # nothing can be written; the lease runs out, and the job is taken again
            log.error("the database failed: %s", problem.orig)

    def _attempt(self, lease: Lease, request: str) -> None:
        log.info("attempt %d started", lease.attempt)
        self.in_hand.add(lease)
        try:
            with Heartbeat(self.store.jobs, lease) as heartbeat:
                outcome = self._settle(lease, request, heartbeat)
        except LeaseLost:
            outcome = "dropped, as the job is no longer this worker's"
        finally:
            self.in_hand.remove(lease)
        log.info("attempt %d %s", lease.attempt, outcome)

    def _settle(self, lease: Lease, request: str, heartbeat: Heartbeat) -> str:
        jobs = self.store.jobs
        try:
            return self._answer(lease, JobRequest.model_validate_json(request), heartbeat)
        except Abandoned:
            heartbeat.with_retries(jobs.release, lease)
            return "released"
        except (LeaseLost, OperationalError):
            raise
        except BlobDamaged as problem:
            heartbeat.with_retries(jobs.finish, lease, Report(verdict="error", summary=f"{problem.strerror}."))
            return f"ended: {problem.strerror}"
        except Exception as problem:
            if isinstance(problem, OSError) and (fault := self._storage_fault()):
                heartbeat.with_retries(jobs.release, lease)
                log.error("taking no job until there is storage again: %s", fault)
                self._await_storage()
                return "released, since storage had failed"
            if not isinstance(problem, NoAnswer | BlobLost):
                log.exception("the worker broke")
            if isinstance(problem, OSError):  # storage that is restarting would use up every attempt at once
                self.stopping.wait(jobs.lease_seconds / 2)
            heartbeat.with_retries(jobs.lose, lease, _reason(problem))
            return f"lost: {_reason(problem)}"

    def _storage_fault(self) -> OSError | None:
        """Find what would stop any job, and so is no fault of the one in hand."""
        try:
            self.store.blobs.ping()
            require_room(self.scratch)
        except OSError as fault:
            return fault
        return None

    def _await_storage(self) -> None:
        while not self.draining.is_set() and self._storage_fault() and not self.stopping.wait(STORAGE_POLL_SECONDS):
            pass

    def _answer(self, lease: Lease, request: JobRequest, heartbeat: Heartbeat) -> str:
        jobs, options, with_retries = self.store.jobs, request.options, heartbeat.with_retries
        fingerprint = request.fingerprint(self.identity)
        if fingerprint and not options.fresh and with_retries(jobs.reuse, lease, fingerprint):
            return "ended with the report of an equal job"
        with tempfile.TemporaryDirectory(prefix="tilegate-job-", dir=self.scratch) as folder:
            workspace = Path(folder).resolve()
            submission = self._within_caps(lay_out(request, self.store.ownership, workspace))
            progress = StoredProgress(heartbeat, workspace)
            try:
                with self._cache_for(request) as cache:
                    work = partial(self.check, replace(submission, cache=cache))
                    report = self.sandbox.run(work, progress, self._abandoned(heartbeat))
            except NoAnswer as cause:
                if (blame := progress.blame(cause)) is None:
                    progress.store()
                    raise
                with_retries(jobs.overrun, lease, naming_the_cap(blame, self.sandbox.caps))
                return f"overran: {cause}"
            report = naming_the_cap(without_paths(report, workspace), self.sandbox.caps)
            artifacts = with_retries(keep_artifacts, submission.out, self.store.ownership, options.project)
            if request.share and TALLY_FILE in artifacts:
                found = without_paths(Tally.model_validate_json((submission.out / TALLY_FILE).read_bytes()), workspace)
                with_retries(self.store.campaigns.finish_share, lease, report, artifacts, found)
                return f"ended: {report.summary}"
            if blames_a_cap(report) and request.kind != "reduce":
                with_retries(jobs.overrun, lease, report, artifacts)
                return f"overran: {report.summary}"
            if ORDER in artifacts and options.devices:
                with_retries(jobs.park, lease, report, artifacts, options.devices, options.device_seconds)
                return "parked, to wait for devices"
            # A worker with more memory would answer otherwise, so such a report is not for reuse.
            with_retries(jobs.finish, lease, report, artifacts, None if report.out_of_memory else fingerprint)
            return f"ended: {report.verdict}"

    def _cache_for(self, request: JobRequest) -> AbstractContextManager[PipedStorage | None]:
        if request.options.fresh or not self.cache_bytes:
            return nullcontext()
        return lending(self.store.cache, request.options.project)

    def _abandoned(self, heartbeat: Heartbeat) -> Callable[[], bool]:
        return lambda: self.stopping.is_set() or heartbeat.lapsed

    def _within_caps(self, submission: compiler.Submission) -> compiler.Submission:
        most = BUDGET_SHARE * self.sandbox.caps.seconds
        return replace(submission, seconds=submission.seconds and min(submission.seconds, most))


def _reason(problem: Exception) -> str:
    """Say why an attempt was lost, in words that a user may see: without the server's paths."""
    if isinstance(problem, NoAnswer):
        return str(problem)
    cause = problem.strerror if isinstance(problem, OSError) and problem.strerror else type(problem).__name__
    return f"its worker could not run it ({cause})"
