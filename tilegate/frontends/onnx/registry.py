"""The table of ONNX ops. An op is a function: its inputs come by position and its attributes by name.

Many attributes became inputs in a later opset, under the same name, so one parameter serves for both. A function
that has a parameter `node` is also given the `Node`. It returns one value, or a tuple of them.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
from onnx import defs

from tilegate.frontends.onnx.gaps import Gaps

MICROSOFT = "com.microsoft"
OLDEST_OPSET = 7

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    on_host: str = ""  # why, if it always runs there
    any_value: bool = False  # it takes strings and containers too; other ops on those go to the host
    gaps: Gaps | None = None

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def float_defaults(self) -> dict[str, float]:
        """The defaults of float attributes, which ONNX holds in 32 bits whatever the tensors' type."""
        named = (each for each in self.signature.parameters.values() if each.kind == each.KEYWORD_ONLY)
        return {each.name: float(np.float32(each.default)) for each in named if isinstance(each.default, float)}

    @cached_property
    def takes_node(self) -> bool:
        return "node" in self.signature.parameters


OPS: dict[tuple[str, str], Entry] = {}


def op(
    *names: str, domain: str = "", on_host: str = "", any_value: bool = False, gaps: Gaps | None = None
) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            assert (domain, name) not in OPS, f"{name} is defined twice"
            OPS[domain, name] = Entry(function, on_host, any_value, gaps)
        return function

    return register


def standard(domain: str) -> str:
    """Spell the default domain as "", since it has two spellings."""
    return "" if domain == "ai.onnx" else domain


@cache
def schema_of(domain: str, name: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def has_body(schema: defs.OpSchema | None) -> bool:
    """Tell whether the spec defines the op in terms of others."""
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
