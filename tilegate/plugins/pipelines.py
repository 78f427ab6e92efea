"""A pipeline as a TOML file: a list of passes, or edits to the standard one."""

import copy
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tilegate.adapters.commands import Command
from tilegate.adapters.external import OnnxPass
from tilegate.checks.recorder import INPUT
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.ir.nodes import STAGES
from tilegate.passes import STANDARD
from tilegate.pipeline import Pass, PassSequence
from tilegate.util import toml
from tilegate.util.validation import validate

IMPORT = "import"


class Insertion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    pass_: str = Field(alias="pass")
    before: str | None = None
    after: str | None = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.before is None) == (self.after is None):
            raise ValueError("give either `before` or `after`")
        return self


class PipelineFile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    passes: list[str] | None = None  # the whole order; by default, the standard one
    insert: list[Insertion] = []
    replace: dict[str, str] = {}
    disable: list[str] = []
    commands: dict[str, Command] = {}

    def build(self, known: Mapping[str, Pass], insertions: Sequence[Insertion] = ()) -> Pass:
        """Make the pipeline. `insertions` are the places that plug-ins chose, which this file may overrule."""
        if taken := sorted(self.commands.keys() & {INPUT, IMPORT, *known}):
            raise Rejected(f"The pipeline's command {taken[0]!r} has the name of another pass.")
        known = {**known, **{name: command.as_pass(name) for name, command in self.commands.items()}}
        placed = {*self.replace.values(), *(each.pass_ for each in self.insert)}
        chosen = [each for each in insertions if self.passes is None and each.pass_ not in placed]
        names = self._order(known, [*chosen, *self.insert])
        steps = [self._step(name, known) for name in names if name != IMPORT]
        _require_workable(steps, names.index(IMPORT), known)
        return STANDARD if steps == list(STANDARD.leaves()) else PassSequence("custom", tuple(steps))

    def listing(self, steps: Sequence[Pass]) -> "PipelineFile":
        """Make a file that runs just these of the passes that this one built, whatever is installed."""
        replaced = {step.replaces: step.name for step in steps if step.replaces}
        commands = {step.name: self.commands[step.name] for step in steps if step.name in self.commands}
        return PipelineFile(passes=[step.replaces or step.name for step in steps], replace=replaced, commands=commands)

    def as_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_defaults=True))

    def _order(self, known: Mapping[str, Pass], insertions: Sequence[Insertion]) -> list[str]:
        names = [step.name for step in STANDARD.leaves()] if self.passes is None else list(self.passes)
        if IMPORT not in names:
            first = (k for k, name in enumerate(names) if not isinstance(known.get(name), OnnxPass))
            names.insert(next(first, len(names)), IMPORT)
        tails: dict[str, str] = {}  # so that passes inserted after the same one keep their order
        for each in insertions:
            if each.after is None:
                names.insert(_index(names, str(each.before), "insert before"), each.pass_)
            else:
                names.insert(_index(names, tails.get(each.after, each.after), "insert after") + 1, each.pass_)
                tails[each.after] = each.pass_
        for verb, edited in (("replace", self.replace), ("disable", self.disable)):
            for name in edited:
                _index([each for each in names if each != IMPORT], name, verb)
        return [name for name in names if name not in self.disable]

    def _step(self, name: str, known: Mapping[str, Pass]) -> Pass:
        original = known[list(known)[_index(list(known), name, "run")]]
        if name not in self.replace:
            return original
        step = copy.copy(known[list(known)[_index(list(known), self.replace[name], "run")]])
        if not step.foreign and not isinstance(step, OnnxPass):
            return known[step.name]
        step.replaces, step.level, step.repairs = name, original.level, original.repairs
        step.requires, step.provides = original.requires, step.provides or original.provides
        return step


def read_pipeline(path: Path) -> PipelineFile:
    what = f"The pipeline file {path.name}"
    file = validate(PipelineFile, toml.read(path, what), what)
    here = path.absolute().parent
    commands = {name: each.model_copy(update={"folder": here / each.folder}) for name, each in file.commands.items()}
    return file.model_copy(update={"commands": commands})


def _index(names: Sequence[str], name: str, verb: str) -> int:
    if name not in names:
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, names, 1))
        raise Rejected(f"The pipeline is to {verb} {name!r}, and there is no such pass.{near}")
    return names.index(name)


def _too_late_for(step: Pass) -> list[str]:
    """List the stages of lowering that a built-in pass has never seen, from the first."""
    standard = list(STANDARD.leaves())
    later = standard[standard.index(step) :] if step in standard else []
    return [each.provides for each in later if each.provides in STAGES[STAGES.index("tiled") :]]


def _require_workable(steps: Sequence[Pass], imported_at: int, known: Mapping[str, Pass]) -> None:
    reached = Module({})
    for position, step in enumerate(steps):
        if isinstance(step, OnnxPass) != (position < imported_at):
            form, side = ("ONNX", "before") if isinstance(step, OnnxPass) else ("tilegate's IR", "after")
            raise Rejected(f"The pass {step.name} works on {form}, so it must come {side} import.")
        if needed := next((name for name in step.requires if not reached.has(name)), None):
            givers = " or ".join(each.name for each in known.values() if each.provides == needed)
            advice = f"Put {givers} before it." if givers else "No pass provides that."
            raise Rejected(f"The pass {step.name} needs a module that is {needed}. {advice}")
        if stage := next((stage for stage in _too_late_for(step) if reached.has(stage)), None):
            giver = next((each.name for each in steps if each.provides == stage), "the pass that makes it so")
            raise Rejected(f"The pass {step.name} cannot work on a module that is {stage}. Put it before {giver}.")
        reached = Module({}, properties=(*reached.properties, step.provides or ""))
