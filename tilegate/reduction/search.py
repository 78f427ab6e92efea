"""The search: try smaller graphs, and keep each that fails as the first did."""

import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from tilegate.api import InputSets, check, listed
from tilegate.driver.record import Record
from tilegate.driver.reproducers.reduced import ENDINGS, ONE_INPUT_SET, name_beside
from tilegate.driver.result import Result
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.frontends.inputs.writing import write_npz
from tilegate.frontends.reading import onnx_file
from tilegate.frontends.tflite.source import TfliteSource
from tilegate.pipeline import Context, Pass
from tilegate.plugins.pipelines import IMPORT
from tilegate.reduction.native import ModuleTestCase
from tilegate.reduction.onnx import OnnxTestCase
from tilegate.reduction.shrinking import Shrinker
from tilegate.reduction.test_case import TestCase
from tilegate.reduction.tflite import TfliteTestCase
from tilegate.report import Report
from tilegate.runtimes.host import run_on_host

DEFAULT_SECONDS = 120.0
_PARTICULARS = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"|\d+")


@dataclass
class Reduction:
    """How far a reduction has come."""

    report: Report  # the best graph's
    nodes_before: int
    nodes: int
    trials: int = 0
    finished: bool = False  # nothing smaller fails, as opposed to the time having run out
    passes: list[str] | None = None  # the fewest that the failure needs, once that is known
    files: dict[str, Path] = field(default_factory=dict)  # `graph`, and `inputs`, `expected` and `pipeline` if needed
    options: dict[str, Any] = field(default_factory=dict, repr=False)  # with which `check` fails on those files

    @property
    def summary(self) -> str:
        ending = "" if self.finished else ", when the time ran out"
        passes = f" It needs only: {', '.join([IMPORT, *self.passes])}." if self.passes is not None else ""
        if "inputs" in self.files and self.options.get("tune_for_inputs") is False:
            passes += " Check it with --no-tune-for-inputs."
        return f"Reduced from {self.nodes_before:,} nodes to {self.nodes:,} in {self.trials:,} trials{ending}.{passes}"

    def check_again(self) -> Result:
        """Check the small graph from its files, as a reproducer needs. Raises `Rejected` unless it fails as before."""
        inputs, expected = ([self.files[kind]] if kind in self.files else None for kind in ("inputs", "expected"))
        result = check(self.files["graph"], inputs, expected, **self.options)
        if _failure(result.report) != _failure(self.report):
            now = f"Its verdict is {result.report.verdict}: {result.report.summary}"
            raise Rejected(f"{self.summary} But read from its files, the graph does not fail the same way. {now}")
        return result


class _OutOfTime(Exception):
    pass


def reduce(
    graph: Any,
    output: str | PathLike[str],
    inputs: InputSets | None = None,
    expected: InputSets | None = None,
    *,
    seconds: float = DEFAULT_SECONDS,
    watch: Callable[[Reduction], None] | None = None,
    **options: Any,
) -> Reduction:
    """Shrink a graph that fails `tilegate.check` with these options. Raises `Rejected` if it does not fail.

    `output` holds the best graph so far at all times. `watch` is called after each trial.
    """
    deadline = time.monotonic() + seconds
    _require_spared([graph, *listed(inputs), *listed(expected), options.get("pipeline")], Path(output))
    first = check(graph, inputs, expected, **options)
    if first.record is None or first.report.verdict != "failed":
        raise Rejected(f"There is no failure to reduce: the verdict is {first.report.verdict}. {first.report.summary}")
    search = _Search(first.record, first.report, Path(output), options, deadline, watch)
    with suppress(_OutOfTime):
        search.run()
    return search.state


