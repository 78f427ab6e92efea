"""Runs a work order on a device, and judges the answer. `check` and the lab's agent both come through here.

An answer counts against a device only if it comes twice, and from a device that then passes its health check.
"""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from tilegate import targets
from tilegate.checks.numerics.comparison import compare, identical
from tilegate.checks.numerics.policy import ceiling
from tilegate.devices.bench import open_bench
from tilegate.devices.driver import Answer, Bench, Broken, Driver, Faulted, GraphSession, Refused, Session, Unsupported
from tilegate.devices.known_answer import known_answer
from tilegate.devices.layers import Layers, follow, tensors_to_show
from tilegate.devices.model import Declared, Difference, Model
from tilegate.devices.order import Order, Part, Sample
from tilegate.devices.replay import Replay, replay
from tilegate.devices.wording import left_to_the_cpu, refusing, sentence, some, wrong_kernel, wrong_layer
from tilegate.devices.work import Work, work_of
from tilegate.frontends import read_graph
from tilegate.frontends.source import Imported
from tilegate.report.model import DeviceReport, DeviceRun, KernelFault, Refusal, percent
from tilegate.runtimes.host import run_on_host

log = logging.getLogger(__name__)


class Flaky(Broken):
    """Two runs on the same inputs gave different answers."""


class Wrong(Exception):
    """A healthy device disagrees with the model."""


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
        self.declared = Declared.of(driver.precision)
        self.found = DeviceReport(name=driver.name, status="not_run", precision=list(driver.precision))
        self.errors: list[float] = []
        self.works: list[Work] = []
        self.caveats: list[str] = []

    def report(self) -> DeviceReport:
        found = self.found
        try:
            found.identity, found.toolchain = self.driver.identify(self.bench)
            for part in self.order.parts:
                self._try(part)
            self._require_its_share()
            found.status, found.message = "passed", "; ".join(dict.fromkeys(self.caveats)) or None
        except Wrong as problem:
            found.status, found.message = "failed", sentence(problem)
        except Unsupported as problem:
            found.cause, found.message = "unsupported", sentence(problem)
        except Broken as problem:
            found.cause, found.message = "flaky" if isinstance(problem, Flaky) else "broken", sentence(problem)
        except Exception as problem:  # a driver is other people's code
            log.debug("The driver broke", exc_info=True)
            found.cause, found.message = "broken", f"Its driver raised {type(problem).__name__}: {problem}"
        if self.errors and math.isfinite(worst := max(self.errors)):
            found.max_abs_error = worst
        return found

    def _try(self, part: Part) -> None:
        try:
            session = self._load(part)
            answers = session.run([sample.inputs for sample in part.samples])
        except Refused as refusal:
            self._after_a_refusal(part, refusal)
        except Faulted as fault:
            self._after_a_fault(session, part, fault)
        for sample, answer in zip(part.samples, answers, strict=True):
            self._record(sample, answer)
        is_graph = isinstance(session, GraphSession) or any(map(_may_leave_work, answers))
        imported = _imported(self.order, part) if is_graph else None
        for sample, answer in zip(part.samples, answers, strict=True):
            model = Model(self.order, imported.module if imported else part.module, sample, self.declared)
            if _may_leave_work(answer):
                self._count_work(model, answer)
            differences = self._differences(model, answer)
            if differences:
                self.found.mismatch = differences[0].comparison.mismatch(differences[0].output, sample.index)
                if not self.investigate:
                    raise Wrong(differences[0])
            if isinstance(session, GraphSession) and imported:
                # At a coarse precision, the outputs' noise would hide a wrong weight that its own layer shows.
                if differences or (self.declared and self.investigate):
                    self._judge_by_layers(session, imported, model, answer, differences)
            elif differences:
                self._after_a_mismatch(session, model, answer, differences)

    def _load(self, part: Part) -> Session:
        started = time.perf_counter()
        session = self.driver.load(self.order, part, self.bench.fresh())
        self.found.build_seconds = (self.found.build_seconds or 0) + time.perf_counter() - started
        return session

    def _record(self, sample: Sample, answer: Answer) -> None:
        self.found.runs.append(
            DeviceRun(input_set=sample.index, seconds=answer.seconds, estimated_cycles=sample.cycles)
        )
        self.found.fallback = list(dict.fromkeys([*self.found.fallback, *answer.fallback]))

    def _count_work(self, model: Model, answer: Answer) -> None:
        work = work_of(model.flow, answer)
        self.works.append(work)
        self.found.mac_share = min((each.share for each in self.works if each.in_macs), default=None)
        if answer.taken is not None and not answer.taken:
            raise Unsupported("It took none of the graph: it all fell back to the CPU")

    def _require_its_share(self) -> None:
        """Raise `Unsupported` if the device agreed only by leaving the work to the CPU."""
        if not self.works:
            return
        least = min(self.works, key=lambda work: work.share)
        self.found.fallback = list(dict.fromkeys([*least.left, *self.found.fallback]))
        if least.share < self.driver.min_share:
            needed = percent(self.driver.min_share)
            raise Unsupported(f"It ran {least}, and must run {needed}. These fell back to the CPU: {some(least.left)}")
        if self.found.fallback:
            self.caveats.insert(0, left_to_the_cpu(self.found.fallback))
        self.caveats.insert(0, f"it ran {least}")

    def _differences(self, model: Model, answer: Answer) -> list[Difference]:
        found = model.differences(answer)
        self.errors += (each.comparison.error for each in found)
        return [each for each in found if not each.comparison.agrees]

    def _after_a_mismatch(self, session: Session, model: Model, answer: Answer, differences: list[Difference]) -> None:
        first = differences[0]
        self._require_again(session, model, first, answer)
        found = self._replay(session, model)
        if found.fault:
            self._blame(f"{wrong_kernel(found.fault)}. So {first}", found.fault)
        is_noise = self._is_noise(model, answer, differences)
        if not found.complete and (not is_noise or any(map(model.says_nothing, differences))):
            self._blame(f"Twice over, {first}. The replay could not tell which kernel is at fault")
        if not is_noise and not (self._may_be_noise(differences) and found.flips):
            self._blame(f"Twice over, {first}. Each kernel alone is right, so the fault lies between them")
        self._note_amplified("kernel by kernel" if found.complete else "loosely", found.flips)

    def _judge_by_layers(
        self, session: GraphSession, imported: Imported, model: Model, answer: Answer, differences: list[Difference]
    ) -> None:
        """Judge each layer, and then the outputs: right layers vouch for them only if they led to the very same."""
        shown = self._run_showing(session, imported, model)
        layers = follow(model, imported, shown) if shown else Layers()
        if shown and layers.fault:
            again = self._run_showing(session, imported, model)
            if again is None or not follow(model, imported, again).fault:
                tensor = layers.fault.mismatch.tensor
                raise Flaky(f"It is flaky. On one run {tensor} was wrong, and a second run gave another answer")
            consequence = f". So {differences[0]}" if differences else ""
            self._blame(wrong_layer(layers.fault, shown) + consequence, layers.fault)
        if shown and not self._does_as_much(model, shown):
            shown = None  # layers that the CPU got right say nothing of the device
        if layers.overflow:
            self.caveats.append(f"{some(layers.overflow.origin[:1])} goes past the range of {self.declared.floats}")
        if shown is None:
            self.caveats.append("only by its outputs: it cannot show its layers")
        if not differences:
            return
        first = differences[0]
        is_explained = shown is not None and not layers.overflow and _are_identical(shown, answer, model.outputs)
        if is_explained and not self.order.fixed_tolerance:
            self._note_amplified("layer by layer", layers.flips)
            return
        self._require_again(session, model, first, answer)
        if self._is_noise(model, answer, differences):
            if any(map(model.says_nothing, differences)):
                raise Unsupported(f"Rounding alone could make {first.output} anything, and no replay led to its value")
            self._note_amplified("loosely", layers.flips)
        elif shown and layers.overflow:
            cause = f"Its values go past the range of {self.declared.floats}"
            self._blame(f"{wrong_layer(layers.overflow, shown)}. {cause}. So {first}", layers.overflow)
        elif is_explained:
            self._blame(f"Twice over, {first}. Each layer alone is right, and their rounding adds up to that")
        elif shown:
            self._blame(f"Twice over, {first}. Each layer alone is right, so the fault lies between them")
        else:
            self._blame(f"Twice over, {first}. The replay could not tell which layer is at fault")

    def _run_showing(self, session: GraphSession, imported: Imported, model: Model) -> Answer | None:
        """Run the graph with inner tensors as outputs: with as many as leave the device all its work, if any do."""
        self.bench.note(f"Replaying input set {model.sample.index} layer by layer, on the device's own values.")
        fullest = None
        for tensors in tensors_to_show(model, imported):
            try:
                shown = session.run_showing(model.sample.inputs, tensors)
            except (Unsupported, Faulted, Refused) as problem:
                self.bench.note(f"It cannot show {len(tensors):,} tensors: {problem}")
                continue
            if self._does_as_much(model, shown):
                return shown
            self.bench.note(f"To show {len(tensors):,} tensors, it leaves more to the CPU.")
            fullest = fullest or shown
        return fullest

    def _does_as_much(self, model: Model, shown: Answer) -> bool:
        return not self.works or work_of(model.flow, shown).share >= self.works[-1].share

    def _is_noise(self, model: Model, answer: Answer, differences: list[Difference]) -> bool:
        return self._may_be_noise(differences) and all(model.is_within_noise(each, answer) for each in differences)

    def _may_be_noise(self, differences: list[Difference]) -> bool:
        return not self.order.fixed_tolerance and all(math.isfinite(each.comparison.error) for each in differences)

    def _note_amplified(self, how: str, flips: int) -> None:
        why = "a few roundings went the other way" if flips else "rounding differs"
        self.caveats.append(f"only {how}: {why}, and the model amplifies that")

    def _after_a_refusal(self, part: Part, refusal: Refused) -> NoReturn:
        if not self.investigate:
            raise Wrong(refusing(refusal))
        self.bench.note("Its compiler gave up. Compiling again, for one input set at a time.")
        for sample in part.samples:
            try:
                self._load(part).run([sample.inputs])
            except Refused as again:
                found = Refusal(reason=str(again), crashed=again.crashed, input_set=sample.index)
                self._blame(refusing(again), refusal=found)
        raise Flaky(f"It is flaky. {sentence(refusing(refusal))} A second try went through")

    def _after_a_fault(self, session: Session, part: Part, fault: Faulted) -> NoReturn:
        stopped = f"It stopped the program: {fault}"
        if self.driver.finds_faults or not self.investigate:  # a race need not show twice to be real
            raise Wrong(stopped)
        with suppress(Faulted):
            session.run([sample.inputs for sample in part.samples])
            raise Flaky(f"It is flaky. {stopped}, but not on a second run")
        models = (Model(self.order, part.module, sample, self.declared) for sample in part.samples)
        faults = (self._replay(session, model).fault for model in models)
        kernel = next(filter(None, faults), None)
        self._blame(f"{wrong_kernel(kernel)}. {stopped}" if kernel else stopped, kernel)

    def _require_again(self, session: Session, model: Model, first: Difference, answer: Answer) -> None:
        self.bench.note("The outputs differ from the model's. Running again, to tell flaky from wrong.")
        with suppress(Faulted, Refused):
            [again] = session.run([first.sample.inputs])
            if _are_alike(again, answer) and self._differences(model, again):
                return
        raise Flaky(f"It is flaky. On one run {first}, and a second run gave another answer")

    def _blame(self, message: str, kernel: KernelFault | None = None, refusal: Refusal | None = None) -> NoReturn:
        """Raise `Wrong` if the device is healthy, and `Broken` if not.

        The health check comes last, since its program takes the place of the job's on the device.
        """
        self.bench.note("Checking the device on a known answer, to tell wrong from broken.")
        health = _Trial(known_answer(self.order.target), self.driver, self.bench, investigate=False).report()
        if health.status != "passed":
            what = "refuses the graph" if refusal else "disagrees with the model"
            raise Broken(f"It {what}, and then fails its health check. {health.message}")
        self.found.kernel, self.found.refusal = kernel, refusal
        raise Wrong(message)

    def _replay(self, session: Session, model: Model) -> Replay:
        self.bench.note(f"Replaying input set {model.sample.index} kernel by kernel, on the model's own values.")
        try:
            return replay(session, model.flow, model.sample, model.precision)
        except (Unsupported, Faulted) as problem:
            self.bench.note(f"There is no replay: {problem}")
            return Replay(complete=False)


def _may_leave_work(answer: Answer) -> bool:
    return answer.taken is not None or bool(answer.fallback)


def _imported(order: Order, part: Part) -> Imported:
    """Return the graph as it was imported. An order from an older release has only its file."""
    if part.imported is not None:
        return part.imported
    if order.graph is None:
        raise Unsupported("Its work can be judged only on an ONNX model that draws no random numbers")
    return read_graph(order.graph, run_on_host).to_module([sample.inputs for sample in part.samples])


def _are_identical(one: Answer, other: Answer, outputs: Iterable[str]) -> bool:
    return all(name in other.outputs and identical(one.outputs.get(name), other.outputs[name]) for name in outputs)


def _are_alike(one: Answer, other: Answer) -> bool:
    return all(compare(one.outputs.get(name), x, ceiling(x)).agrees for name, x in other.outputs.items())
