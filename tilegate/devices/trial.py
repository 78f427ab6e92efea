"""Runs a work order on a device, and judges the answer. `check` and the lab's agent both come through here.

An answer counts against a device only if it comes twice, and from a device that then passes its health check.
"""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

from tilegate import targets
from tilegate.checks.numerics.comparison import Comparison, compare, describe, relative_bound
from tilegate.checks.numerics.dataflow import Evaluation
from tilegate.checks.numerics.differential import OutputNoise
from tilegate.checks.numerics.noise import is_all_noise
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.numerics.runner import StepRunner
from tilegate.devices.bench import open_bench
from tilegate.devices.driver import Answer, Bench, Broken, Driver, Faulted, Session, Unsupported
from tilegate.devices.known_answer import known_answer
from tilegate.devices.order import Order, Part, Sample
from tilegate.devices.replay import Replay, replay
from tilegate.report.model import DeviceReport, DeviceRun, KernelFault

log = logging.getLogger(__name__)

SHOWN_NODES = 3


class Flaky(Broken):
    """Two runs on the same inputs gave different answers."""


class Wrong(Exception):
    """A healthy device disagrees with the model."""


@dataclass(frozen=True)
class Difference:
    sample: Sample
    output: str
    comparison: Comparison

    def __str__(self) -> str:
        mismatch = self.comparison.mismatch(self.output, self.sample.index)
        return f"{self.output} of input set {self.sample.index} is unlike the model's: {describe(mismatch)}"


@dataclass
class Model:
    """What the model makes of one sample. Its noise is measured only if a device's answer is not the very same."""

    order: Order
    part: Part
    sample: Sample

    @cached_property
    def noise(self) -> OutputNoise:
        runner = StepRunner(self.part.module, self.order.target)
        return OutputNoise(Evaluation(runner, self.sample.inputs).run(), Tolerance())

    def differences(self, answer: Answer) -> list[Difference]:
        """Compare every output. One that is further off than its type alone allows is left to a replay."""
        outputs = self.sample.outputs
        return [Difference(self.sample, name, self._compare(name, answer.outputs.get(name))) for name in outputs]

    def is_within_noise(self, difference: Difference, answer: Answer) -> bool:
        name = difference.output
        return self.noise.compare(name, answer.outputs.get(name)).agrees

    def says_nothing(self, difference: Difference) -> bool:
        return is_all_noise(self.sample.outputs[difference.output], self.noise.bound(difference.output))

    def _compare(self, name: str, got: object) -> Comparison:
        want = self.sample.outputs[name]
        if self.order.fixed_tolerance:
            return compare(got, want, relative_bound(want, self.order.tolerances.get(name, 0.0)))
        found = compare(got, want, ceiling(want))
        return self.noise.compare(name, got).reversed() if found.agrees and found.error else found


def run_order(order: Order, driver: Driver, attempts: int = 1) -> DeviceReport:
    """Run an order on a device, and judge its answers. This never raises.

    A device that hangs or crashes is reset, and tried again until it has had its `attempts`.
    """
    with open_bench() as bench:
        for _ in range(attempts):
            report = _Trial(order, driver, bench).report()
            if report.cause in ("broken", "flaky"):
                _reset(driver, bench)
            if report.cause != "broken":
                break
        return report.model_copy(update={"log": bench.log})


def check_health(driver: Driver) -> DeviceReport:
    """Test a device on a known answer. One that gets it wrong is reset, ready for the next check."""
    order = known_answer(targets.load(driver.target))
    with open_bench() as bench:
        report = _Trial(order, driver, bench, investigate=False).report()
        if report.status != "passed":
            _reset(driver, bench)
        return report.model_copy(update={"log": bench.log})


def reset(driver: Driver) -> None:
    with open_bench() as bench:
        _reset(driver, bench)


def _reset(driver: Driver, bench: Bench) -> None:
    try:
        driver.reset(bench)
    except Exception as problem:
        bench.note(f"The reset failed: {problem}")


