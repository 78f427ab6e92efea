"""What the user submitted, and the pipeline that it goes through."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from tilegate.checks.numerics.baseline import Case
from tilegate.checks.numerics.panel import Panel
from tilegate.errors import Rejected
from tilegate.faults import Injected, parse_injection
from tilegate.frontends.source import Arrays, Imported, Source
from tilegate.ir import Module
from tilegate.options import CheckOptions
from tilegate.pipeline import Context, Instrument, Pass, PassSequence
from tilegate.simulator import bind
from tilegate.simulator.binding import require_room
from tilegate.targets import Target


class Import(Pass):
    """Turns the submitted graph into IR, with its shape arithmetic folded into symbolic sizes."""

    name = "import"

    def __init__(self, job: "Job | None" = None, name: str | None = None) -> None:
        self.job, self.name = job, name or self.name

    def run(self, module: Module, context: Context) -> Module:
        assert self.job is not None
        return self.job.import_graph()


class Job:
    """One graph with its inputs. It is imported once for each program that its input sets turn out to need."""

    imported: Imported

    def __init__(
        self,
        source: Source,
        inputs: Sequence[object],
        expected: Sequence[object],
        target: Target,
        options: CheckOptions,
        first_name: str | None = None,  # for the pass that only reads a trace's first snapshot
    ) -> None:
        self.source, self.target, self.options = source, target, options
        self.own_form, self.first_name = source.own_form, first_name
        self._given = inputs, expected
        self.served: set[int] = set()
        if len(expected) > len(inputs) and (inputs or len(expected) > 1):
            raise Rejected(f"There are {len(expected)} sets of expected outputs for {len(inputs)} sets of inputs.")

    @cached_property
    def input_sets(self) -> list[Arrays]:
        given = [self.source.read_inputs(each) for each in self._given[0]]
        sets = given + self.source.generate_inputs(self.options, given)
        if self._given[1] and not given and sets[0]:
            raise Rejected("Expected outputs need the inputs that they go with, and none were given.")
        return sets

    @property
    def sets_so_far(self) -> list[Arrays]:
        """Empty until something has asked for `input_sets`, which a broken graph could not give."""
        return self.input_sets if "input_sets" in vars(self) else []

    @property
    def waiting(self) -> list[int]:
        return [index for index in range(len(self.input_sets)) if index not in self.served]

    def import_graph(self) -> Module:
        self.imported = self.source.to_module([] if self.own_form else [self.input_sets[k] for k in self.waiting])
        lowered_for = self.imported.module.target
        if lowered_for not in (None, self.target.name):
            raise Rejected(
                f'The module was lowered for target "{lowered_for}", not "{self.target.name}". Pass that one.'
            )
        return self.imported.module

    def panel(self, module: Module) -> Panel:
        cases, refusal = [], None
        for index in self.waiting:
            try:
                sizes = bind(module, self.input_sets[index])
            except Rejected as reason:  # another program will serve it
                refusal = refusal or reason
                continue
            require_room(module, sizes, self.target)
            cases.append(Case(index, self.input_sets[index], {dim.name: sizes[dim.name] for dim in module.dims}))
        if refusal and (self.own_form or not cases):
            raise refusal
        self.served.update(case.index for case in cases)
        expected = [self.source.read_expected(each) for each in self._given[1]]
        return Panel(self.source.witnesses(), cases, expected)

    def pipeline(self, passes: Pass) -> Pass:
        pipeline: Pass = PassSequence("check", (Import(self, self.first_name), passes))
        require_passes(pipeline, self.options.unchecked, self.options.opt_level)
        if self.options.inject is None:
            return pipeline
        fault, after = parse_injection(self.options.inject)
        require_passes(pipeline, [after], self.options.opt_level)

        def wrapped(step: Pass) -> Pass:
            if isinstance(step, PassSequence):
                return replace(step, passes=tuple(map(wrapped, step.passes)))
            return Injected(step, fault, self.options.seed) if step.name == after else step

        return wrapped(pipeline)


def require_passes(pipeline: Pass, names: Sequence[str], opt_level: int) -> None:
    levels = {step.name: step.level for step in pipeline.leaves()}
    for name in names:
        if name not in levels:
            raise Rejected(f"There is no pass {name!r}. The passes are: {', '.join(levels)}.")
        if levels[name] > opt_level:
            raise Rejected(f"The pass {name} does not run at -O{opt_level}.")


class Resume(Instrument):
    """Skips the passes that a submitted module has been through: all up to the last whose property it has."""

    def __init__(self, pipeline: Pass) -> None:
        self.steps = list(pipeline.leaves())
        self.done: list[Pass] = []

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        if step is self.steps[0]:
            reached = [k for k, each in enumerate(self.steps) if each.provides and after.has(each.provides)]
            self.done = self.steps[: max(reached, default=0) + 1]

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        if isinstance(step, Injected) and step in self.done:
            raise Rejected(f"There is no site for the fault: the module has been through {step.name} already.")
        return step not in self.done
