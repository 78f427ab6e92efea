"""What one package or file adds to tilegate."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from tilegate import targets
from tilegate.checks.registry import CONSEQUENCES, Check, Rule
from tilegate.errors import Rejected
from tilegate.options import Precision
from tilegate.pipeline import Instrument, Pass
from tilegate.plugins.guards import guarded_rule
from tilegate.plugins.pipelines import IMPORT, Insertion, PipelineFile, read_pipeline
from tilegate.plugins.python import IrPass, OnnxFunction
from tilegate.report.model import Severity
from tilegate.targets import Target

if TYPE_CHECKING:
    from tilegate.devices import Driver

F = TypeVar("F", bound=Callable[..., Any])
_RULE_CHOICES = {"severity": get_args(Severity), "on": ("function", "kernel", "graph", "entry", "module")}


@dataclass
class Plugin:
    """A set of additions to tilegate. Filling one changes nothing: it takes effect where it is installed or named."""

    passes: list[Pass] = field(default_factory=list)
    insertions: list[Insertion] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    instruments: list[Callable[[], Instrument]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    devices: dict[str, Callable[[], "Driver"]] = field(default_factory=dict)
    pipelines: dict[str, PipelineFile] = field(default_factory=dict)

    def ir_pass(
        self, name: str, *, before: str | None = None, after: str | None = None, **traits: Any
    ) -> Callable[[F], F]:
        """Register a function from module to module, which may take the `Context` too.

        With `before` or `after` it joins every pipeline at that place; otherwise a pipeline file must name it.
        `traits` are `level`, `requires`, `provides`, `exact` and `precision`, as on `Pass`.
        """
        _require_name(name, "ir_pass")

        def register(function: F) -> F:
            self._add(IrPass(name, function, **traits), before, after)
            return function

        return register

    def onnx_pass(
        self, name: str, *, before: str | None = None, after: str | None = None, precision: Precision | None = None
    ) -> Callable[[F], F]:
        """Register a function from `onnx.ModelProto` to the same. It runs just before `import`, unless it is placed."""
        _require_name(name, "onnx_pass")

        def register(function: F) -> F:
            self._add(OnnxFunction(name, function, precision), before or (None if after else IMPORT), after)
            return function

        return register

    def rule(self, name: str, code: str, **where: Any) -> Callable[[Check], Check]:
        """Register a function that yields a `Violation` for each fault in one function of a well-formed module.

        `where` may give `severity`, and narrow it with `on`, `since`, `until` or `after`.
        """
        for key, choices in _RULE_CHOICES.items():
            if key in where and where[key] not in choices:
                raise Rejected(f"The rule {name} has {key}={where[key]!r}, which is not one of {', '.join(choices)}.")

        def register(check: Check) -> Check:
            doc = inspect.getdoc(check) or ""
            self.rules.append(Rule(name, code, doc, check=guarded_rule(name, check), layer=CONSEQUENCES, **where))
            return check

        return register

    def instrument(self, factory: F) -> F:
        """Register a subclass of `Instrument`. Each check makes one."""
        self.instruments.append(factory)
        return factory

    def device(self, name: str) -> Callable[[F], F]:
        """Register a subclass of `tilegate.devices.Driver`."""
        _require_name(name, "device")

        def register(factory: F) -> F:
            self.devices[name] = factory
            return factory

        return register

    def target(self, path: str | PathLike[str]) -> None:
        """Make a target's TOML file known by the name in it."""
        self.targets.append(targets.load(Path(path)))

    def pipeline(self, name: str, path: str | PathLike[str]) -> None:
        """Make a pipeline file known by name, which is the only way for a job sent over HTTP to use one."""
        self.pipelines[name] = read_pipeline(Path(path))

    def _add(self, step: Pass, before: str | None, after: str | None) -> None:
        if before and after:
            raise Rejected(f"The pass {step.name} is to go both before and after another. Give one.")
        if step.precision not in (None, *get_args(Precision)):
            choices = ", ".join(get_args(Precision))
            raise Rejected(f"The pass {step.name} has precision={step.precision!r}, which is not one of {choices}.")
        self.passes.append(step)
        if before or after:
            self.insertions.append(Insertion.model_validate({"pass": step.name, "before": before, "after": after}))


def _require_name(name: object, decorator: str) -> None:
    """Written with no parentheses, the decorator would register nothing, and the check would pass without it."""
    if not (isinstance(name, str) and name):
        raise Rejected(f'`{decorator}` needs a name, as in @plugin.{decorator}("mine").')
