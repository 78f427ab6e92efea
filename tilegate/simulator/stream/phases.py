"""The kernel calls between two barriers, through which each core runs at its own pace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilegate.ir import Module, Op
from tilegate.ir.sizes import Bindings
from tilegate.pipeline import Context
from tilegate.simulator.stream.unrolling import Launch, Trace, trace_of


class Call(NamedTuple):
    op: Op
    sizes: Bindings
    trace: Trace


def phases(module: Module, launches: Sequence[Launch], context: Context) -> Iterator[list[Call]]:
    calls: list[Call] = []
    for op, sizes in launches:
        if trace := trace_of(module, (op, sizes), context):
            calls.append(Call(op, sizes, trace))
        elif op.kind == "barrier" and calls:
            yield calls
            calls = []
    if calls:
        yield calls
