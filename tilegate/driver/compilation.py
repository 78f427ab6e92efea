"""Runs our pipeline on a graph, once for each program that it needs, and pushes each pass to a session."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from tilegate.adapters.external import adopted
from tilegate.adapters.formats import Recorded
from tilegate.checks.pass_faults import PASS_RAISED, PassFault
from tilegate.checks.snapshot import ImportedSnapshot, ModuleSnapshot, Snapshot
from tilegate.driver.session import NOTHING_YET, Session
from tilegate.errors import Rejected
from tilegate.faults import Injected, parse_injection
from tilegate.frontends.native import NativeSource
from tilegate.frontends.source import Arrays, Imported, Source
from tilegate.ir import Module
from tilegate.ir.dims import Range, bounded, by_name, ranges_of
from tilegate.ir.nodes import STAGES
from tilegate.ir.sizes import names_in
from tilegate.options import CheckOptions
from tilegate.passes import STANDARD
from tilegate.pipeline import Context, Halt, Pass, PassSequence
from tilegate.pipeline.manager import with_property
from tilegate.plugins.guards import left_alone
from tilegate.plugins.pipelines import IMPORT
from tilegate.runtimes.witnesses import content_of, witnesses_of
from tilegate.simulator import bind
from tilegate.targets import Target


class Import(Pass):
    """Turns the submitted graph into IR, with its shape arithmetic folded into symbolic sizes."""

    name = IMPORT

    def __init__(self, session: Session, source: Source, name: str = IMPORT) -> None:
        self.session, self.source, self.name = session, source, name
        self._imported = Imported(NOTHING_YET)

    def run(self, module: Module, context: Context) -> Module:
        source, session = self.source, self.session
        if not isinstance(source, NativeSource):  # which may be too broken to say what it takes
            session.input_sets.primary(source.signature, lambda inputs: source.to_module([inputs]).module)
        self._imported = source.to_module([each.restricted_to(source.signature) for each in session.waiting])
        module = self.in_range(self._tuned(self._imported.module))
        notes = [*self._imported.notes, *_kept_off_the_chip(module, context.target)]
        self._imported = replace(self._imported, notes=notes)
        return module

    def in_range(self, module: Module) -> Module:
        """Make a module that was read refuse the sizes outside the user's ranges."""
        dims = module.dims if isinstance(self.source, NativeSource) else self.source.signature.dims
        ranges = by_name(dims, self.session.options.ranges)
        return bounded(module, {name: Range(*ends) for name, ends in ranges.items()})

    def _tuned(self, module: Module) -> Module:
        """Leave a hint only on the dimensions that the user has sized, and on those that must be equal to them."""
        session = self.session
        if isinstance(self.source, NativeSource):
            asked = by_name(module.dims, session.options.dims)
            hints = {dim.name: asked.get(dim.name, dim.hint) for dim in module.dims}
        else:
            served = [each for each in session.waiting if _serves(module, each.restricted_to(self.source.signature))]
            sized = session.input_sets.sizes_to_tune_for(self.source.signature, served)
            ties = (names_in((guard.left, guard.right)) for guard in module.guards if guard.relation == "==")
            tied = {name for names in ties if names & sized.keys() for name in names}
            hints = {dim.name: sized.get(dim.name, dim.hint if dim.name in tied else None) for dim in module.dims}
        return replace(module, dims=tuple(replace(dim, hint=hints[dim.name]) for dim in module.dims))

    def snapshot(self, module: Module) -> Snapshot:
        """Join what the pass left to what is known of the graph that it came from."""
        source, imported = self.source, replace(self._imported, module=module)
        if isinstance(source, NativeSource):
            return ImportedSnapshot(imported, [])
        return ImportedSnapshot(imported, witnesses_of(source), source.signature, cache(partial(content_of, source)))


def _kept_off_the_chip(module: Module, target: Target) -> list[str]:
    ranges, tiers = ranges_of(module), " and ".join(target.shared_on_chip)
    unbounded = [dim.label for dim in module.dims if ranges[dim.name].high is None] if tiers else []
    return [f"Tensors that grow with {label} stay out of {tiers}, unless --range bounds it." for label in unbounded]


def _serves(module: Module, inputs: Arrays) -> bool:
    try:
        bind(module, inputs)
    except Rejected:
        return False
    return True


def compile_programs(
    session: Session, source: Source, passes: Pass, first: str = IMPORT, until: str | None = None
) -> None:
    """Compile until every input set has been served. `first` names the pass that imports the graph."""
    _Compilation(session, Import(session, source, first), passes, until).run(is_repeat=False)
    waiting = None
    while session.checks and not session.has_ended and session.waiting and session.waiting != waiting:
        waiting = session.waiting
        _Compilation(session, Import(session, source, first), passes, until).run(is_repeat=True)


