"""Whether a tiled program writes all of its outputs. Once it has addresses, the sanitizers say so instead."""

import numpy as np

from tilegate.checks.numerics.baseline import Case
from tilegate.checks.sanitizers import NOT_FULLY_WRITTEN
from tilegate.ir import Module, Op
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops import boxes
from tilegate.report import Finding
from tilegate.simulator.functional.interpreter import Interpreter, Observer
from tilegate.targets import Target


def unwritten(module: Module, case: Case, target: Target) -> list[Finding]:
    calls: list[tuple[Op, dict[str, Array]]] = []

    def launch(call: Op, sizes: Bindings) -> None:
        if call.callee is not None:
            outputs = zip(module.functions[call.callee].body.yields, call.results, strict=True)
            calls.append((call, {name: np.ones(evaluate(value.type.shape, sizes), bool) for name, value in outputs}))

    def stored(op: Op, box: boxes.Box, core: int) -> None:
        if op.kind != "scatter_out" and calls and op.result.name in calls[-1][1]:
            boxes.select(calls[-1][1][op.result.name], box)[...] = False

    Interpreter(module, target, observer=Observer(launch=launch, stored=stored)).run(case.inputs, case.sizes(module))
    gaps = {
        (call.callee, name): NOT_FULLY_WRITTEN.at(module, module.main, call, _describe(call, name, gap))
        for call, outputs in reversed(calls)
        for name, gap in outputs.items()
        if gap.any()
    }
    return list(gaps.values())[::-1]


def _describe(call: Op, name: str, gap: Array) -> str:
    count = f"{np.count_nonzero(gap):,} of the {gap.size:,} elements"
    return f"calls @{call.callee}, which leaves {count} of %{name} unwritten, from {np.argwhere(gap)[0].tolist()} on"