class _Trial:
    def __init__(self, order: Order, driver: Driver, bench: Bench, investigate: bool = True) -> None:
        self.order = order
        self.driver = driver
        self.bench = bench
        self.investigate = investigate
        self.found = DeviceReport(name=driver.name, status="not_run")
        self.errors: list[float] = []
        self.caveats: list[str] = []

    def report(self) -> DeviceReport:
        found = self.found
        try:
            found.identity, found.toolchain = self.driver.identify(self.bench)
            for part in self.order.parts:
                self._try(part)
            found.status, found.message = "passed", "; ".join(dict.fromkeys(self.caveats)) or None
        except Wrong as problem:
            found.status, found.message = "failed", _sentence(problem)
        except Unsupported as problem:
            found.cause, found.message = "unsupported", _sentence(problem)
        except Broken as problem:
            found.cause, found.message = "flaky" if isinstance(problem, Flaky) else "broken", _sentence(problem)
        except Exception as problem:  # a driver is other people's code
            log.debug("The driver broke", exc_info=True)
            found.cause, found.message = "broken", f"Its driver raised {type(problem).__name__}: {problem}"
        if self.errors and math.isfinite(worst := max(self.errors)):
            found.max_abs_error = worst
        return found

    def _try(self, part: Part) -> None:
        started = time.perf_counter()
        session = self.driver.load(self.order, part, self.bench.fresh())
        self.found.build_seconds = (self.found.build_seconds or 0) + time.perf_counter() - started
        try:
            answers = session.run([sample.inputs for sample in part.samples])
        except Faulted as fault:
            self._after_a_fault(session, part, fault)
        for sample, answer in zip(part.samples, answers, strict=True):
            self._record(sample, answer)
        for sample, answer in zip(part.samples, answers, strict=True):
            model = Model(self.order, part, sample)
            if differences := self._differences(model, answer):
                self._after_a_mismatch(session, model, answer, differences)

    def _record(self, sample: Sample, answer: Answer) -> None:
        self.found.runs.append(
            DeviceRun(input_set=sample.index, seconds=answer.seconds, estimated_cycles=sample.cycles)
        )
        if answer.fallback:
            self.found.fallback = list(answer.fallback)
            self.caveats.append(f"{len(answer.fallback)} nodes fell back to the CPU: {_some(answer.fallback)}")

    def _differences(self, model: Model, answer: Answer) -> list[Difference]:
        found = model.differences(answer)
        self.errors += (each.comparison.error for each in found)
        return [each for each in found if not each.comparison.agrees]

    def _after_a_mismatch(self, session: Session, model: Model, answer: Answer, differences: list[Difference]) -> None:
        first = differences[0]
        self.found.mismatch = first.comparison.mismatch(first.output, model.sample.index)
        if not self.investigate:
            raise Wrong(first)
        self._require_again(session, model, first, answer)
        found = self._replay(session, model)
        if found.fault:
            self._blame(f"{_accusation(found.fault)}. So {first}", found.fault)
        may_be_noise = not self.order.fixed_tolerance and all(math.isfinite(d.comparison.error) for d in differences)
        is_noise = may_be_noise and all(model.is_within_noise(each, answer) for each in differences)
        if not found.complete and (not is_noise or any(map(model.says_nothing, differences))):
            self._blame(f"Twice over, {first}. The replay could not tell which kernel is at fault")
        if not is_noise and not (may_be_noise and found.flips):
            self._blame(f"Twice over, {first}. Each kernel alone is right, so the fault lies between them")
        why = "a few roundings went the other way" if found.flips else "rounding differs"
        self.caveats.append(
            f"only {'kernel by kernel' if found.complete else 'loosely'}: {why}, and the model amplifies that"
        )

    def _after_a_fault(self, session: Session, part: Part, fault: Faulted) -> NoReturn:
        stopped = f"It stopped the program: {fault}"
        if self.driver.finds_faults or not self.investigate:  # a race need not show twice to be real
            raise Wrong(stopped)
        with suppress(Faulted):
            session.run([sample.inputs for sample in part.samples])
            raise Flaky(f"It is flaky. {stopped}, but not on a second run")
        faults = (self._replay(session, Model(self.order, part, sample)).fault for sample in part.samples)
        kernel = next(filter(None, faults), None)
        self._blame(f"{_accusation(kernel)}. {stopped}" if kernel else stopped, kernel)

    def _require_again(self, session: Session, model: Model, first: Difference, answer: Answer) -> None:
        self.bench.note("The outputs differ from the model's. Running again, to tell flaky from wrong.")
        with suppress(Faulted):
            [again] = session.run([first.sample.inputs])
            if _are_alike(again, answer) and self._differences(model, again):
                return
        raise Flaky(f"It is flaky. On one run {first}, and a second run gave another answer")

    def _blame(self, message: str, kernel: KernelFault | None = None) -> NoReturn:
        """Raise `Wrong` if the device is healthy, and `Broken` if not.

        The health check comes last, since its program takes the place of the job's on the device.
        """
        self.bench.note("Checking the device on a known answer, to tell wrong from broken.")
        health = _Trial(known_answer(self.order.target), self.driver, self.bench, investigate=False).report()
        if health.status != "passed":
            raise Broken(f"It disagrees with the model, and then fails its health check. {health.message}")
        self.found.kernel = kernel
        raise Wrong(message)

    def _replay(self, session: Session, model: Model) -> Replay:
        self.bench.note(f"Replaying input set {model.sample.index} kernel by kernel, on the model's own values.")
        try:
            return replay(session, model.noise.flow, model.sample)
        except (Unsupported, Faulted) as problem:
            self.bench.note(f"There is no replay: {problem}")
            return Replay(complete=False)


def _are_alike(one: Answer, other: Answer) -> bool:
    return all(compare(one.outputs.get(name), x, ceiling(x)).agrees for name, x in other.outputs.items())


def _accusation(kernel: KernelFault) -> str:
    origin = f", from {_some(kernel.origin)}" if kernel.origin else ""
    return f"The first kernel that differs is {kernel.function} ({kernel.op}){origin}: {describe(kernel.mismatch)}"


def _some(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:SHOWN_NODES]) + (f" and {len(nodes) - SHOWN_NODES} more" if nodes[SHOWN_NODES:] else "")


def _sentence(problem: Exception) -> str:
    return str(problem).rstrip(".") + "."