def require_passes(levels: Mapping[str, int], names: Sequence[str], opt_level: int) -> None:
    for name in names:
        if name not in levels:
            raise Rejected(f"There is no pass {name!r}. The passes are: {', '.join(levels)}.")
        if levels[name] > opt_level:
            raise Rejected(f"The pass {name} does not run at -O{opt_level}.")


class _Compilation:
    """One run of the pipeline."""

    def __init__(self, session: Session, importer: Import, passes: Pass, until: str | None) -> None:
        self.session, self.importer, self.until = session, importer, until
        options = session.options
        self.pipeline = _with_injection(PassSequence("check", (importer, passes)), options)
        _require_for_the_target(self.pipeline, until, session.context.target)
        self.steps = [step for step in self.pipeline.leaves() if session.context.includes(step)]
        self.done: list[Pass] = []  # before the module was submitted
        self.count = 0  # of the passes that have run after the import

    def run(self, is_repeat: bool) -> None:
        session, names = self.session, [step.name for step in self.steps]
        with (
            session.leg(names, is_program=True, is_repeat=is_repeat),
            session.context.delegating(self._push),
            suppress(Halt),
        ):
            session.context.run_pass(self.pipeline, NOTHING_YET)

    def _push(self, step: Pass, module: Module) -> Module:
        session, limit = self.session, self.session.options.pass_limit
        is_first = step is self.steps[0]
        if any(step is each for each in self.done):
            if isinstance(step, Injected):
                raise Rejected(f"There is no site for the fault: the module has been through {step.name} already.")
        elif is_first or limit is None or self.count < limit:
            is_input = is_first and isinstance(self.importer.source, NativeSource)
            keeps_each_value = _is_built_in(step) and step.precision is None
            session.observe(step, lambda: self._apply(step, module), keeps_each_value, is_input)
            if not is_first:
                self.count += 1
        if is_first and not session.has_ended:
            self.done = _passes_behind(session.module, self.steps)
        if session.has_ended or step.name == self.until:
            raise Halt
        return session.module

    def _apply(self, step: Pass, module: Module) -> Snapshot:
        context = self.session.context
        if _is_built_in(step) or step.foreign:
            after = context.apply(step, module)
        else:
            after = _apply_guarded(step, module, context)
        is_read = step is self.steps[0] or isinstance(step, Recorded)
        if is_read and after.target not in (None, context.target.name):
            raise Rejected(f'The module is for target "{after.target}", not "{context.target.name}". Pass that one.')
        if isinstance(step, Recorded):
            after = self.importer.in_range(after)
        return self.importer.snapshot(after) if step is self.steps[0] else ModuleSnapshot(_named_as(module, after))


def _apply_guarded(step: Pass, module: Module, context: Context) -> Module:
    """Run a user's own `Pass` with the guards that a plug-in's function has."""
    try:
        with left_alone(module):
            given = step.run(module, context)
    except SystemExit as error:
        raise PassFault(PASS_RAISED, f"The pass raised SystemExit: {error}") from error
    return with_property(adopted(given, module), step.provides)


def _named_as(before: Module, after: Module) -> Module:
    """Keep the outputs' names. With no list of them they are those of the returned values, which a pass may replace."""
    if after.outputs or not all(each.entry in each.functions for each in (before, after)):
        return after
    names = before.output_names
    is_renamed = after.output_names != names and len(after.output_names) == len(names)
    return replace(after, outputs=names) if is_renamed else after


def _is_built_in(step: Pass) -> bool:
    kind = type(step.inner if isinstance(step, Injected) else step)
    return kind is Import or any(kind is type(each) for each in STANDARD.leaves())


def _passes_behind(module: Module, steps: Sequence[Pass]) -> list[Pass]:
    """List the passes that a submitted module has been through: up to the last whose property it has.

    A stage that it lacks ends the list, since a module can be pruned, say, without ever having been fused.
    """
    count = 0
    for position, step in enumerate(steps):
        if step.provides in STAGES and not module.has(step.provides):
            break
        if step.provides and module.has(step.provides):
            count = position + 1
    return list(steps[:count])


def _require_for_the_target(pipeline: Pass, until: str | None, target: Target) -> None:
    for step in (step for step in pipeline.leaves() if not step.suits(target)):
        words = f'pass {step.name} has nothing to do for target "{target.name}", and does not run.'
        if isinstance(step, Injected):
            raise Rejected(f"There is no site for the fault: the {words}")
        if step.name == until:
            raise Rejected(f"The {words}")


def _with_injection(pipeline: Pass, options: CheckOptions) -> Pass:
    if options.inject is None:
        return pipeline
    fault, after = parse_injection(options.inject)
    require_passes({step.name: step.level for step in pipeline.leaves()}, [after], options.opt_level)

    def wrapped(step: Pass) -> Pass:
        if isinstance(step, PassSequence):
            return replace(step, passes=tuple(map(wrapped, step.passes)))
        return Injected(step, fault, options.seed) if step.name == after else step

    return wrapped(pipeline)