class _Search:
    def __init__(
        self,
        first: Record,
        report: Report,
        output: Path,
        options: dict[str, Any],
        deadline: float,
        watch: Callable[[Reduction], None] | None,
    ) -> None:
        self.output, self.deadline, self.watch = output, deadline, watch
        self.config = config = first.request.config
        # Files are read once, and the input set that shows the failure is among the first check's.
        settled = {"target": config.target, "plugins": config.registry.plugins, **ONE_INPUT_SET}
        passes = {"pipeline": None, "passes": config.passes}
        self.options: dict[str, Any] = options | config.options.model_dump() | settled | passes
        self.failure, self.had_dims = _failure(report), any(each.module.dims for each in first.programs)
        if report.blame and report.blame.device and not options.get("devices"):  # a reproducer named it
            self.options["devices"] = [report.blame.device]
        self.best = _test_case(first, report)
        # Evidence is written from the pipeline's file, which alone knows the commands in it.
        as_given = {} if options.get("passes") else {"pipeline": config.pipeline, "passes": None}
        self.state = Reduction(report, len(self.best.nodes), len(self.best.nodes), options=self.options | as_given)
        output.parent.mkdir(parents=True, exist_ok=True)
        self._save()

    def run(self) -> None:
        self._tune_as_it_needs()
        self._stop_after_the_culprit()
        self._try_the_suspects()
        Shrinker(self.best, self._attempt).shrink()
        self.options["pass_limit"] = self.config.options.pass_limit
        self.state.report = self._fails(self.best) or self.state.report
        self._do_without_inputs()
        # A device's own compiler is given the submitted graph, so our passes have no part in its refusal.
        if not any(device.refusal for device in self.state.report.devices):
            self._drop_passes()
        self.state.finished = True

    def _fails(self, case: TestCase, **changes: Any) -> Report | None:
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        given: dict[str, Any] = {
            "inputs": [case.inputs],
            "expected": [case.expected] if case.expected else None,
        }
        report = check(case.graph, **self.options | given | changes).report
        self.state.trials += 1
        if self.watch:
            self.watch(self.state)
        return report if _failure(report) == self.failure else None

    def _attempt(self, case: TestCase | None) -> bool:
        if case is None or (report := self._fails(case)) is None:
            return False
        self.best, self.state.report, self.state.nodes = case, report, len(case.nodes)
        self._save()
        return True

    def _tune_as_it_needs(self) -> None:
        """Trials are given inputs, and so are tuned for them. A failure may need the tiles that the range gets."""
        untuned = {"tune_for_inputs": False}
        if self.had_dims and not self._fails(self.best) and self._fails(self.best, **untuned):
            self.options |= untuned
            self.state.options |= untuned

    def _stop_after_the_culprit(self) -> None:
        """End each trial at the guilty pass. Most trials pass, and would go on through the whole pipeline."""
        names = [row.name for row in self.state.report.passes]
        if self.failure[0] in names and IMPORT in names:
            limit = max(0, names.index(self.failure[0]) - names.index(IMPORT))
            if self._fails(self.best, pass_limit=limit):
                self.options["pass_limit"] = limit

    def _try_the_suspects(self) -> None:
        """Try the nodes that were blamed, with more and more of what stands around them."""
        origin, count = set(self.state.report.blame.origin if self.state.report.blame else ()), len(self.best.nodes)
        blamed = [index for index, names in enumerate(self.best.nodes) if origin.intersection(names)]
        for margin in (0, 2, 8, 32) if blamed else ():
            around = {index + step for index in blamed for step in range(-margin, margin + 1)} & set(range(count))
            if len(around) < count and self._attempt(self.best.keeping(around)):
                return

    def _do_without_inputs(self) -> None:
        """Make the result one file: a graph that fails on the usual generated inputs, or that holds its own.

        Probes do not count, since which are tried depends on the budget and the release.
        """
        if self.best.expected:
            return
        for case in filter(None, [self.best, self.best.self_contained()]):
            if self._fails(case, inputs=None):
                self.best = case
                self._save(with_inputs=False)
                return

    def _drop_passes(self) -> None:
        level = self.config.options.opt_level
        steps = [step for step in self.config.passes.leaves() if Context(self.config.target, level).includes(step)]
        guilty = next((k + 1 for k, step in enumerate(steps) if step.name == self.failure[0]), 0)

        def suffice(passes: list[Pass]) -> bool:
            return self._fails(self.best, pipeline=self.config.pipeline.listing(passes), passes=None) is not None

        if not suffice(kept := steps[:guilty]) and not suffice(kept := steps):
            return
        for step in [step for step in reversed(kept) if step.name != self.failure[0]]:
            if suffice(fewer := [each for each in kept if each is not step]):
                kept = fewer
        self.state.passes = [step.name for step in kept]
        self.state.files["pipeline"] = path = _beside(self.output, "pipeline")
        path.write_text(self.config.pipeline.listing(kept).as_toml(), encoding="utf-8")

    def _save(self, with_inputs: bool = True) -> None:
        """Write the best case. Each file is whole before it takes its name, in case of an interruption."""
        arrays = {"inputs": self.best.inputs if with_inputs else {}, "expected": self.best.expected}
        for stale in (kind for kind in arrays if not arrays[kind] and kind in self.state.files):
            self.state.files.pop(stale).unlink()
        self.state.files["graph"] = self.output
        with tempfile.TemporaryDirectory(dir=self.output.absolute().parent, prefix=".tilegate-") as draft:
            self.best.save(Path(draft, self.output.name))
            for kind in filter(arrays.get, arrays):
                self.state.files[kind] = path = _beside(self.output, kind)
                write_npz(Path(draft, path.name), arrays[kind])
            for path in Path(draft).iterdir():
                path.replace(self.output.with_name(path.name))


