"""All that one check can name: what is built in, what is installed, and what the caller brought."""

import os
import runpy
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from traceback import extract_tb
from typing import TYPE_CHECKING

from tilegate import targets
from tilegate.checks.registry import RULES, Rule
from tilegate.errors import Rejected
from tilegate.ir.nodes import STAGES
from tilegate.passes import STANDARD
from tilegate.pipeline import Instrument, Pass
from tilegate.plugins.guards import guarded_instrument
from tilegate.plugins.pipelines import IMPORT, PipelineFile, read_pipeline
from tilegate.plugins.plugin import Plugin
from tilegate.targets import Target
from tilegate.util.identity import PLUGIN_GROUP
from tilegate.util.toml import is_toml_name

if TYPE_CHECKING:
    from tilegate.devices import Driver

PluginLike = Plugin | str | os.PathLike[str]
PipelineLike = PipelineFile | str | os.PathLike[str]


@dataclass(frozen=True)
class Registry:
    plugins: Sequence[Plugin]

    @classmethod
    def load(cls, given: Iterable[PluginLike] = ()) -> "Registry":
        brought = (each for one in given for each in ([one] if isinstance(one, Plugin) else _in_file(Path(one))))
        registry = cls(list({id(each): each for each in (*_installed(), *brought)}.values()))
        registry._require_distinct_names()
        return registry

    @property
    def passes(self) -> dict[str, Pass]:
        return {step.name: step for step in (*STANDARD.leaves(), *(s for each in self.plugins for s in each.passes))}

    @property
    def rules(self) -> list[Rule]:
        return [rule for each in self.plugins for rule in each.rules]

    @property
    def targets(self) -> dict[str, Target]:
        return {target.name: target for each in self.plugins for target in each.targets}

    @property
    def pipelines(self) -> dict[str, PipelineFile]:
        return {name: file for each in self.plugins for name, file in each.pipelines.items()}

    def instruments(self) -> list[Instrument]:
        return [guarded_instrument(factory) for each in self.plugins for factory in each.instruments]

    def target(self, given: Target | str | os.PathLike[str]) -> Target:
        return (self.targets.get(given) if isinstance(given, str) else None) or targets.load(given)

    def named_target(self, name: str) -> Target:
        """Look up a target by name. This never reads a path, so the name may come from a request."""
        return self.targets.get(name) or targets.builtin(name)

    def device(self, given: object) -> "Driver":
        from tilegate.devices import Driver, find_device  # most checks use none

        if isinstance(given, Driver):
            return given
        factories = {name: factory for each in self.plugins for name, factory in each.devices.items()}
        if str(given) not in factories:
            return find_device(str(given))
        driver = factories[str(given)]()
        driver.name = str(given)
        return driver

    def device_names(self) -> list[str]:
        from tilegate.devices import device_names

        return [*device_names(), *(name for each in self.plugins for name in each.devices)]

    def named_pipeline(self, name: str) -> PipelineFile:
        """Look up a pipeline by name. This never reads a path, so the name may come from a request."""
        if name not in (named := self.pipelines):
            raise Rejected(f"No pipeline named {name!r} is installed. Those that are: {', '.join(named) or 'none'}.")
        return named[name]

    def pipeline_file(self, given: PipelineLike | None) -> PipelineFile:
        if given is None or isinstance(given, PipelineFile):
            return given or PipelineFile()
        is_name = isinstance(given, str) and not is_toml_name(given) and not Path(given).is_file()
        return self.named_pipeline(str(given)) if is_name else read_pipeline(Path(given))

    def pipeline(self, given: PipelineLike | None = None) -> Pass:
        insertions = [insertion for each in self.plugins for insertion in each.insertions]
        return self.pipeline_file(given).build(self.passes, insertions)

    def idle(self, file: PipelineFile, pipeline: Pass) -> Iterator[str]:
        """Yield a note for each thing that the caller brought and that will not run, lest "passed" seem to cover it."""
        steps = list(pipeline.leaves())
        running = {IMPORT, *(name for step in steps for name in (step.name, step.replaces) if name)}
        reached = {*STAGES, *(step.provides for step in steps)}
        brought = [each for each in self.plugins if not any(each is other for other in _installed())]
        for name in (*(step.name for each in brought for step in each.passes), *file.commands):
            if name not in running and name not in file.disable:
                yield f"The pass {name} did not run: nothing gives it a place in the pipeline."
        for rule in (rule for each in brought for rule in each.rules):
            if rule.after and rule.after not in running:
                yield f"The rule {rule.name} was not applied: the pipeline has no pass {rule.after!r}."
            if rule.since and rule.since not in reached:
                yield f"The rule {rule.name} was not applied: no pass makes a module {rule.since!r}."

    def _require_distinct_names(self) -> None:
        names = {
            "pass": [IMPORT, "input", *(s.name for s in STANDARD.leaves())],
            "rule": [*RULES, *(rule.name for rule in self.rules)],
            "target": [*targets.builtin_names(), *(t.name for each in self.plugins for t in each.targets)],
            "pipeline": [name for each in self.plugins for name in each.pipelines],
        }
        names["pass"] += [step.name for each in self.plugins for step in each.passes]
        for kind, listed in names.items():
            if twice := [name for name, count in Counter(listed).items() if count > 1]:
                raise Rejected(f"A plug-in adds the {kind} {twice[0]!r}, and there is one of that name already.")


@cache
def _installed() -> list[Plugin]:
    found = []
    for entry in sorted(entry_points(group=PLUGIN_GROUP), key=lambda entry: entry.name):
        try:
            found.append(plugin := entry.load())
        except Exception as problem:
            raise Rejected(f"The plug-in {entry.name} cannot be loaded: {type(problem).__name__}: {problem}") from None
        if not isinstance(plugin, Plugin):
            raise Rejected(f"The entry point {entry.name} names {entry.value}, which is not a tilegate Plugin.")
    return found


def _in_file(path: Path) -> list[Plugin]:
    if not path.is_file():
        raise Rejected(f"There is no plug-in file {path}.")
    file = str(path.absolute())
    sys.path.append(folder := str(path.absolute().parent))  # last, so that its neighbours hide no library
    try:
        names = runpy.run_path(file, run_name=f"tilegate_plugin_{path.stem}")
    except (Exception, SystemExit) as problem:
        lines = [f", at line {frame.lineno}" for frame in extract_tb(problem.__traceback__) if frame.filename == file]
        cause = problem if isinstance(problem, Rejected) else f"{type(problem).__name__}: {problem}"
        raise Rejected(f"The plug-in {path.name} cannot be loaded{''.join(lines[-1:])}: {cause}") from None
    finally:
        if folder in sys.path[-1:]:
            sys.path.pop()
    if not (found := [value for value in names.values() if isinstance(value, Plugin)]):
        raise Rejected(f"{path.name} defines no plug-in. It needs `plugin = tilegate.plugins.Plugin()`.")
    return found
