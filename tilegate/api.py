"""The Python interface: `tilegate.check`, `trace` and `compile_graph`."""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from tilegate.adapters.folders import list_snapshots, require_applicable
from tilegate.driver.examination import Examination
from tilegate.driver.registry import PipelineLike, PluginLike
from tilegate.driver.reporting import report_of
from tilegate.driver.reproducers.archive import is_reproducer
from tilegate.driver.reproducers.replaying import replay
from tilegate.driver.result import Result
from tilegate.driver.setup import Setup, TargetLike
from tilegate.driver.unchecked import compile_unchecked
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.pipeline import Instrument, Pass
from tilegate.plugins.guards import PluginBroke
from tilegate.report import Progress, Report, Verdict
from tilegate.report.devices import with_devices
from tilegate.report.model import DeviceReport

if TYPE_CHECKING:
    from tilegate.devices import Driver

__all__ = ["Result", "check", "compile_graph", "trace"]

log = logging.getLogger(__name__)

InputSets = Sequence[Mapping[str, Any] | str | PathLike[str]]
PYPTO_TARGET = "ascend-910b"

# An examination that has yet to begin, what begins it, and the devices to go on to.
Plan = tuple[Examination, Callable[[], None], Iterable[Any]]


def check(
    graph: Any,
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    target: TargetLike | None = None,
    devices: "Sequence[str | PathLike[str] | Driver]" = (),
    plugins: Sequence[PluginLike] = (),
    pipeline: PipelineLike | None = None,
    passes: Pass | None = None,
    instruments: Sequence[Instrument] = (),
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Compile a graph, check every pass, and run the result on the simulated NPU.

    `graph` is a path, bytes, an `onnx.ModelProto`, a `tilegate.ir.Module`, or a reproducer's path. `options` are the
    fields of `tilegate.options.CheckOptions`. Each of `devices` is a name, a TOML file or a driver, and runs the
    program too. Whatever goes wrong, the answer is a report and not an exception.
    """

    def plan() -> Plan:
        setup = Setup.of(target or "default", options, listed(plugins), pipeline, passes)
        examination = Examination(setup, listed(inputs), listed(expected), instruments, progress)
        if is_reproducer(graph):
            work, named = replay(examination, Path(graph), not target, not (pipeline or passes), not devices)
            return examination, work, listed(devices) or named
        return examination, lambda: examination.check(graph), listed(devices)

    return _carried_out(plan)


def trace(
    folder: str | PathLike[str],
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    target: TargetLike | None = None,
    devices: "Sequence[str | PathLike[str] | Driver]" = (),
    plugins: Sequence[PluginLike] = (),
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Check the snapshots that another compiler wrote after each of its passes. The arguments are `check`'s."""

    def plan() -> Plan:
        listing = list_snapshots(Path(folder))
        usual = PYPTO_TARGET if listing.files[0].form == "pypto" else "default"
        setup = Setup.of(target or usual, options, listed(plugins))
        require_applicable(listing, setup.options, listed(devices))
        examination = Examination(setup, listed(inputs), listed(expected), progress=progress, notes=listing.notes)
        return examination, lambda: examination.trace(listing.files), listed(devices)

    return _carried_out(plan)


def compile_graph(
    graph: Any,
    *,
    until: str | None = None,
    inputs: InputSets | None = None,
    target: TargetLike | None = None,
    plugins: Sequence[PluginLike] = (),
    pipeline: PipelineLike | None = None,
    **options: Any,
) -> Module:
    """Run the pipeline unchecked, through the pass `until` or to its end. Raises `Rejected`."""
    setup = Setup.of(target or "default", options, listed(plugins), pipeline)
    return compile_unchecked(setup, graph, listed(inputs), until)[0]


def listed(given: Any) -> list[Any]:
    """Where a list is asked for, one item may be given bare."""
    is_many = isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes)
    return [] if given is None else list(given) if is_many else [given]


def _carried_out(plan: Callable[[], Plan]) -> Result:
    examination, drivers = None, []
    ending: tuple[Verdict, str] | None = None
    try:
        examination, work, devices = plan()
        drivers = [examination.setup.toolbox.device(each) for each in dict.fromkeys(devices)]
        # Tiles are small: more threads would only wait for each other, and could change the order of sums.
        with threadpool_limits(1), _collecting_seldom():
            work()
    except Rejected as reason:
        ending = "rejected", str(reason)
    except PluginBroke as problem:
        ending = "error", str(problem)
    except MemoryError:
        ending = "error", "There was not enough memory to read the graph."
    except Exception as problem:
        log.debug("The check broke", exc_info=True)
        ending = "error", f"tilegate itself broke, which says nothing of the graph: {type(problem).__name__}: {problem}"
    if examination is None:
        assert ending is not None
        return Result(Report(verdict=ending[0], summary=ending[1]))
    result = Result(report_of(examination, ending), examination)
    return replace(result, report=with_devices(result.report, [_on_device(result, each) for each in drivers]))


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """The IR is many small objects and few cycles, and Python would walk them all again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 100_000) if usual[0] else 0)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _on_device(result: Result, driver: "Driver") -> DeviceReport:
    """A program that failed its checks could hang a board, so only a driver that looks for faults is given one."""
    from tilegate.devices import run_order

    verdict = result.report.verdict
    if verdict != "passed" and not (verdict == "failed" and driver.finds_faults):
        return DeviceReport(name=driver.name, status="not_run", message="There is no sound program to run.")
    try:
        return run_order(result.order(), driver, attempts=2)
    except Rejected as reason:
        return DeviceReport(name=driver.name, status="not_run", cause="unsupported", message=str(reason))
