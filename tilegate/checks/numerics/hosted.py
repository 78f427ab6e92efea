"""Asks a second implementation about each op that runs on the host. None is a witness for its own result."""

from dataclasses import dataclass, field

from tilegate.checks.numerics.comparison import compare, describe
from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.policy import ceiling
from tilegate.checks.numerics.steps import Step
from tilegate.checks.registry import node_names, origin_of
from tilegate.ir import Op
from tilegate.runtimes.host import host_answers


@dataclass
class HostedOps:
    witnesses: dict[str, str | None] = field(default_factory=dict)  # by node: who agreed with the host, if anyone
    unwitnessed: set[Op] = field(default_factory=set)
    disputed: set[Op] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def examine(self, flow: Dataflow) -> None:
        witnesses = {step: self._witness(step) for step in dict.fromkeys(step for _, step in flow.hosted.values())}
        for op, (function, step) in flow.hosted.items():
            if (witness := witnesses[step]) is None:
                self.unwitnessed.add(step.op)
            for node in node_names(origin_of(flow.runner.module, function, op)) or [function.label(op)]:
                self.witnesses[node] = witness and self.witnesses.get(node, witness)

    def _witness(self, step: Step) -> str | None:
        answers = host_answers(step.op.attrs["model"].array.tobytes(), [operand.value for operand in step.operands])
        host, second = next(answers), next(answers, None)
        if second is None:
            return None
        found = compare(host.results, second.results, ceiling(second.results))
        if found.agrees:
            return second.runtime
        self.disputed.add(step.op)
        how = describe(found.mismatch("", 0))
        nodes = ", ".join(step.origin) or step.function.label(step.op)
        self.notes.append(f"{nodes} ran in {host.runtime}, and {second.runtime} disagrees with it: {how}.")
        return None
