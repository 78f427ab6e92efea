"""Counts how much of a graph's work a device did, where it may leave nodes to the CPU."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.steps import Step
from tilegate.devices.driver import Answer
from tilegate.report.model import percent


@dataclass(frozen=True)
class Work:
    """One run's work, in MACs, or for a graph that has none, in nodes."""

    done: int
    total: int
    in_macs: bool
    left: Sequence[str]  # the nodes that did the rest, the costliest first

    @property
    def share(self) -> float:
        return self.done / self.total if self.total else 0.0

    def __str__(self) -> str:
        return f"{percent(self.share)} of the {'MACs' if self.in_macs else 'nodes'}"


def work_of(flow: Dataflow, answer: Answer) -> Work:
    """Count what the device did of the graph's run. What follows from weights and sizes alone is nobody's work."""
    steps = dict.fromkeys(term.made_by for term in flow.terms if term.from_inputs)
    costs = Counter[tuple[str, ...]]()
    for step in (step for step in steps if step.op.kind == "matmul"):
        costs[step.origin] += _macs(step, flow)
    in_macs = costs.total() > 0
    if not in_macs:
        costs = Counter({step.origin: 1 for step in steps if step.origin})
    left = {origin: cost for origin, cost in costs.most_common() if not _was_taken(origin, answer)}
    names = dict.fromkeys(origin[0] for origin in left if origin)
    return Work(costs.total() - sum(left.values()), costs.total(), in_macs, list(names))


def _macs(step: Step, flow: Dataflow) -> int:
    left, result = step.operands[0].value, flow.table[step.key][0].value
    return int(result.size * math.prod(left.shape[left.ndim - step.op.attrs["contract"] :]))


def _was_taken(origin: Sequence[str], answer: Answer) -> bool:
    if answer.taken is None:
        return not any(name in answer.fallback for name in origin)
    return any(name in answer.taken for name in origin)
