"""One check or trace, from what was given to what was found."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

from tilegate.adapters import pypto
from tilegate.adapters.folders import SnapshotFile
from tilegate.adapters.native import Recorded, read_snapshot, repaired
from tilegate.adapters.onnx.following import OnnxTrail
from tilegate.adapters.trail import Stage, Trail
from tilegate.checks.recorder import INPUT, Ledger
from tilegate.checks.registry import RULES
from tilegate.driver.job import Import, Job
from tilegate.driver.program import Program
from tilegate.driver.setup import Setup
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.frontends.native import NativeSource
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.frontends.onnx.structure import Disorder
from tilegate.frontends.reading import onnx_file
from tilegate.frontends.source import Arrays, Source
from tilegate.ir import Module, to_text
from tilegate.options import CheckOptions
from tilegate.pipeline import Context, Instrument, Pass, PassSequence
from tilegate.report import Progress


@dataclass
class Examination:
    """Passes on another form than the IR go in the `trail`. Those on the IR follow, once for each program."""

    setup: Setup
    inputs: Sequence[object] = ()
    expected: Sequence[object] = ()
    instruments: Sequence[Instrument] = ()
    progress: Progress | None = None
    graph: ModelFile | Module | None = None  # as submitted to a check
    snapshots: Sequence[SnapshotFile] = ()  # as submitted to a trace
    trail: Trail | None = None
    programs: list[Program] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _onnx: OnnxTrail | None = None

    def check(self, graph: object) -> None:
        steps = self.setup.onnx_passes
        self.notes += self.setup.toolbox.idle(self.setup.pipeline, self.setup.passes)
        self.graph = file = onnx_file(graph) if steps else None
        if file is None:
            try:
                source = read_graph(graph)
            except Disorder as fault:
                self._blame_the_input(graph, fault)
                return
            self.graph = source.file if isinstance(source, OnnxSource) else source.to_module([]).module
            self.notes += (f"{step.name} did not run: it works on ONNX, and this graph is IR." for step in steps)
            self._compile(source, self.setup.ir_passes)
            return
        trail, onnx = self._begin([INPUT, *(step.name for step in steps)], file.given)
        latest = file.as_plain_file(self.scratch / "input.onnx")
        for number, step in enumerate(takewhile(lambda _: trail.ledger.blame is None, steps)):
            with trail.row(step.name):
                earlier, latest = latest, self.scratch / f"pass-{number}.onnx"
                with trail.ledger.timing.measuring(step.name):
                    log = step.rewrite(earlier, latest)
                onnx.follow(step.name, latest, log)
        if trail.ledger.blame is None:
            self._compile(read_graph(latest), self.setup.ir_passes)

    def trace(self, files: Sequence[SnapshotFile]) -> None:
        self.snapshots = files
        if self.setup.options.inject:
            raise Rejected("A fault cannot be injected into a trace, whose passes have already run.")
        if files[0].form == "pypto":
            self._trace_dumps(pypto.in_pass_order(files))
            return
        if len(files) < 2:
            raise Rejected(f"A trace needs two snapshots or more, and there is only {files[0].path.name}. Use `check`.")
        models = list(takewhile(lambda file: file.form == "onnx", files))
        lowered = files[len(models) :]
        for stray in (file for file in lowered if file.form == "onnx"):
            raise Rejected(f"{stray.path.name} is ONNX, and comes after {lowered[0].path.name}, which is IR.")
        if not models:
            first = repaired(read_snapshot(lowered[0].path), Context(self.setup.target))
            self._compile(NativeSource(first), _recorded(lowered[1:]), lowered[0].name)
        elif self._trace_models(models) and lowered:
            self._compile(read_graph(models[-1].path), _recorded(lowered))

    @property
    def ledger(self) -> Ledger | None:
        """The last that was written to, which holds the blame if any does."""
        return self.programs[-1].ledger if self.programs else self.trail.ledger if self.trail else None

    @property
    def input_sets(self) -> list[Arrays]:
        """Empty if the graph was too broken to be given any."""
        if self._onnx is not None:
            return self._onnx.input_sets
        return self.programs[0].job.sets_so_far if self.programs else []

    def expected_for(self, input_set: int) -> Arrays:
        if input_set >= min(len(self.expected), len(self.input_sets)):
            return {}
        reader = self._onnx or self.programs[0].job.source
        return reader.read_expected(self.expected[input_set])

    @property
    def stages(self) -> list[Stage]:
        """What each pass left, in the last program that was compiled."""
        stages = list(self.trail.stages) if self.trail else []
        for step in self.programs[-1].ledger.history if self.programs else ():
            stages.append(Stage(step.row.name, partial(to_text, step.after), earlier=stages[-1] if stages else None))
        return stages

    @cached_property
    def scratch(self) -> Path:
        """A folder that lasts as long as this object."""
        folder = tempfile.mkdtemp(prefix="tilegate-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _blame_the_input(self, graph: object, fault: Disorder) -> None:
        """An ONNX graph whose nodes have no order in which they could run."""
        self.graph = onnx_file(graph)
        self.trail = Trail(Ledger(self.progress), [INPUT, Import.name, *(s.name for s in self.setup.passes.leaves())])
        with self.trail.row(INPUT):
            self.trail.ledger.add([RULES[fault.rule].finding(str(fault), origin=fault.nodes)])

    def _trace_dumps(self, files: Sequence[SnapshotFile]) -> None:
        if self.inputs or self.expected:
            raise Rejected("PyPTO's dumps name no inputs or outputs, so none can be given.")
        self.trail = Trail(Ledger(self.progress), [file.name for file in files])
        pypto.follow(self.trail, files, self.setup.target, self.setup.options)

    def _trace_models(self, files: Sequence[SnapshotFile]) -> bool:
        trail, onnx = self._begin([file.name for file in files], files[0].path)
        for file in takewhile(lambda _: trail.ledger.blame is None, files[1:]):
            with trail.row(file.name):
                onnx.follow(file.name, file.path)
        return trail.ledger.blame is None

    def _begin(self, names: list[str], first: Path | bytes) -> tuple[Trail, OnnxTrail]:
        self.trail = Trail(Ledger(self.progress), names)
        self._onnx = OnnxTrail(self.trail, self.setup.options)
        self._onnx.begin(names[0], first, self.inputs, self.expected)
        return self.trail, self._onnx

    def _compile(self, source: Source, passes: Pass, first_name: str | None = None) -> None:
        setup, programs = self.setup, self.programs
        inputs, options = self._handed_on()
        job = Job(source, inputs, self.expected, setup.target, options, first_name)
        instruments = [*self.instruments, *setup.toolbox.instruments()]
        while not programs or (programs[-1].ledger.blame is None and programs[-1].served and job.waiting):
            programs.append(Program(job, job.pipeline(passes)))
            programs[-1].check(instruments, setup.toolbox.rules, self.progress)

    def _handed_on(self) -> tuple[Sequence[object], CheckOptions]:
        """The IR's passes get the input sets that the ONNX passes were checked on, the harsh ones among them."""
        if self._onnx is None:
            return self.inputs, self.setup.options
        return self._onnx.input_sets_for(self._onnx.latest), self.setup.options.model_copy(update={"harsh": False})


def _recorded(files: Sequence[SnapshotFile]) -> Pass:
    return PassSequence("trace", tuple(Recorded(file.name, file.path, file.exact, file.replaces) for file in files))
