"""Runs series of graphs on several cores, and files what they find."""

import multiprocessing
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from tilegate.errors import Rejected
from tilegate.frontends.onnx.support import all_nodes
from tilegate.fuzz import findings, series
from tilegate.fuzz.causes import cause_of, is_named_by_its_graph, muting
from tilegate.fuzz.isolation import GRACE_SECONDS, Loss, isolated, report_from
from tilegate.fuzz.journal import Journal, draft_in, publish
from tilegate.fuzz.plan import Plan
from tilegate.fuzz.series import Trial
from tilegate.report import Report
from tilegate.report.fuzzing import Failure, Tally
from tilegate.util.children import Launcher, NoAnswer

PRELOAD = (__name__, "onnxruntime", "onnx.reference", "scipy.special", "z3")
START_SECONDS = 300  # for a child to load plug-ins and models, or to draw a graph
SAVE_SECONDS = 1.0


class _Interrupted(Exception):
    pass


def fuzz(
    plan: Plan,
    folder: Path,
    *,
    seconds: float,
    numbers: range,
    jobs: int = 1,
    mutes: Mapping[str, str] = {},
    resume: bool = False,
    watch: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    """Check the graphs of these numbers until the time is up, and leave each distinct failure in `folder`.

    A graph or a reduction that is under way then is finished. Raises `Rejected` if the plan cannot be carried out.
    """
    journal = Journal.open(folder, plan.identity, resume)
    journal.next = max(journal.next, numbers.start)
    for name, failure in journal.tally.failures.items():
        failure.muted = muting(name, mutes)
    folder.mkdir(parents=True, exist_ok=True)
    run = _Run(plan, folder, journal, numbers.stop, time.monotonic() + seconds, mutes)
    began = time.monotonic() - journal.tally.seconds

    def save() -> None:
        with run.lock:
            journal.tally.seconds = time.monotonic() - began
            if journal.tally.graphs:
                journal.save(folder)
            watch(journal.tally)

    try:
        with ThreadPoolExecutor(jobs) as pool:
            try:
                lanes = {pool.submit(run.lane) for _ in range(jobs)}
                while lanes:
                    ended, lanes = wait(lanes, SAVE_SECONDS, FIRST_EXCEPTION)
                    for lane in ended:
                        lane.result()
                    save()
            finally:
                run.is_interrupted = True
    finally:
        save()
    return journal.tally


class _Run:
    def __init__(
        self, plan: Plan, folder: Path, journal: Journal, end: int, deadline: float, mutes: Mapping[str, str]
    ) -> None:
        self.plan, self.folder, self.journal, self.tally = plan, folder, journal, journal.tally
        self.end, self.deadline, self.mutes = end, deadline, mutes
        self.lock, self.is_interrupted = threading.Lock(), False
        self.unclaimed = sorted(journal.left)
        self.reducing: set[str] = set()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(list(PRELOAD))
        self.launcher = Launcher(context, GRACE_SECONDS)

    def lane(self) -> None:
        with suppress(_Interrupted):
            while self._has_time() and (stop := self._claim()):
                while self._has_time() and stop in self.journal.left:
                    self._run_series(stop)

    def _has_time(self) -> bool:
        """Tell whether to start on another graph. However short the budget, one is checked."""
        return time.monotonic() < self.deadline or not self.tally.graphs

    def _tick(self) -> None:
        if self.is_interrupted:
            raise _Interrupted

    def _claim(self) -> int | None:
        """Take a series, and return the number that it ends before."""
        with self.lock:
            if self.unclaimed:
                return self.unclaimed.pop(0)
            if (start := self.journal.next) >= self.end:
                return None
            self.journal.next = stop = min(start - start % series.LENGTH + series.LENGTH, self.end)
            self.journal.left[stop] = start
            return stop

    def _run_series(self, stop: int) -> None:
        """Run what is left of a series, until it ends or its process is lost."""
        numbers = range(self.journal.left[stop], stop)
        with isolated(self.launcher, partial(series.check_series, self.plan, numbers), self._tick) as receive:
            try:
                _unless_refused(receive(START_SECONDS))
            except NoAnswer as cause:
                raise Rejected(f"What is to be fuzzed could not be loaded: {cause}.") from None
            for _ in numbers:
                try:
                    trial = _unless_refused(receive(START_SECONDS))
                except NoAnswer as cause:  # ONNX Runtime, on which graphs are drawn, can crash too
                    self._count(stop, None, Report(verdict="rejected", summary=f"No graph was drawn: {cause}."))
                    return
                assert isinstance(trial, Trial)
                report = report_from(receive, self.plan.hang_seconds)
                self._count(stop, trial, report)
                if not self._has_time() or isinstance(report, Loss):
                    return

    def _count(self, stop: int, trial: Trial | None, report: Report) -> None:
        is_unsupported = report.verdict == "error" and any(each.cause == "unsupported" for each in report.devices)
        verdict = "rejected" if is_unsupported else report.verdict
        nodes = [node for node, _ in all_nodes(trial.graph.model)] if trial else []
        with self.lock:
            self.tally.verdicts[verdict] += 1
            self.tally.refusal = report.summary if verdict == "rejected" else self.tally.refusal
            self.tally.ops.update({node.op_type for node in nodes})
            self.tally.attributes.update({f"{node.op_type}.{each.name}" for node in nodes for each in node.attribute})
            self.tally.changed.update({row.name for row in report.passes if row.changed})
            self.journal.left[stop] += 1
            if self.journal.left[stop] == stop:
                del self.journal.left[stop]
            name = self._file(trial, report) if trial and verdict in ("failed", "error") else None
        if trial and name:
            self._reduce(name, trial, report)
            self.reducing.remove(name)

    def _file(self, trial: Trial, report: Report) -> str | None:
        """Count a failure under its cause. If that is new and not muted, write it as it is, and return its name."""
        name = cause_of(report, trial.graph.model)
        if known := self.tally.failures.get(self.journal.aliases.get(name, name)):
            known.graphs += 1
            return None
        self.tally.failures[name] = failure = findings.failure_of(trial.graph.model, trial.subject, report)
        failure.muted = muting(name, self.mutes)
        if failure.muted is not None:
            return None
        with draft_in(self.folder) as draft:
            findings.write_case(draft, trial.graph.model, trial.graph.inputs, report)
            publish(draft, self.folder / name)
        self.reducing.add(name)
        return name

    def _reduce(self, name: str, trial: Trial, report: Report) -> None:
        """Put a smaller graph in a failure's folder. If the reduction is lost, the first graph stays."""
        with draft_in(self.folder) as draft, suppress(NoAnswer):
            work = partial(findings.write_reduced, self.plan, trial, report, draft)
            with isolated(self.launcher, work, self._tick) as receive:
                reduced = receive(self.plan.reduce_seconds + 3 * self.plan.hang_seconds)
            cause, small = cast(tuple[str, Failure], reduced)
            with self.lock:
                if cause == name or not self._merge(name, cause):
                    small.graphs, self.tally.failures[name] = self.tally.failures[name].graphs, small
                    publish(draft, self.folder / name)
                    if is_named_by_its_graph(report) and cause not in self.tally.failures:
                        self._rename(name, cause)

    def _rename(self, name: str, cause: str) -> None:
        """File a failure under its small graph's name, which other graphs come down to, and a mute file can give."""
        self.tally.failures[cause] = failure = self.tally.failures.pop(name)
        self.journal.aliases[name] = cause
        self.journal.aliases.pop(cause, None)
        failure.muted = muting(cause, self.mutes)
        if failure.muted is None:
            publish(self.folder / name, self.folder / cause)
        else:
            shutil.rmtree(self.folder / name)

    def _merge(self, name: str, cause: str) -> bool:
        """Count a failure under the cause that its small graph shows, if that one is known. Tell whether it was."""
        cause = self.journal.aliases.get(cause, cause)
        if cause == name or cause in self.reducing or cause not in self.tally.failures:
            return False
        self.tally.failures[cause].graphs += self.tally.failures.pop(name).graphs
        self.journal.aliases = {alias: cause if to == name else to for alias, to in self.journal.aliases.items()}
        self.journal.aliases[name] = cause
        shutil.rmtree(self.folder / name)
        return True


def _unless_refused(message: object) -> object:
    if isinstance(message, Rejected):
        raise message
    return message
