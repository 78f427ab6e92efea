"""The kernel calls between two barriers, through which each core runs at its own pace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilegate.ir import Module, Op
from tilegate.ir.sizes import Bindings
from tilegate.pipeline import Context
from tilegate.simulator.stream.unrolling import Launch, UnrolledKernel, unroll


class Call(NamedTuple):
    """One call of a kernel, unrolled at the sizes in force."""

    op: Op
    sizes: Bindings
    unrolled: UnrolledKernel


def phases(module: Module, launches: Sequence[Launch], context: Context) -> Iterator[list[Call]]:
    """Group a run's kernel calls by the barriers between them."""
    calls: list[Call] = []
    for op, sizes in launches:
        if unrolled := unroll(module, (op, sizes), context):
            calls.append(Call(op, sizes, unrolled))
        elif op.kind == "barrier" and calls:
            yield calls
            calls = []
    if calls:
        yield calls
