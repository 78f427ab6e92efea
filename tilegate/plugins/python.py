"""Passes that are a plug-in's own Python functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception
from typing import Any

import onnx

from tilegate.adapters.external import OnnxPass, adopted
from tilegate.checks.pass_faults import PASS_GARBAGE, PASS_RAISED, PassFault
from tilegate.frontends.onnx.files import save_model
from tilegate.ir import Module
from tilegate.options import Precision
from tilegate.pipeline import Context, Pass
from tilegate.plugins.guards import left_alone


@dataclass
class IrPass(Pass):
    name: str
    function: Callable[..., Any]
    level: int = 0
    requires: tuple[str, ...] = ("normalized",)
    provides: str | None = None
    exact: bool = False
    precision: Precision | None = None
    foreign = True

    def __post_init__(self) -> None:
        self.__doc__ = inspect.getdoc(self.function) or ""
        self.requires = (self.requires,) if isinstance(self.requires, str) else tuple(self.requires)

    def run(self, module: Module, context: Context) -> Module:
        second = list(inspect.signature(self.function).parameters.values())[1:2]
        takes_context = any(each.default is each.empty or each.default is None for each in second)
        arguments = (module, context) if takes_context else (module,)
        with left_alone(module):
            given = _call(self.function, *arguments)
        return adopted(given, module)


@dataclass
class OnnxFunction(OnnxPass):
    name: str
    function: Callable[..., Any]
    precision: Precision | None = None

    def __post_init__(self) -> None:
        self.__doc__ = inspect.getdoc(self.function) or ""

    def rewrite(self, source: Path, destination: Path) -> None:
        model = _call(self.function, onnx.load(source, format="protobuf"))
        if not isinstance(model, onnx.ModelProto):
            raise PassFault(PASS_GARBAGE, f"The pass returned {type(model).__name__}, not an ONNX model.")
        save_model(model, destination)


def _call(function: Callable[..., Any], *arguments: object) -> object:
    try:
        return function(*arguments)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        theirs = error.__traceback__ and error.__traceback__.tb_next
        log = "".join(format_exception(type(error), error, theirs))
        raise PassFault(PASS_RAISED, f"The pass raised {type(error).__name__}: {error}", log) from error
