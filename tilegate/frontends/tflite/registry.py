"""The table of TFLite ops. An op is a function: its operands come by position, and its options by the schema's names.

`@op` registers the form for plain tensors, and `@quantised` the form for a node with any quantised operand or result.
That one is given each operand as a `Quantised`. Either may also ask for:

- `out`: the `Grid` of its first result, whose bounds take in the fused activation;
- `activation`: the name of the fused activation, if it must apply that itself;
- `options`: all its options, as a mapping;
- `node`: the `Node`.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tilegate.frontends.builder import Builder, Tensor
from tilegate.frontends.tflite.quantised import Grid

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """What an op's function can ask about the node that it is importing."""

    builder: Builder
    outputs: int  # how many it has
    intermediates: Sequence[Grid]
    run: Callable[[int, Sequence[Tensor]], list[Tensor]]  # imports a subgraph, on these arguments
    unchanged_by: Callable[[int], set[int]]  # finds the arguments that a subgraph returns in their own places


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    any_grid: bool = False  # it is the same op on quantised tensors, whose integers it takes as they are
    # Of a quantised form: the types that its first quantised operand may have. With float32, it is the plain form too.
    dtypes: Sequence[str] = ()

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def keywords(self) -> set[str]:
        return {name for name, each in self.signature.parameters.items() if each.kind == each.KEYWORD_ONLY}


PLAIN: dict[str, Entry] = {}
QUANTISED: dict[str, Entry] = {}


def op(*names: str, any_grid: bool = False) -> Callable[[F], F]:
    return _registering(PLAIN, names, any_grid=any_grid)


def quantised(*names: str, dtypes: Sequence[str] = ("int8", "uint8", "int16")) -> Callable[[F], F]:
    return _registering(QUANTISED, names, dtypes=dtypes)


def _registering(table: dict[str, Entry], names: Sequence[str], **facts: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            assert name not in table, f"{name} is defined twice"
            table[name] = Entry(function, **facts)
        return function

    return register
