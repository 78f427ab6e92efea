"""Passes, and the one call path that runs them between the instruments' hooks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller
from typing import Any, TypeVar

from tilegate.cache import NO_CACHE
from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Region
from tilegate.options import Goal, Precision
from tilegate.pipeline.analyses import Analysis
from tilegate.targets import Target

T = TypeVar("T")


class Pass:
    """A function from module to module. Whether it changed anything is told from hashes, never by the pass."""

    name: str
    level: int = 0  # the lowest optimisation level at which it runs
    requires: tuple[str, ...] = ()  # properties that its input must have
    provides: str | None = None  # the property that its output has
    exact: bool = False  # it leaves arithmetic and tile shapes alone, so results may not move by one bit
    repairs: bool = False  # it mends its input, which is therefore not checked before it
    foreign: bool = False  # it is a plug-in's or a command, so it can stand in for any pass
    precision: Precision | None = None  # it loses precision on purpose, and is held to this type's noise
    replaces: str | None = None  # it stands in for this pass, and is held to the same conditions

    def suits(self, target: Target) -> bool:
        """Tell whether it has a place in the pipeline for this target."""
        return True

    def run(self, module: Module, context: Context) -> Module:
        raise NotImplementedError

    def leaves(self) -> Iterator[Pass]:
        yield self


def with_property(module: Module, name: str | None) -> Module:
    """Mark a module with the property that a pass provides, if it provides one."""
    if name is None or name in module.properties:
        return module
    return replace(module, properties=(*module.properties, name))


@dataclass(frozen=True)
class PassSequence(Pass):
    """Passes under one name. Hooks fire for the passes inside, and `Context.path` tells where they are."""

    name: str
    passes: tuple[Pass, ...]

    def run(self, module: Module, context: Context) -> Module:
        context.path.append(self.name)
        try:
            for step in self.passes:
                module = context.run_pass(step, module)
            return module
        finally:
            context.path.pop()

    def leaves(self) -> Iterator[Pass]:
        for step in self.passes:
            yield from step.leaves()


@dataclass(frozen=True, eq=False)
class StandIn(Module):
    """What instruments are shown for a snapshot that is not our IR: an empty module, with that snapshot's text."""

    functions: Mapping[str, Function] = field(default_factory=lambda: {"main": Function("main", Region())})
    text: Callable[[], str] = str
    key: Hashable = None

    @cached_property
    def digest(self) -> str:
        return repr(self.key)


class Halt(Exception):
    """Raised by an instrument to end the pipeline where it is."""


class Instrument:
    """Override any of these. "Before" hooks run in the instruments' order, and "after" hooks in reverse."""

    def before_pipeline(self, module: Module, context: Context) -> None: ...

    def after_pipeline(self, module: Module, context: Context) -> None:
        """Called with the last module that a pass gave, however the pipeline ended."""

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        """Decide whether a pass runs. If any instrument says no, none of the pass's other hooks fire."""
        return True

    def before_pass(self, step: Pass, module: Module, context: Context) -> None: ...

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None: ...

    def pass_raised(self, step: Pass, module: Module, error: Exception, context: Context) -> None:
        """Called in place of `after_pass`. The error then ends the pipeline."""

    def before_analysis(self, name: str, function: Function, context: Context) -> None:
        """Called only when the analysis is computed, not when it comes from the cache."""

    def after_analysis(self, name: str, function: Function, result: object, context: Context) -> None: ...


class Context:
    """One run of a pipeline: its target and options, its instruments, and the analyses computed so far."""

    def __init__(
        self, target: Target, opt_level: int = 1, instruments: Sequence[Instrument] = (), optimise: Goal = "speed"
    ) -> None:
        self.optimise = optimise
        self.target, self.opt_level, self.instruments = target, opt_level, tuple(instruments)
        self.path: list[str] = []
        self.cache = NO_CACHE
        self._analyses: dict[Hashable, Any] = {}
        self._latest = Module({})
        self._delegate: Callable[[Pass, Module], Module] | None = None

    def run(self, pipeline: Pass, module: Module) -> Module:
        """Run a pipeline, and return the last module that a pass gave, even if an instrument halted it there."""
        self.begin(module)
        try:
            return self.run_pass(pipeline, module)
        except Halt:
            return self._latest
        finally:
            self.end()

    def begin(self, module: Module) -> None:
        self._latest = module
        for instrument in self.instruments:
            instrument.before_pipeline(module, self)

    def end(self) -> None:
        for instrument in reversed(self.instruments):
            instrument.after_pipeline(self._latest, self)

    def includes(self, step: Pass) -> bool:
        """Tell whether a pass is for this level of optimisation, and for this target."""
        return step.level <= self.opt_level and step.suits(self.target)

    def run_pass(self, step: Pass, module: Module) -> Module:
        if not self.includes(step):
            return module
        if isinstance(step, PassSequence):
            return step.run(module, self)
        if self._delegate is not None:
            return self._delegate(step, module)
        if not self.admits(step, module):
            return module
        return self.instrumented(step, module, lambda: self.apply(step, module))

    @contextmanager
    def delegating(self, delegate: Callable[[Pass, Module], Module] | None) -> Iterator[None]:
        """Hand each single pass to a function, which is to call `admits` and `instrumented` for it."""
        outer, self._delegate = self._delegate, delegate
        try:
            yield
        finally:
            self._delegate = outer

    def admits(self, step: Pass, module: Module) -> bool:
        """Ask every instrument whether a pass should run. Raises `Rejected` if it should, and cannot."""
        if not all([instrument.should_run(step, module, self) for instrument in self.instruments]):  # noqa: C419
            return False
        if missing := [name for name in step.requires if not module.has(name)]:
            raise Rejected(f"The pass {step.name} needs a module that is {missing[0]}, and no earlier pass made it so.")
        return True

    def instrumented(self, step: Pass, module: Module, work: Callable[[], Module]) -> Module:
        """Do a pass's work between the instruments' hooks."""
        for instrument in self.instruments:
            instrument.before_pass(step, module, self)
        try:
            with self.delegating(None):
                self._latest = after = work()
        except Exception as error:
            self._unwind(methodcaller("pass_raised", step, module, error, self))
            raise
        self._unwind(methodcaller("after_pass", step, module, after, self))
        return after

    def apply(self, step: Pass, module: Module) -> Module:
        """Run the pass alone, with no hooks around it."""
        after = step.run(module, self)
        if not isinstance(after, Module):
            raise TypeError(f"it returned {type(after).__name__}, not a module")
        return with_property(after, step.provides)

    def _unwind(self, hook: Callable[[Instrument], None]) -> None:
        """Call a hook of every instrument, in reverse order, even when one of them halts the pipeline."""
        halt = None
        for instrument in reversed(self.instruments):
            try:
                hook(instrument)
            except Halt as raised:
                halt = raised
        if halt is not None:
            raise halt

    def analyse(self, analysis: Analysis[T], function: Function, *arguments: Hashable) -> T:
        # Functions are immutable and a pass returns those it left alone, so identity means "has not changed".
        key = analysis, function, arguments
        if key not in self._analyses:
            for instrument in self.instruments:
                instrument.before_analysis(analysis.name, function, self)
            self._analyses[key] = analysis.compute(function, *arguments)
            for instrument in reversed(self.instruments):
                instrument.after_analysis(analysis.name, function, self._analyses[key], self)
        result: T = self._analyses[key]
        return result
