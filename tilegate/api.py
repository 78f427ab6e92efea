"""The Python interface: `tilegate.check`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from tilegate import targets
from tilegate.checks.checkers import RuleChecker
from tilegate.checks.ledger import Ledger
from tilegate.devices import Driver, Order, find_device, run_order
from tilegate.driver.job import Job, Resume, require_passes
from tilegate.driver.ordering import order_of
from tilegate.driver.program import Program
from tilegate.driver.reporting import report_of
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.ir import Module
from tilegate.options import CheckOptions
from tilegate.passes import STANDARD
from tilegate.pipeline import Context, Halt, Instrument, Pass
from tilegate.report import Progress, Report, Verdict
from tilegate.report.devices import with_devices
from tilegate.report.model import DeviceReport
from tilegate.targets import Target

log = logging.getLogger(__name__)

InputSets = Sequence[Mapping[str, Any] | str | PathLike[str]]
TargetLike = Target | str | PathLike[str]


@dataclass(frozen=True)
class Result:
    report: Report
    outputs: list[dict[str, Any]]  # for each input set, from the simulated NPU
    modules: dict[str, Module]  # of a failure: `Before<Pass>` and `After<Pass>`
    _programs: Sequence[Program] = field(default=(), repr=False)

    def timeline(self, input_set: int = 0) -> dict[str, Any]:
        """The cycle model's schedule for one run, as a Chrome trace."""
        from tilegate.simulator.timeline import chrome_trace

        for program in self._programs:
            if input_set in program.served and program.module.has("synchronized"):
                return chrome_trace(program.module, program.served[input_set].launches, program.context)
        raise Rejected(f"There is no timeline: no machine program ran on input set {input_set}.")

    def order(self) -> Order:
        """All that a device needs to run the final programs and be judged. Raises `Rejected` if none ran."""
        return order_of(self._programs, self.report)

    def save_order(self, path: str | PathLike[str]) -> None:
        """Write the work order as one file, which `tilegate.devices.open_order` reads."""
        self.order().save(path)


def check(
    graph: Any,
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    target: TargetLike = "default",
    devices: Sequence[str | PathLike[str] | Driver] = (),
    instruments: Sequence[Instrument] = (),
    passes: Pass = STANDARD,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Compile a graph, check every pass, and run the result on the simulated NPU.

    `graph` is a path, bytes, an `onnx.ModelProto` or a `tilegate.ir.Module`. `options` are the fields of
    `tilegate.options.CheckOptions`. Each of `devices` is a name, a TOML file or a driver, and runs the program too.
    Whatever goes wrong, the answer is a report and not an exception.
    """
    programs: list[Program] = []
    drivers: list[Driver] = []
    machine, seed = None, None
    ending: tuple[Verdict, str] | None = None
    try:
        settings, machine = _settings(options), targets.load(target)
        seed = settings.seed
        drivers = [each if isinstance(each, Driver) else find_device(each) for each in _distinct(devices)]
        job = Job(read_graph(graph), _listed(inputs), _listed(expected), machine, settings)
        # Tiles are small: more threads would only wait for each other, and could change the order of sums.
        with threadpool_limits(1):
            while not programs or (programs[-1].ledger.blame is None and programs[-1].served and job.waiting):
                programs.append(Program(job, job.pipeline(passes)))
                programs[-1].check(instruments, progress)
    except Rejected as reason:
        ending = "rejected", str(reason)
    except MemoryError:
        ending = "error", "There was not enough memory to read the graph."
    except Exception as problem:
        log.debug("The check broke", exc_info=True)
        ending = "error", f"tilegate itself broke, which says nothing of the graph: {type(problem).__name__}: {problem}"
    served = sorted((index, each.outputs) for program in programs for index, each in program.served.items())
    modules = programs[-1].ledger.kept if programs else {}
    result = Result(report_of(programs, machine, seed, ending), [outputs for _, outputs in served], modules, programs)
    return replace(result, report=with_devices(result.report, [_on_device(result, each) for each in drivers]))


def _on_device(result: Result, driver: Driver) -> DeviceReport:
    """A program that failed its checks could hang a board, so only a driver that looks for faults is given one."""
    verdict = result.report.verdict
    if verdict != "passed" and not (verdict == "failed" and driver.finds_faults):
        return DeviceReport(name=driver.name, status="not_run", message="There is no sound program to run.")
    try:
        return run_order(result.order(), driver, attempts=2)
    except Rejected as reason:
        return DeviceReport(name=driver.name, status="not_run", cause="unsupported", message=str(reason))


def compile_graph(
    graph: Any,
    *,
    until: str | None = None,
    inputs: InputSets | None = None,
    target: TargetLike = "default",
    **options: Any,
) -> Module:
    """Run the pipeline unchecked, through the pass `until` or to its end. Raises `Rejected`."""
    settings, machine = _settings(options), targets.load(target)
    job = Job(read_graph(graph), _listed(inputs), [], machine, settings)
    pipeline, ledger = job.pipeline(), Ledger()
    require_passes(pipeline, [until] if until else [], settings.opt_level)
    names = [step.name for step in pipeline.leaves()]
    # Passes may assume a sound module, so a hand-written one is held to the rules until it is repaired.
    gate = RuleChecker(ledger, own_form=True, check_before=False, unchecked=names[names.index("normalize") + 1 :])
    hooks = [ledger, Resume(pipeline), _Until(names[names.index(until) + 1 :] if until else []), *[gate] * job.own_form]
    module = Context(machine, settings.opt_level, hooks).run(pipeline, Module({}))
    if ledger.cause is not None:
        raise Rejected(f"{ledger.row.name}: {ledger.cause.message}")
    return module


@dataclass
class _Until(Instrument):
    later: Sequence[str]

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        if step.name in self.later:
            raise Halt
        return True


def _settings(options: Mapping[str, Any]) -> CheckOptions:
    try:
        return CheckOptions.model_validate({key: value for key, value in options.items() if value is not None})
    except ValidationError as problem:
        error = problem.errors()[0]
        raise Rejected(f"The option {'.'.join(map(str, error['loc']))} is wrong: {error['msg']}.") from None


def _distinct(devices: Any) -> list[Any]:
    """One device may be given bare."""
    return [devices] if isinstance(devices, str | PathLike | Driver) else list(dict.fromkeys(devices or ()))


def _listed(sets: Any) -> list[object]:
    """One set may be given bare."""
    return [] if sets is None else [sets] if isinstance(sets, Mapping | str | PathLike) else list(sets)
