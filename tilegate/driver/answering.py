"""Turns a request into a result, whatever goes wrong on the way."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from tilegate.checks.numerics.input_sets import InputSets
from tilegate.driver.caching import CacheLike, close_cache, open_cache, thread_pools
from tilegate.driver.checking import carry_out
from tilegate.driver.record import Record, record_of, require_room_in_ddr
from tilegate.driver.reporting import Ending, report_of
from tilegate.driver.request import Request
from tilegate.driver.result import Result
from tilegate.driver.session import Session
from tilegate.errors import Rejected
from tilegate.pipeline import Instrument
from tilegate.plugins.guards import PluginBroke
from tilegate.report import Progress, Report
from tilegate.report.devices import with_devices
from tilegate.report.model import DeviceReport

if TYPE_CHECKING:
    from tilegate.devices import Driver

log = logging.getLogger(__name__)


def answer(
    make_request: Callable[[], Request],
    instruments: Sequence[Instrument],
    progress: Progress | None,
    kept_in: CacheLike | None = None,
    cores: int = 1,
) -> Result:
    try:
        request = make_request()
        drivers = [request.config.registry.device(each) for each in dict.fromkeys(request.devices)]
        input_sets = InputSets(request.inputs, request.expected, request.config.options, request.probes)
        is_watched = bool(instruments or request.config.registry.instruments())  # their hooks must fire here alone
        cache = open_cache(kept_in, request.config.target, has_two_cores=cores > 1 and not is_watched)
        session = Session(request.config, input_sets, instruments, progress, cache=cache)
        # Tiles are small: more threads would only wait for each other, and could change the order of sums.
        with thread_pools().limit(limits=1), _collecting_seldom():
            record, ending = _carried_out(session, request)
        result = Result(report_of(session, record, ending), record)
        close_cache(cache, result.report)
    except Exception as problem:
        return Result(Report(**_ending(problem)._asdict()))
    return replace(result, report=with_devices(result.report, [_on_device(result, each) for each in drivers]))


def _carried_out(session: Session, request: Request) -> tuple[Record, Ending | None]:
    """Carry out a request, and return its record and why it ended early, if it did. It keeps the rows that it has."""
    try:
        carry_out(session, request)
    except Exception as problem:
        return record_of(session, request), _ending(problem)
    record = record_of(session, request)
    try:
        require_room_in_ddr(record)
    except Rejected as reason:
        return record, _ending(reason)
    return record, None


def _ending(problem: Exception) -> Ending:
    if isinstance(problem, Rejected):
        return Ending("rejected", str(problem))
    if isinstance(problem, PluginBroke):
        return Ending("error", str(problem))
    if isinstance(problem, MemoryError):
        summary = "The graph is too large to check in the memory that there is. Use smaller inputs, or allow it more."
        return Ending("rejected", summary, out_of_memory=True)
    log.debug("The check broke", exc_info=problem)
    cause = f"{type(problem).__name__}: {problem}"
    return Ending("error", f"tilegate itself broke, which says nothing of the graph: {cause}")


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Put off garbage collection, which would walk the IR's many small objects again and again for few cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 100_000) if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _on_device(result: Result, driver: "Driver") -> DeviceReport:
    """Run the program on a device. One that failed its checks could hang a board, so few drivers are given one."""
    from tilegate.devices import run_order

    verdict = result.report.verdict
    if verdict != "passed" and not (verdict == "failed" and driver.finds_faults):
        return DeviceReport(name=driver.name, status="not_run", message="There is no sound program to run.")
    try:
        return run_order(result.order(), driver, attempts=2)
    except Rejected as reason:
        return DeviceReport(name=driver.name, status="not_run", cause="unsupported", message=str(reason))
