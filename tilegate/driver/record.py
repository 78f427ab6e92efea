"""What a finished session leaves beside its report, for reproducers, reductions, devices and pages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilegate.checks.numerics.assessment import Assessment
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.recorder import Recorder
from tilegate.checks.snapshot import ImportedSnapshot, Snapshot
from tilegate.driver.request import Request
from tilegate.driver.session import Session
from tilegate.errors import Rejected
from tilegate.frontends.source import Imported
from tilegate.ir import Module
from tilegate.ir.sizes import Bindings
from tilegate.pipeline import Context
from tilegate.pipeline.instruments import snapshot_name
from tilegate.report import Finding
from tilegate.report.model import Run
from tilegate.simulator import bind
from tilegate.simulator.binding import derive
from tilegate.simulator.stream.unrolling import Launch
from tilegate.simulator.timing.accounting import account
from tilegate.targets import Target


@dataclass(frozen=True)
class Served:
    """One input set, as the final program ran it."""

    outputs: dict[str, Any]
    launches: Sequence[Launch]
    run: Run | None = None


@dataclass(frozen=True)
class Specialisation:
    """One program. A graph needs several if its input sets differ in something that the import must know."""

    imported: Imported
    module: Module  # the last that a pass left
    first_input_set: int
    dims: Bindings  # of that set
    served: Mapping[int, Served]
    analyses: Context  # for the kernels that it has unrolled

    @property
    def sizes(self) -> Bindings:
        return derive(self.module, self.dims)


@dataclass(frozen=True)
class Stage:
    """What one pass left, and the position of the stage that it was made from."""

    name: str
    snapshot: Snapshot
    earlier: int | None


@dataclass(frozen=True)
class Record:
    request: Request
    input_sets: tuple[InputSet, ...]
    stages: tuple[Stage, ...]
    programs: tuple[Specialisation, ...]
    cause: Finding | None
    around_the_fault: Mapping[str, Snapshot]  # `Before<Pass>` and `After<Pass>`, as far as they exist

    @property
    def showing(self) -> InputSet | None:
        """The input set that shows the failure, or else the first that the last program was given."""
        index = self.cause.input_set if self.cause else None
        if index is None:
            index = self.programs[-1].first_input_set if self.programs else 0
        return self.input_sets[index] if index < len(self.input_sets) else None

    @property
    def tuned_for(self) -> dict[str, int]:
        """The sizes that the last program was tuned for, as `dims` would ask for them."""
        imports = [stage.snapshot for stage in self.stages if isinstance(stage.snapshot, ImportedSnapshot)]
        if not imports or not self.programs:  # with no program, the import may be too broken to say what it takes
            return {}
        named = {dim.name for dim in imports[-1].submitted_signature.dims}
        return {dim.label: dim.hint for dim in imports[-1].module.dims if dim.name in named and dim.hint is not None}


def record_of(session: Session, request: Request) -> Record:
    recorder, assessments = session.recorder, [each for each in session.assessments if each.is_program]
    programs = [_specialisation(session, each, each is assessments[-1]) for each in assessments]
    for row in (row for row in recorder.rows if row.snapshot is not None):
        row.left.release()
    sides = _around_the_fault(recorder)
    return Record(request, tuple(session.input_sets.all), _stages(recorder), tuple(programs), recorder.cause, sides)


def require_room_in_ddr(record: Record) -> None:
    target: Target = record.request.config.target
    capacity = target.tiers[memory := target.off_chip].capacity
    for run in (each.run for program in record.programs for each in program.served.values() if each.run):
        if (needed := run.peak_bytes[memory]) > capacity:
            raise Rejected(
                f"The program needs {needed:,} bytes of {memory}, {run.arena_bytes:,} of them between kernels, and "
                f'target "{target.name}" has {capacity:,}: {needed - capacity:,} too few.'
            )


def _specialisation(session: Session, assessment: Assessment, is_last: bool) -> Specialisation:
    first, module = assessment.first, assessment.last
    assert first is not None and module is not None
    params = [param.name for param in first.module.main.body.params]
    inputs = {
        each.index: {name: each.inputs[name] for name in params}
        for each in session.input_sets.all
        if each.index in assessment.input_sets
    }
    served = {}
    for index, ran in assessment.runs.items():
        run = None
        if module.has("synchronized") and not (is_last and session.recorder.has_failed):
            sizes, graph = bind(module, inputs[index]), None if first.module.has("tiled") else first.module
            run = account(module, ran.launches, sizes | bind(first.module, inputs[index]), session.context, graph)
            run.dims = {dim.label: sizes[dim.name] for dim in module.dims}
        served[index] = Served(ran.outputs, ran.launches, run)
    index = assessment.input_sets[0]
    sizes = bind(first.module, inputs[index])
    dims = {dim.name: sizes[dim.name] for dim in first.module.dims}
    is_shown = is_last and session.module.functions and not served  # though it broke a rule, and was never run
    return Specialisation(first, session.module if is_shown else module, index, dims, served, session.context)


def _stages(recorder: Recorder) -> tuple[Stage, ...]:
    rows = [row for row in recorder.rows if row.snapshot is not None]
    positions = {id(row.snapshot): position for position, row in enumerate(rows)}
    stages = []
    for position, row in enumerate(rows):
        follows_a_trace = row.given is None and position > 0 and row.left.module is not None
        stages.append(Stage(row.step.name, row.left, position - 1 if follows_a_trace else positions.get(id(row.given))))
    return tuple(stages)


def _around_the_fault(recorder: Recorder) -> dict[str, Snapshot]:
    if (row := recorder.failed_row) is None:
        return {}
    sides = {"before": row.given, "after": row.snapshot}
    return {snapshot_name(phase, row.step.name): snapshot for phase, snapshot in sides.items() if snapshot is not None}