def _beside(output: Path, kind: str) -> Path:
    return output.with_name(name_beside(output.name, kind))


def _require_spared(given: list[object], output: Path) -> None:
    """Refuse an output that would replace a given file. Those beside it are written without being named."""
    written = [output, *(_beside(output, kind) for kind in ENDINGS)]
    for path in [Path(each) for each in given if isinstance(each, str | PathLike)]:
        if path.exists() and any(each.exists() and each.samefile(path) for each in written):
            raise Rejected(f"The reduction would replace {path}, which it was given. Give the output another name.")


def _failure(report: Report) -> tuple[str | None, ...]:
    if report.blame is None:
        return (None,)
    # A smaller graph must be refused in the same words, but for the names and the sizes in them.
    reasons = (_PARTICULARS.sub("", device.refusal.reason) for device in report.devices if device.refusal)
    return report.blame.pass_, report.blame.rule, report.blame.device, *reasons


def _test_case(record: Record, report: Report) -> TestCase:
    """Join the graph to the input set that shows its failure."""
    graph, showing = record.request.graph, record.showing
    if graph is None:
        advice = "Give the guilty one as a plug-in or an external command."
        raise Rejected(f"These are snapshots, and cannot be reduced, since their passes cannot be run again. {advice}")
    failed = (device for device in report.devices if device.status == "failed")
    evidence = (each.refusal or (each.kernel.mismatch if each.kernel else each.mismatch) for each in failed)
    if on_a_device := [each for each in evidence if each]:
        showing = record.input_sets[on_a_device[0].input_set]
    is_of_other_sizes = record.cause is not None and bool(record.cause.sizes)
    if is_of_other_sizes:  # each trial finds those again
        showing = record.input_sets[record.programs[-1].first_input_set if record.programs else 0]
    inputs, expected = (showing.inputs, showing.expected) if showing else ({}, {})
    if (file := onnx_file(graph)) is not None:
        stays_dynamic = is_of_other_sizes or bool(record.request.config.options.ranges)
        return replace(OnnxTestCase.read(file, inputs, expected), stays_dynamic=stays_dynamic)
    source = read_graph(graph, run_on_host)
    if isinstance(source, TfliteSource):
        return TfliteTestCase(source.model, inputs, expected)
    module = source.to_module([]).module
    return ModuleTestCase(module, record.request.config.target, inputs, expected)
