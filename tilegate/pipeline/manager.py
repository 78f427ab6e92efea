"""Passes, and the one call path that runs them between the instruments' hooks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any, TypeVar

from tilegate.errors import Rejected
from tilegate.ir import Function, Module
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
    foreign: bool = False  # it may give values other names, so it is judged by the program's outputs
    replaces: str | None = None  # it stands in for this pass, and is held to the same conditions

    def run(self, module: Module, context: Context) -> Module:
        raise NotImplementedError

    def leaves(self) -> Iterator[Pass]:
        yield self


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


class Halt(Exception):
    """Raised by an instrument to end the pipeline where it is."""


class Instrument:
    """Override any of these. "Before" hooks run in the instruments' order, and "after" hooks in reverse."""

    def before_pipeline(self, module: Module, context: Context) -> None: ...

    def after_pipeline(self, module: Module, context: Context) -> None:
        """With the last module that a pass gave, however the pipeline ended."""

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        """If any instrument says no, the pass is skipped and none of its other hooks fire."""
        return True

    def before_pass(self, step: Pass, module: Module, context: Context) -> None: ...

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None: ...

    def pass_raised(self, step: Pass, module: Module, error: Exception, context: Context) -> None:
        """In place of `after_pass`. The error then ends the pipeline."""

    def before_analysis(self, name: str, function: Function, context: Context) -> None:
        """Only when the analysis is computed, not when it comes from the cache."""

    def after_analysis(self, name: str, function: Function, result: object, context: Context) -> None: ...


class Context:
    """One run of a pipeline: its target and options, its instruments, and the analyses computed so far."""

    def __init__(self, target: Target, opt_level: int = 1, instruments: Sequence[Instrument] = ()) -> None:
        self.target, self.opt_level, self.instruments = target, opt_level, tuple(instruments)
        self.path: list[str] = []
        self._analyses: dict[Hashable, Any] = {}
        self._latest = Module({})

    def run(self, pipeline: Pass, module: Module) -> Module:
        """The last module that a pass gave, which after a `Halt` is the one that the instrument stopped at."""
        self._latest = module
        for instrument in self.instruments:
            instrument.before_pipeline(module, self)
        try:
            return self.run_pass(pipeline, module)
        except Halt:
            return self._latest
        finally:
            for instrument in reversed(self.instruments):
                instrument.after_pipeline(self._latest, self)

    def run_pass(self, step: Pass, module: Module) -> Module:
        if step.level > self.opt_level:
            return module
        if isinstance(step, PassSequence):
            return step.run(module, self)
        if not all([instrument.should_run(step, module, self) for instrument in self.instruments]):  # noqa: C419
            return module
        if missing := [name for name in step.requires if not module.has(name)]:
            raise Rejected(f"The pass {step.name} needs a module that is {missing[0]}, and no earlier pass made it so.")
        for instrument in self.instruments:
            instrument.before_pass(step, module, self)
        try:
            self._latest = after = self.apply(step, module)
        except Exception as error:
            self._unwind(methodcaller("pass_raised", step, module, error, self))
            raise
        self._unwind(methodcaller("after_pass", step, module, after, self))
        return after

    def apply(self, step: Pass, module: Module) -> Module:
        """The pass alone, with no hooks around it."""
        after = step.run(module, self)
        if not isinstance(after, Module):
            raise TypeError(f"it returned {type(after).__name__}, not a module")
        if step.provides is None or step.provides in after.properties:
            return after
        return replace(after, properties=(*after.properties, step.provides))

    def _unwind(self, hook: Callable[[Instrument], None]) -> None:
        """Every instrument hears how the pass ended, even when one of them halts the pipeline."""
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
