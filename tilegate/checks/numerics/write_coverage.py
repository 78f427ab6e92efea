"""Finds the outputs that a tiled kernel does not write in full. Once tiles have addresses, the sanitizers do that."""

from collections.abc import Iterator

import numpy as np

from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.steps import Step
from tilegate.checks.sanitizers import NOT_FULLY_WRITTEN
from tilegate.ir import Function, Op
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import evaluate
from tilegate.ops import boxes
from tilegate.report import Finding
from tilegate.simulator import Observer


def unwritten(flow: Dataflow) -> list[Finding]:
    """Run the first call of each kernel again, watching its stores."""
    calls: dict[Function, Step] = {}
    for step in (term.made_by for term in flow.terms):
        if step.kernel is not None:
            calls.setdefault(step.kernel, step)
    return [finding for kernel, step in calls.items() for finding in _gaps(flow, kernel, step)]


def _gaps(flow: Dataflow, kernel: Function, call: Step) -> Iterator[Finding]:
    outputs = zip(kernel.body.yields, call.results, strict=True)
    gaps = {name: np.ones(evaluate(value.type.shape, call.sizes), bool) for name, value in outputs}

    def stored(op: Op, box: boxes.Box, core: int) -> None:
        if op.kind != "scatter_out":
            boxes.select(gaps[op.result.name], box)[...] = False

    with np.errstate(all="ignore"):
        flow.runner.watched(Observer(stored=stored)).run(call, [operand.value for operand in call.operands])
    for name, gap in gaps.items():
        if gap.any():
            yield NOT_FULLY_WRITTEN.at(flow.runner.module, call.function, call.op, _describe(kernel, name, gap))


def _describe(kernel: Function, name: str, gap: Array) -> str:
    count = f"{np.count_nonzero(gap):,} of the {gap.size:,} elements"
    return f"calls @{kernel.name}, which leaves {count} of %{name} unwritten, from {np.argwhere(gap)[0].tolist()} on"
